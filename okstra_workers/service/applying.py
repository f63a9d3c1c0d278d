"""`apply`: which patch of a run goes into which folder."""

import base64
from collections.abc import Callable
from functools import cache
from pathlib import Path

from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import Conflict, NotFound
from okstra_workers.model.listings import SnapshotExcerpt
from okstra_workers.model.receipt import Receipt, WorkspaceRecord
from okstra_workers.service.protocol import Operations
from okstra_workers.service.snapshots import uploaded_folder
from okstra_workers.views.run import RunView
from okstra_workers.workspace import applying
from okstra_workers.workspace.destination import choose_folder
from okstra_workers.workspace.originals import Source


def apply_run(
    operations: Operations,
    run_id: str,
    state_dir: Path,
    *,
    to: Path | None,
    branch: str | None,
    force: bool,
    say: Callable[[str], None],
) -> applying.Applied:
    receipt = operations.receipt(run_id)
    if to is None and operations.summary(run_id).imported:
        raise Conflict("This run came from an archive, which may name any folder. Choose one with --to.")
    if RunView(receipt).is_batch:
        raise Conflict(_how_to_apply_a_batch(receipt))
    patch = applying.patch_of(receipt, force=force)
    workspace = receipt.workspace or WorkspaceRecord(digest="")
    if sent := uploaded_folder(state_dir, run_id):
        workspace = workspace.model_copy(update={"path": sent})

    @cache
    def snapshot() -> SnapshotExcerpt:
        try:
            return operations.snapshot(run_id)
        except NotFound:
            return SnapshotExcerpt()

    def originals() -> dict[str, bytes]:
        return {blob: base64.b64decode(text) for blob, text in snapshot().originals.items()}

    folder, reason = choose_folder(workspace, to, lambda: snapshot().blob_ids)
    say(f"Folder: {folder} ({reason})")
    source = Source(workspace.commit, bool(workspace.repo), originals)
    if branch is None:
        return applying.apply_to_folder(patch, folder, source)
    message = applying.commit_message(receipt)
    return applying.apply_to_branch(patch, folder, source, name=branch, message=message)


def _how_to_apply_a_batch(receipt: Receipt) -> str:
    run_ids = (packet.run_id for packet in receipt.packets if packet.status == "completed")
    example = next(filter(None, run_ids), f"{receipt.run_id}.1")
    return (
        f"Run {receipt.run_id} is a batch, and each item has its own patch. Apply an item's run, "
        f"as in `{PROGRAM} apply {example}`. The receipt has each item's runId."
    )
