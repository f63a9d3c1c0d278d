"""`apply` for a batch: each item's patch goes to its own folder or clone, whatever becomes of the others."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from okstra_workers.model.errors import Conflict, NotFound, OkstraError, Unreachable
from okstra_workers.model.receipt import PacketRecord, Receipt
from okstra_workers.service.applying import apply_receipt, check_origin, workspace_of
from okstra_workers.service.protocol import Operations, every_item
from okstra_workers.workspace.applying import AlreadyApplied, items_on
from okstra_workers.workspace.branches import check_branch_name
from okstra_workers.workspace.destination import Clones, choose_folder

Outcome = Literal["applied", "already applied", "skipped", "failed"]


@dataclass(frozen=True)
class ItemApplied:
    item: PacketRecord
    outcome: Outcome
    detail: str = ""
    """Why it was skipped or failed."""
    folder: Path | None = None
    paths: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def is_batch(operations: Operations, run_id: str) -> bool:
    return any(packet.item is not None for packet in operations.packets(run_id, limit=1).items)


def apply_batch(
    operations: Operations, run_id: str, state_dir: Path, *, to: Path | None, branch: str | None, force: bool
) -> Iterator[ItemApplied]:
    """Each item is applied as the next outcome is asked for."""
    check_origin(operations, run_id, to)
    if branch is not None:
        check_branch_name(branch)
    batch = _Batch(operations, run_id, state_dir, to, Clones(to), branch, force)
    for item in every_item(lambda cursor: operations.packets(run_id, cursor)):
        try:
            yield batch.apply(item)
        except Unreachable:
            raise
        except OkstraError as error:
            yield ItemApplied(item, "failed", str(error))


@dataclass
class _Batch:
    operations: Operations
    run_id: str
    state_dir: Path
    to: Path | None
    clones: Clones
    branch: str | None
    force: bool
    commits: dict[Path, str | None] = field(default_factory=dict)
    """The commit that the first item of each folder saw."""

    def apply(self, item: PacketRecord) -> ItemApplied:
        if not item.run_id:
            return ItemApplied(item, "skipped", item.error or "It has not run.")
        receipt = self.operations.overview(item.run_id)
        if reason := self._reason_to_skip(receipt):
            return ItemApplied(item, "skipped", reason)
        folder = self._folder_of(receipt)
        tip, done = items_on(folder, self.branch, self.run_id) if self.branch else (None, set[str]())
        if item.run_id in done:
            return ItemApplied(item, "already applied", folder=folder)
        try:
            applied = apply_receipt(
                self.operations, receipt, lambda _: folder, branch=self.branch, force=self.force, tip=tip
            )
        except AlreadyApplied:
            return ItemApplied(item, "already applied", folder=folder)
        return ItemApplied(item, "applied", folder=folder, paths=applied.paths, notices=applied.notices)

    def _reason_to_skip(self, receipt: Receipt) -> str | None:
        has_work = bool(receipt.patch or receipt.unfinished_patch or receipt.changed_files)
        if receipt.status in ("passed", "unverified"):
            return None if has_work else "It changed no file."
        if not receipt.finished_at:
            return f"It is still {receipt.status}."
        if not has_work:
            return f"It ended as {receipt.status}, with no patch."
        return None if self.force else f"It ended as {receipt.status}. Add --force to apply it anyway."

    def _folder_of(self, receipt: Receipt) -> Path:
        workspace = workspace_of(receipt, self.state_dir)

        def blob_ids() -> dict[str, str]:
            try:
                return self.operations.snapshot(receipt.run_id).blob_ids
            except NotFound:
                return {}

        folder = (
            self.clones.of(workspace) if workspace.repo else choose_folder(workspace, self.to, blob_ids)[0]
        )
        # As when each item is another release's branch.
        if self.commits.setdefault(folder, workspace.commit) != workspace.commit:
            raise Conflict(
                f"An earlier item saw another commit of the repository in {folder}, so this one was not put "
                f"with it. Apply run {receipt.run_id} alone."
            )
        return folder
