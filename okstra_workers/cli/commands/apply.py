from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, RunId
from okstra_workers.cli.views import batch
from okstra_workers.contracts.errors import Conflict
from okstra_workers.contracts.settings_input import load_settings
from okstra_workers.workspace import applying

_LISTED_PATHS = 20


def apply(
    run_id: RunId,
    branch: Annotated[
        str | None,
        typer.Option("--branch", metavar="NAME", help="Commit it to this new branch, and change no file."),
    ] = None,
    to: Annotated[
        Path | None,
        typer.Option("--to", metavar="FOLDER", help="Default: the run's workspace, else the current folder."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Also if the run did not pass.")] = False,
    config: Config = None,
) -> None:
    with open_run(load_settings(config), run_id) as (_, run):
        receipt = run.receipt()
        if to is None and run.summary().imported:
            raise Conflict("This run came from an archive, which may name any folder. Choose one with --to.")
    if batch.is_batch(receipt):
        raise Conflict(batch.how_to_apply(receipt))
    patch = applying.patch_of(receipt, force=force)
    folder, reason = applying.choose_folder(receipt, to)
    terminal.say(f"Folder: {folder} ({reason})")
    if branch is None:
        applied = applying.apply_to_folder(patch, folder)
        terminal.say(f"Applied the patch of run {receipt.run_id}:")
    else:
        pinned = receipt.workspace.commit if receipt.workspace else None
        message = applying.commit_message(receipt)
        applied = applying.apply_to_branch(patch, folder, branch, pinned=pinned, message=message)
        terminal.say(f"Made the branch {branch}, with one commit on {applied.base:.12}:")
    for path in applied.paths[:_LISTED_PATHS]:
        terminal.say(f"  {terminal.one_line(path)}")
    if len(applied.paths) > _LISTED_PATHS:
        terminal.say(f"  and {len(applied.paths) - _LISTED_PATHS} more")
    for notice in applied.notices:
        terminal.warn(notice)
