from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import fleet_settings
from okstra_workers.cli.options import Config

Host = Annotated[str, typer.Option("--host", metavar="HOST", help="The address to listen on.")]
Port = Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 picks a free one.")]


def flower(host: Host = "127.0.0.1", port: Port = 5555, config: Config = None) -> None:
    """Start Flower, Celery's monitor, read-only.

    Beyond loopback it needs a login: set FLOWER_BASIC_AUTH to USER:PASSWORD.
    """
    settings = fleet_settings(config, "flower")

    from okstra_workers.worker.celery.flower import run_flower

    run_flower(settings, host, port, terminal.say)
