"""The cross-check template's packets: one for each model, whose names no shipped file can know."""

import re

from okstra_workers.cli import address, terminal
from okstra_workers.cli.connection import Connection
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job
from okstra_workers.service.addresses import is_api


def with_models(job: Job, asked: list[str] | None, connection: Connection) -> Job:
    models = list(dict.fromkeys(asked or _available(connection)))
    if not models:
        raise InvalidInput("No model is configured here, and no worker is live. Name each with --model NAME.")
    if len(models) == 1:
        terminal.warn(
            f"There is only one model, {models[0]}, so it answers twice and may repeat its mistakes. "
            "For a real cross-check, configure another."
        )
        models *= 2
    ids = [re.sub(r"[^A-Za-z0-9._-]", "_", model)[:100] for model in models]
    if len(set(ids)) < len(ids) or "synthesis" in ids:
        ids = [f"{name}-{number}" for number, name in enumerate(ids, 1)]
    packets = [
        job.packets[0].model_copy(update={"packet_id": name, "model": model})
        for name, model in zip(ids, models, strict=True)
    ]
    return job.model_copy(update={"packets": packets})


def _available(connection: Connection) -> list[str]:
    """Through the API, the fleet's models apply and not the configuration's."""
    if connection.settings.models and not is_api(address.of_fleet(connection.settings) or ""):
        return list(connection.settings.models)
    return sorted({name for worker in connection.client.workers() for name in worker.models})
