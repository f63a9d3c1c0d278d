"""A run's patch as a commit in a scratch clone: what that needs of the ledger."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from okstra_workers.ledger.texts import MissingText
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import Target
from okstra_workers.model.errors import DeliveryRefused, NotFound
from okstra_workers.model.receipt import WorkspaceRecord
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.runs import request_of
from okstra_workers.views.steering import left_out
from okstra_workers.workspace.clone import TRAILER, Clone
from okstra_workers.workspace.committing import Made, SnapshotGone, Work, commit_work
from okstra_workers.workspace.originals import Source


def commit_run(
    operations: DirectOperations,
    run_id: str,
    clone: Clone,
    parent: str,
    message: str,
    *,
    target: Target,
    delivered: Sequence[str] = (),
) -> Made | None:
    """None if there is nothing to commit. `delivered` are the runs on the branch, oldest first.

    The caller decides whether a run that did not pass is wanted. Raises ForgeAway or DeliveryRefused.
    """
    receipt, ledger = operations.overview(run_id), operations.ledger
    request = request_of(ledger.reads.stored_summary(run_id).state, ledger.texts.read)
    patch = receipt.unfinished_patch or receipt.patch or ""
    if receipt.changed_files and not patch:
        raise DeliveryRefused(f"The patch of run {run_id} cannot be read. {' '.join(receipt.notices[:1])}")
    revision, pin = request.revision, request.workspace
    onto = revision.onto if revision else None
    earlier = list(map(ledger.texts.read, revision.patches)) if revision else []
    chain = {each.run_id for each in revision.chain} if revision else set()
    workspace = receipt.workspace or WorkspaceRecord(digest="")
    last = next((each for each in reversed(delivered) if each in chain), None)
    pushed = _pushed_patch(operations, last, workspace.digest, earlier) if last else None
    if pushed and receipt.unfinished_patch and (lacks := left_out(operations.diff(run_id))):
        raise DeliveryRefused(
            f"{' '.join(lacks)} To push it could take that work off the branch. "
            f"Finish it with `{PROGRAM} resume {run_id}` or `revise`."
        )
    if not patch and receipt.status not in ("passed", "unverified"):
        return None  # It has not taken the earlier patch back.

    @cache
    def originals() -> dict[str, bytes]:
        with suppress(NotFound):
            found = operations.snapshot(run_id).originals
            return {blob: base64.b64decode(text) for blob, text in found.items()}
        return {}

    def read_chunk(digest: str) -> bytes:
        try:
            return ledger.texts.chunk(digest)
        except MissingText:
            raise SnapshotGone from None

    commit = onto.commit if onto else workspace.commit
    # Items that go together may each have another folder of the repository.
    target = request.target or target
    if onto:  # Its files came from the branch, and not from the submitter's checkout.
        target = target.model_copy(update={"autocrlf": False, "has_uncommitted": False})
    work = Work(
        patch,
        Source(commit, bool(workspace.repo) and not onto, originals),
        target,
        pushed,
        merges=onto.merges if onto else None,
        chunks=pin.chunks if pin else [],
        read_chunk=read_chunk,
    )
    if (trailer := f"{TRAILER}: {run_id}") not in message.rstrip().rpartition("\n\n")[2].splitlines():
        message = f"{message.rstrip()}\n\n{trailer}\n"
    return commit_work(clone, work, parent, message)


def _pushed_patch(operations: DirectOperations, run_id: str, files: str, earlier: list[str]) -> str | None:
    """That earlier run's, if it was made against the same files as the revision's."""
    try:
        receipt = operations.overview(run_id)
    except NotFound:
        if len(earlier) > 1:
            raise DeliveryRefused(
                f"Run {run_id} is no longer kept, so it cannot be told which earlier patch the branch has. "
                f"Switch to the branch, use `{PROGRAM} apply`, and commit and push it yourself."
            ) from None
        return next(iter(earlier), None)
    patch = receipt.unfinished_patch or receipt.patch
    return patch if patch in earlier or (receipt.workspace and receipt.workspace.digest == files) else None
