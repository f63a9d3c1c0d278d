"""What can be told about a batch before any item runs."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from okstra_workers.jobs.templating import filled, glob_faults, names_in, varies_workspace
from okstra_workers.model.faults import Fault, Location, quoted, suggestion, validated
from okstra_workers.model.job import ForEach, Job, Workspace

MOST_LISTED = 20
"""One mistake is often in every item."""


def batch_faults(job: Job) -> Iterator[Fault]:
    if (batch := job.for_each) is None:
        return
    yield from _source_faults(job, batch)
    if job.approve:
        yield Fault(("approve",), "cannot be used with forEach: every item would wait for a person")
    if job.clarifications == "ask":
        yield Fault(("clarifications",), "cannot be ask with forEach: every item would wait; use assume")
    if batch.items and batch.min_passed and batch.min_passed > len(batch.items):
        message = f"is {batch.min_passed:,}, but the items number {len(batch.items):,}; lower it"
        yield Fault(("forEach", "minPassed"), message)
    for field in ("path", "include", "exclude"):
        if "{{" in str(getattr(job.workspace, field, "")):
            message = (
                'is the same for every item, and takes no {{name}}; vary the repo, as in repo: "{{repo}}"'
            )
            yield Fault(("workspace", field), message)
    if faults := list(_name_faults(job, batch)):
        yield from faults
    else:
        yield from islice(_workspace_faults(job), MOST_LISTED)
        yield from islice(glob_faults(job), MOST_LISTED)


def item_workspaces(job: Job) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each distinct workspace of a batch whose workspace varies, with the index of its first item."""
    bare = Job.model_construct(task="", workspace=job.workspace)
    if not (job.for_each and job.workspace and varies_workspace(bare)):
        return
    seen = set()
    for index, item in enumerate(job.for_each.items):
        workspace = filled(bare, item)["workspace"]
        if (source := (workspace.get("repo"), workspace.get("ref"))) not in seen:
            seen.add(source)
            yield index, workspace


def _source_faults(job: Job, batch: ForEach) -> Iterator[Fault]:
    sources = [name for name in ("items", "glob", "file") if getattr(batch, name)]
    if len(sources) > 1:
        yield Fault(("forEach",), f"has {' and '.join(sources)}; keep one of them")
    elif not sources:
        yield Fault(("forEach",), "has no items; give one of items, glob and file")
    if batch.glob is None:
        return
    if job.workspace is None:
        yield Fault(("forEach", "glob"), "needs a workspace, whose files it matches; add one")
    elif varies_workspace(job):
        yield Fault(
            ("forEach", "glob"), "needs one workspace, but this one has a {{name}}; use items or file"
        )


def _location(place: str) -> Location:
    steps = place.replace("[", ".").replace("]", "").split(".")
    return tuple(int(step) if step.isdecimal() else step for step in steps)


def _name_faults(job: Job, batch: ForEach) -> Iterator[Fault]:
    items = batch.items or ([{"path": ""}] if batch.glob else [])
    if not items:
        return
    known = dict.fromkeys(name for item in items for name in item)
    checked = set()
    for place, name in dict.fromkeys(names_in(job)):
        use = quoted("{{" + name + "}}")
        if name not in known:
            yield Fault(_location(place), f"unknown name {use}{suggestion(name, known)}")
        elif name not in checked:
            checked.add(name)
            if lacking := [index for index, item in enumerate(items) if name not in item]:
                own = [other for other in items[lacking[0]] if not all(other in item for item in items)]
                near = suggestion(name, own) if own else ""
                more = f", as do {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
                hint = near.replace("did you mean", "it has").rstrip("?") if near.endswith("?") else ""
                message = f"item {lacking[0] + 1} lacks {quoted(name)}{more}, and {place} uses it{hint}"
                yield Fault(("forEach", "items", lacking[0]), message)


def _workspace_faults(job: Job) -> Iterator[Fault]:
    for index, workspace in item_workspaces(job):
        for fault in validated(Workspace, workspace)[1]:
            message = f"the workspace.{fault.location[0]} of item {index + 1} {fault.message}"
            yield Fault(("forEach", "items", index), message)
