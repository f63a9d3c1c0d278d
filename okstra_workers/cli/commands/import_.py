from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.ledgers import open_ledger
from okstra_workers.cli.options import Config
from okstra_workers.config.loading import load_settings
from okstra_workers.service.archives import import_run, open_archive


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An archive that `export` wrote.")],
    config: Config = None,
) -> None:
    """Restore a run from an archive, and print its id."""
    settings = load_settings(config)
    with open_archive(file) as archive, open_ledger(settings) as ledger:
        if not import_run(ledger, archive):
            terminal.say("The ledger has this run already. Nothing was changed.")
        terminal.show(archive.dumps[0].id)
