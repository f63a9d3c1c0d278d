"""Pushing ended runs to their branch, and opening or updating its pull request."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from okstra_workers.delivery.turn import Turn
from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import DeliveryRefused, ForgeAway, NotFound
from okstra_workers.model.forge import PullRequest
from okstra_workers.model.receipt import Receipt
from okstra_workers.service.committing import patch_of, with_trailer, work_of
from okstra_workers.views import pull_request
from okstra_workers.views.format import listed
from okstra_workers.views.private import said_by_models, without_quotes
from okstra_workers.views.run import RunView
from okstra_workers.workspace.clone import Clone, PushRaced
from okstra_workers.workspace.committing import Made, PatchClashes, commit_work, uncommitted_in

_PUSHES = 3
_FILES_NAMED = 5


@dataclass
class _Commits:
    """What the runs make of the branch, before it is pushed."""

    tip: str
    style: str
    """The commit that shows the repository's style: the base's. The branch would show ours."""
    head: str | None = None
    """The last commit of ours."""
    runs: list[str] = field(default_factory=list)
    patches: dict[str, str] = field(default_factory=dict)
    """For each of those that the branch lacks, the digest of its patch."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By run, the reason."""
    workflows: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def deliver_patches(turn: Turn, runs: Sequence[Receipt]) -> None:
    request = _request(turn)
    if request and request.state != "open":
        if not turn.progress.number:  # It was opened just before a crash.
            _record(turn, request, list(turn.progress.sent))
        turn.save(state=request.state)
        why = f"The pull request is {request.state}, so nothing more is pushed to it."
        late = [run.run_id for run in runs if run.run_id not in turn.progress.delivered]
        turn.pass_over({run_id: f"{why} Use `{PROGRAM} apply {run_id}`." for run_id in late})
        return
    if request:
        turn.save(base=request.base)  # A person may have changed it.
    clone = Clone(turn.scratch, turn.reach.url, turn.reach.git_environment)
    if not turn.progress.branch:
        named = turn.order.terms.branch or pull_request.branch_name(runs[0].task, turn.order.run_id)
        turn.save(branch=named)
    if (commits := _push(turn, clone, runs)) is None:
        return
    turn.pass_over(commits.left_out)
    if commits.runs:
        _record(turn, _describe(turn, clone, request, commits) if turn.reach.forge else None, commits.runs)


def _request(turn: Turn) -> PullRequest | None:
    progress = turn.progress
    if not (turn.reach.forge and progress.branch and progress.head):
        return None
    if progress.number:
        return turn.forge.pull_request(progress.number)
    found = turn.forge.find(progress.branch)
    # A branch's name may have served another request before.
    return found if found and (found.state == "open" or found.head == progress.head) else None


def _push(turn: Turn, clone: Clone, runs: Sequence[Receipt]) -> _Commits | None:
    """None if nothing may be pushed now."""
    branch = turn.progress.branch
    assert branch
    for _ in range(_PUSHES):
        branches = clone.branches()
        tip = branches.get(branch)
        if tip is None and turn.progress.number:
            why = f"The branch {branch} has been deleted, and is not made again."
            turn.pass_over({run.run_id: why for run in runs})
            return None
        commits = _commit(turn, clone, runs, tip, branches.get(turn.progress.base or ""))
        if commits.workflows:
            files = listed(commits.workflows, _FILES_NAMED)
            note = f"It changes CI workflows ({files}), and is pushed only once a person approves that."
            turn.save(note, needs_approval=commits.workflows, note=note)
            return None
        if commits.patches:
            # A run that did not pass may be resumed, and its revision must know what the branch has.
            unfinished = [run for run in runs if run.failure and run.run_id in commits.patches]
            turn.operations.ledger.deliveries.keep(turn.order.run_id, list(map(patch_of, unfinished)))
            turn.save(sent=turn.progress.sent | commits.patches)  # The lease must still hold.
            try:
                clone.push(commits.tip, branch)
            except PushRaced:
                continue
            for notice in commits.notices:
                turn.save(notice)
        if commits.head and commits.head != turn.progress.head:
            turn.save(f"Pushed {commits.head[:12]} to {branch}.", head=commits.head)
        return commits
    raise ForgeAway(f"The branch {branch} keeps changing under our push.")


