import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import connect
from okstra_workers.cli.demo import SAMPLE, demo_job, demo_settings, introduction
from okstra_workers.cli.following import Follower
from okstra_workers.cli.options import Config, ReceiptJson
from okstra_workers.cli.waiting import Delivery, serve
from okstra_workers.config.loading import load_settings
from okstra_workers.embedded.worker import stand_by

Folder = Annotated[
    Path | None,
    typer.Argument(metavar="[FOLDER]", exists=True, file_okay=False, help="Absent: a bundled sample."),
]


def demo(folder: Folder = None, as_json: ReceiptJson = False, config: Config = None) -> None:
    """Review a folder on the real fleet with a rule-based program, which is not a model.

    It needs no account, and ignores the configured models and redis_url.
    """
    settings = demo_settings(load_settings(config))
    stand_by()
    terminal.say(introduction(str(folder or "a bundled sample")))
    with connect(settings) as connection:
        with tempfile.TemporaryDirectory() as scratch:
            # In place, the sample may lie in a virtual environment that some repository ignores.
            reviewed = folder or shutil.copytree(
                SAMPLE, Path(scratch, "sample"), copy_function=shutil.copyfile
            )
            run = connection.client.submit(demo_job(reviewed.resolve()))
        terminal.say(f"Run {run.run_id}")
        serve(connection, Follower(run), None, Delivery(config, as_json, resumable=False))
