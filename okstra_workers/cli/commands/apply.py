import base64
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, RunId
from okstra_workers.cli.views import batch
from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import Conflict, NotFound
from okstra_workers.model.listings import SnapshotExcerpt
from okstra_workers.model.receipt import WorkspaceRecord
from okstra_workers.service.protocol import Operations
from okstra_workers.service.snapshots import uploaded_folder
from okstra_workers.workspace import applying
from okstra_workers.workspace.destination import choose_folder
from okstra_workers.workspace.originals import Source

_LISTED_PATHS = 20


def apply(
    run_id: RunId,
    branch: Annotated[
        str | None,
        typer.Option("--branch", metavar="NAME", help="Commit it to this new branch, and change no file."),
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option(
            "--to", metavar="FOLDER", help="Default: the folder or repository that the run came from."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Also if the run did not pass.")] = False,
    config: Config = None,
) -> None:
    settings = load_settings(config)
    with open_run(settings, run_id) as (connection, run):
        receipt = run.receipt()
        if to is None and run.summary().imported:
            raise Conflict("This run came from an archive, which may name any folder. Choose one with --to.")
        if batch.is_batch(receipt):
            raise Conflict(batch.how_to_apply(receipt))
        patch = applying.patch_of(receipt, force=force)
        workspace = receipt.workspace or WorkspaceRecord(digest="")
        if sent := uploaded_folder(settings.state_dir, receipt.run_id):
            workspace = workspace.model_copy(update={"path": sent})
        snapshot = cache(lambda: _snapshot(connection.operations, receipt.run_id))
        folder, reason = choose_folder(workspace, to, lambda: snapshot().blob_ids)
        terminal.say(f"Folder: {folder} ({reason})")
        source = _source(workspace, snapshot)
        if branch is None:
            applied = applying.apply_to_folder(patch, folder, source)
            terminal.say(f"Applied the patch of run {receipt.run_id}:")
        else:
            message = applying.commit_message(receipt)
            applied = applying.apply_to_branch(patch, folder, source, name=branch, message=message)
            terminal.say(f"Made the branch {branch}, with one commit on {applied.base:.12}:")
    for path in applied.paths[:_LISTED_PATHS]:
        terminal.say(f"  {terminal.one_line(path)}")
    if len(applied.paths) > _LISTED_PATHS:
        terminal.say(f"  and {len(applied.paths) - _LISTED_PATHS} more")
    for notice in applied.notices:
        terminal.warn(notice)


def _snapshot(operations: Operations, run_id: str) -> SnapshotExcerpt:
    try:
        return operations.snapshot(run_id)
    except NotFound:
        return SnapshotExcerpt()


def _source(workspace: WorkspaceRecord, snapshot: Callable[[], SnapshotExcerpt]) -> Source:
    def originals() -> dict[str, bytes]:
        return {blob: base64.b64decode(text) for blob, text in snapshot().originals.items()}

    return Source(workspace.commit, bool(workspace.repo), originals)
