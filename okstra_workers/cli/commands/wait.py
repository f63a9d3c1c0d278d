import math
from typing import Annotated

import typer

from okstra_workers.cli.connection import open_run
from okstra_workers.cli.following import Follower
from okstra_workers.cli.options import Config, FailIf, Out, ReceiptJson, RunId
from okstra_workers.cli.waiting import Delivery, watch
from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import InvalidInput

Timeout = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", min=0, help="Stop waiting and exit 3. The run goes on."),
]


def wait(
    run_id: RunId,
    timeout: Timeout = None,
    fail_if: FailIf = None,
    out: Out = None,
    as_json: ReceiptJson = False,
    config: Config = None,
) -> None:
    if timeout is not None and math.isnan(timeout):
        raise InvalidInput("--timeout is not a number. Give it in seconds.")
    delivery = Delivery(config, as_json, out, fail_if)
    with open_run(load_settings(config), run_id) as (connection, run):
        delivery.check(run)
        watch(connection, Follower(run), timeout, delivery)
