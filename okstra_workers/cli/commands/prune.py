import re
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import has_ledger
from okstra_workers.cli.ledgers import open_ledger
from okstra_workers.cli.options import Config, Json
from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.usage import prune_runs

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _seconds(age: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,7})([smhdw])", age)):
        raise InvalidInput(f"--older-than {age} is not an age. Give a number and s, m, h, d or w, as in 30d.")
    return int(match[1]) * _SECONDS[match[2]]


def prune(
    older_than: Annotated[
        str, typer.Option("--older-than", metavar="AGE", help="Since the run ended, such as 30d or 12h.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs, and remove nothing.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Remove ended runs for good, resumable ones too, and print their ids. Spend totals stay."""
    seconds, settings = _seconds(older_than), load_settings(config)
    pruned: list[str] = []
    busy: list[str] = []
    if has_ledger(settings):
        with open_ledger(settings) as ledger:
            for run_id, gone in prune_runs(ledger, seconds, dry_run=dry_run):
                (pruned if gone else busy).append(run_id)
                if gone and not as_json:
                    terminal.show(run_id)
    if as_json:
        terminal.show_json({"dryRun": dry_run, "pruned": pruned, "busy": busy})
        return
    for run_id in busy:
        terminal.warn(f"Run {run_id} stays for now: a worker has not let go of it yet.")
    count = f"{len(pruned)} run{'' if len(pruned) == 1 else 's'}"
    terminal.say(f"{'Would remove' if dry_run else 'Removed'} {count} that ended over {older_than} ago.")
