"""What can be told about a job's `deliver` without asking a forge."""

from collections.abc import Iterator
from itertools import islice

from okstra_workers.jobs.batches import MOST_LISTED, filled, names_in
from okstra_workers.model.faults import Fault, quoted, validated
from okstra_workers.model.job import Deliver, Job, Workspace, access_of

_FOR_PULL_REQUESTS = ("base", "branch", "draft", "follow", "together", "closes")


def terms_faults(terms: Deliver) -> Iterator[Fault]:
    """Those that need no job. Their places are below `deliver`."""
    if terms.pull_request and terms.review:
        yield Fault((), "has both pullRequest and review; keep one of them")
    elif terms.review:
        for name in _FOR_PULL_REQUESTS:
            if getattr(terms, name):
                yield Fault((name,), "is for a new pull request, and a review makes none; remove it")
    elif not terms.pull_request:
        yield Fault((), "asks for nothing; give pullRequest: true or review: NUMBER, or write deliver: false")
    elif terms.branch and terms.branch == terms.base:
        yield Fault(("branch",), _is_base(terms.branch))


def delivery_faults(job: Job, *, is_item: bool) -> list[Fault]:
    """A revision's workspace is looked at once it has the earlier run's."""
    if (terms := job.deliver) is None:
        return []
    faults = list(terms_faults(terms)) or [
        *(() if job.revises and not job.workspace else _workspace_faults(job, terms)),
        *(() if job.for_each or is_item else _single_faults(terms)),
    ]
    if job.for_each and job.workspace and not faults:
        faults += islice(_item_faults(job, terms), MOST_LISTED)
    return [Fault(("deliver", *fault.location), fault.message) for fault in faults]


def _is_base(branch: str) -> str:
    return f"{quoted(branch)} is the branch to merge into; name a new one, or leave this out"


def _workspace_faults(job: Job, terms: Deliver) -> Iterator[Fault]:
    if job.workspace is None:
        yield Fault((), "needs a workspace, to know the repository; add one, such as workspace: .")
    elif terms.pull_request and access_of(job) != "write":
        yield Fault((), "a pull request needs a patch; set access: write, or remove this")
    elif terms.branch and terms.branch == job.workspace.ref and not terms.base:
        yield Fault(("branch",), _is_base(terms.branch))


def _single_faults(terms: Deliver) -> Iterator[Fault]:
    if terms.together:
        yield Fault(("together",), "is for a batch's items; add forEach, or remove this")
    for name in ("base", "branch"):
        if "{{" in (getattr(terms, name) or ""):
            yield Fault((name,), "takes a {{name}} only in a batch; add forEach, or write the name out")


def _item_faults(job: Job, terms: Deliver) -> Iterator[Fault]:
    assert job.for_each and job.workspace
    bare = Job.model_construct(task="", workspace=job.workspace, deliver=terms)
    names = {name for _, name in names_in(bare)}
    # Of a glob, only that it may find several files is known yet.
    items = [{"path": "a"}, {"path": "b"}] if job.for_each.glob else job.for_each.items
    firsts: dict[tuple[str, str | None], tuple[int, Deliver]] = {}
    for number, item in enumerate(items, 1):
        if not names <= item.keys():
            return  # reported with the batch's other names
        data = filled(bare, item)
        own, faults = validated(Deliver, data["deliver"])
        workspace = Workspace.model_construct(**data["workspace"])
        if own:
            faults = [
                *terms_faults(own),
                *_workspace_faults(job.model_copy(update={"workspace": workspace}), own),
            ]
        yield from (Fault(fault.location, f"in item {number}, {fault.message}") for fault in faults)
        if own is None:
            continue
        repo = (workspace.repo or "").rstrip("/").removesuffix(".git")
        if (terms.review or terms.closes) and firsts and all(repo != other for other, _ in firsts):
            name = "review" if terms.review else "closes"
            yield Fault((name,), "is a number in one repository, but the items have several; split the batch")
            return
        first, theirs = firsts.setdefault((repo, None if terms.together else own.branch), (number, own))
        which = "the items" if job.for_each.glob else f"items {first} and {number}"
        if clash := first != number and _clash(own, theirs, which):
            yield clash
            return


def _clash(own: Deliver, theirs: Deliver, which: str) -> Fault | None:
    """Between two items of one repository."""
    if own.together and own != theirs:
        name = "base" if own.base != theirs.base else "branch"
        return Fault((name,), f"differs for {which}, which go together; make it the same, or remove together")
    if own.branch and not own.together:
        fix = "put a {{name}} in it that tells them apart, set together: true, or leave it out"
        return Fault(("branch",), f"is the same for {which}, which change one repository; {fix}")
    return None
