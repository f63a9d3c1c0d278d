from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, RunId
from okstra_workers.contracts.settings_input import load_settings


def receipt(
    run_id: RunId,
    as_json: Annotated[bool, typer.Option("--json", help="The same: a receipt is always JSON.")] = False,
    config: Config = None,
) -> None:
    with open_run(load_settings(config), run_id) as (_, run):
        terminal.show_json(run.receipt().model_dump(mode="json"))