def _commit(turn: Turn, clone: Clone, runs: Sequence[Receipt], tip: str | None, base: str | None) -> _Commits:
    order, progress = turn.order, turn.progress
    # Pushed before a crash or a refusal. A revision may have taken its place since.
    unrecorded = [run_id for run_id in progress.sent if run_id not in progress.delivered]
    there = {run_id: found for run_id in unrecorded if tip and (found := clone.find(tip, run_id))}
    if tip and not (there or progress.delivered):
        raise DeliveryRefused(
            f"The branch {progress.branch} exists, and this run did not make it. "
            f"Name another: `{PROGRAM} deliver {runs[0].run_id} --branch NAME`."
        )
    parent = tip or _first_parent(clone, runs[0])
    commits = _Commits(parent, base or parent, next(reversed(there.values()), None), list(there))
    subjects = clone.subjects(commits.style)
    for run in runs:
        if run.run_id in there:
            _check_unchanged(run, progress.sent[run.run_id], progress.branch)
            continue
        digests = progress.sent | commits.patches
        on_branch = {run_id: digests[run_id] for run_id in (*progress.delivered, *commits.runs)}
        is_following = run.run_id in progress.following.started
        try:
            if is_following:
                _check_merged_base(clone, run, base)
            made = _commit_run(turn, clone, run, commits.tip, on_branch, subjects)
        except DeliveryRefused as refusal:
            # To fail for a revision of following's would end that, and `deliver` would fail the same way.
            if len(runs) == 1 and not (is_following or (on_branch and isinstance(refusal, PatchClashes))):
                raise
            commits.left_out[run.run_id] = str(refusal)
            continue
        if made is None:
            commits.left_out[run.run_id] = f"Run {run.run_id} leaves nothing to commit."
            continue
        commits.tip = commits.head = made.commit
        commits.runs.append(run.run_id)
        commits.patches[run.run_id] = digest_of(patch_of(run))
        commits.notices += made.notices
        if run.run_id not in order.approved:
            commits.workflows = list(dict.fromkeys(commits.workflows + clone.workflows_changed(made.commit)))
    return commits


def _check_unchanged(run: Receipt, digest: str, branch: str | None) -> None:
    if digest_of(patch_of(run)) != digest:
        raise DeliveryRefused(
            f"Run {run.run_id} was resumed after it had been pushed to {branch}. Its later work is pushed "
            f"only with a revision: `{PROGRAM} revise {run.run_id} TEXT --pr`."
        )


def _commit_run(
    turn: Turn, clone: Clone, run: Receipt, parent: str, on_branch: dict[str, str], subjects: Sequence[str]
) -> Made | None:
    target, withheld = turn.order.target, turn.progress.withheld
    if (work := work_of(turn.operations, run.run_id, target, on_branch)) is None:
        return None
    if quoted := uncommitted_in(said_by_models(run), clone, work).difference(withheld):
        turn.save(withheld=(withheld := [*withheld, *sorted(quoted)]))
    message = pull_request.commit_message(without_quotes(run, withheld), subjects, target.folder)
    return commit_work(clone, work, parent, with_trailer(message, run.run_id))


def _check_merged_base(clone: Clone, run: Receipt, base: str | None) -> None:
    """Else the merge would add another branch's commits to the pull request."""
    merged = run.onto and run.onto.merges
    if merged and (not base or clone.merge_base(base, merged) != merged):
        raise DeliveryRefused(f"Run {run.run_id} merges {merged[:12]}, which is no longer in the base.")


def _first_parent(clone: Clone, run: Receipt) -> str:
    commit = run.workspace and run.workspace.commit
    if not (commit and clone.has(commit)):
        raise DeliveryRefused(
            f"The commit that run {run.run_id} worked on is on no branch of the remote. "
            f"Push it, and then use `{PROGRAM} deliver {run.run_id}`."
        )
    return commit


def _describe(turn: Turn, clone: Clone, request: PullRequest | None, commits: _Commits) -> PullRequest:
    order, progress, forge = turn.order, turn.progress, turn.forge
    assert progress.branch and progress.base
    earlier, new = _receipts(turn, progress.delivered), _receipts(turn, commits.runs)
    runs, longest = [*earlier, *new], forge.longest_text
    left_out = _receipts(turn, [run_id for run_id in order.wanted if run_id in progress.passed_over])
    is_unproved = _any_failed(runs)
    if request is None:
        title = pull_request.title(runs, clone.subjects(commits.style), order.target.folder)
        template = clone.pull_request_template(commits.style)
        body = pull_request.body(runs, order, longest=longest, template=template, left_out=left_out)
        return forge.open(progress.branch, progress.base, title, body, draft=order.terms.draft or is_unproved)
    body = pull_request.updated_body(request.body, runs, order, longest=longest, left_out=left_out)
    # A draft that a person asked for stays one.
    draft = is_unproved or (request.draft and (order.terms.draft or not _any_failed(earlier)))
    if (body, draft) != (request.body, request.draft):
        forge.edit(request, body=body, draft=draft)
    return request


def _any_failed(runs: Sequence[Receipt]) -> bool:
    """Of those that no other has revised."""
    revised = {link.run_id for run in runs for link in run.chain}
    return any(not RunView(run).succeeded for run in runs if run.run_id not in revised)


def _receipts(turn: Turn, run_ids: Sequence[str]) -> list[Receipt]:
    receipts = []
    for run_id in run_ids:
        with suppress(NotFound):  # It has been pruned.
            receipts.append(without_quotes(turn.operations.receipt(run_id), turn.progress.withheld))
    return receipts


def _record(turn: Turn, request: PullRequest | None, run_ids: Sequence[str]) -> None:
    progress = turn.progress
    done: dict[str, Any] = {"delivered": [*progress.delivered, *run_ids], "needs_approval": []}
    if not set(progress.passed_over).intersection(turn.order.wanted):
        done["note"] = None
    if request is None:
        turn.save(url=turn.reach.url, state="open", **done)
        return
    event = f"{'Updated' if progress.number else 'Opened'} {request.url}"
    turn.save(event, number=request.number, url=request.url, state=request.state, **done)
