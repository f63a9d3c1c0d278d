from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import connect, fleet_settings
from okstra_workers.cli.options import Config


def drain(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As `workers` shows it.")], config: Config = None
) -> None:
    """Have a worker take no new calls, finish those that are running, and exit."""
    with connect(fleet_settings(config, "drain")) as connection:
        for worker in connection.client.drain(name):
            terminal.say(f"Worker {worker.name} on {worker.host} is draining. Calls left: {worker.busy}.")
