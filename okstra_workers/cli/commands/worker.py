from typing import Annotated

import typer

from okstra_workers.cli.connection import fleet_settings
from okstra_workers.cli.options import Config

Slots = Annotated[int | None, typer.Option("--slots", metavar="N", min=1, help="Calls at once.")]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Shown in lists and receipts.")]


def worker(slots: Slots = None, name: Name = None, config: Config = None) -> None:
    from okstra_workers.service.staffing import check_models, with_detected_models

    settings = with_detected_models(fleet_settings(config, "worker"))
    check_models(settings, settings.models)

    from okstra_workers.worker.celery.running import run_worker

    run_worker(settings, slots, name)
