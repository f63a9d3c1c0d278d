from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import own_files, terminal
from okstra_workers.cli.connection import has_ledger
from okstra_workers.cli.ledgers import open_ledger
from okstra_workers.cli.options import Config, RunId
from okstra_workers.config.loading import load_settings
from okstra_workers.ledger.moves import unknown_run
from okstra_workers.service.archive_files import KIND, MANIFEST
from okstra_workers.service.archives import export_run


def export(
    run_id: RunId,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The archive, such as run.zip.")],
    config: Config = None,
) -> None:
    settings = load_settings(config)
    if not has_ledger(settings):
        raise unknown_run(run_id)
    own_files.check_replaceable(out, _is_archive, "an archive of a run")
    with open_ledger(settings) as ledger:
        export_run(ledger, run_id, out)
    terminal.say(f"Wrote run {run_id} to {out}. It holds the run's prompts, replies and logs.")


def _is_archive(path: Path) -> bool:
    return own_files.is_zip_of(path, f"{MANIFEST}|sha256/[0-9a-f]+", MANIFEST, KIND)
