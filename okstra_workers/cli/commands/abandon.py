from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import connect, has_ledger
from okstra_workers.cli.options import Config
from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import NotFound


def abandon(
    attempt_id: Annotated[
        str, typer.Argument(metavar="ATTEMPT", help="As `status ID` or `workers` shows it.")
    ],
    reason: Annotated[str, typer.Option("--reason", help="Why; it goes on the receipt.")],
    config: Config = None,
) -> None:
    """Stop one running attempt and record why. Its step is retried, and loses none of its attempts."""
    settings = load_settings(config)
    if not has_ledger(settings):
        raise NotFound(f"No attempt '{attempt_id}' is running: no run has been made yet.")
    with connect(settings) as connection:
        run_id = connection.operations.abandon(attempt_id, reason)
    terminal.say(f"Attempt {attempt_id} of run {run_id} is abandoned. Its step will be retried.")
