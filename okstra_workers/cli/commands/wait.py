from typing import Annotated

import typer

from okstra_workers.cli.attending import Delivery, watch
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.following import Follower
from okstra_workers.cli.options import Config, Out, ReceiptJson, RunId
from okstra_workers.contracts.settings_input import load_settings

Timeout = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", min=0, help="Stop waiting and exit 3. The run goes on."),
]


def wait(
    run_id: RunId,
    timeout: Timeout = None,
    out: Out = None,
    as_json: ReceiptJson = False,
    config: Config = None,
) -> None:
    delivery = Delivery(config, as_json, out)
    with open_run(load_settings(config), run_id) as (connection, run):
        delivery.check()
        watch(connection, Follower(run), timeout, delivery)
