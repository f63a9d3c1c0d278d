"""`validate`'s estimate, from what can be found on this machine and in a ledger that answers."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from okstra_workers.cli import address
from okstra_workers.config.settings import Settings
from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.model.job import MAX_PACKETS, Job
from okstra_workers.model.listings import SpendRow
from okstra_workers.model.pins import AgentPin
from okstra_workers.rules.estimate import Estimate, calls_of, estimate
from okstra_workers.views import format

_PATIENCE_SECONDS = 5
_HISTORY_DAYS = 30


@dataclass(frozen=True)
class Forecast:
    items: int | None
    """None for a glob over files that are elsewhere. The estimate is then of one item."""
    estimate: Estimate
    ledger_answered: bool

    def as_json(self) -> dict[str, object]:
        found = self.estimate
        calls = {"least": found.least_calls, "most": found.most_calls}
        return {
            "items": self.items,
            "calls": calls,
            "usd": {"least": found.least_usd, "most": found.most_usd},
        }

    def rows(self) -> list[tuple[str, str]]:
        found, each = self.estimate, " for each item" if self.items is None else ""
        calls = f"{found.least_calls:,} to {found.most_calls:,}{each}"
        if found.least_usd is not None:
            span = f"{format.cost(found.least_usd)} to {format.cost(found.most_usd)}"
            cost = f"{span}{each}, at each model's mean over {_HISTORY_DAYS} days"
            cost += f"; no priced call on {', '.join(found.unpriced)}" if found.unpriced else ""
        elif self.ledger_answered:
            cost = f"unknown: no priced call on {', '.join(found.unpriced)} in {_HISTORY_DAYS} days"
        else:
            cost = "unknown: the ledger, which has the history, could not be read"
        return [("Calls", f"{calls}; the most takes every repair, round and escalation"), ("List cost", cost)]


def forecast(job: Job, settings: Settings, roster: Mapping[str, AgentPin], items: int | None) -> Forecast:
    history = _history(settings)
    if history and not address.of_fleet(settings):
        from okstra_workers.service.staffing import with_detected_models

        with suppress(InvalidInput):
            settings = with_detected_models(settings)
    calls = calls_of(job, settings, roster, items or 1)
    return Forecast(items, estimate(calls, history or []), history is not None)


def count_items(job: Job, settings: Settings) -> int | None:
    """Raises InvalidInput for a glob that a run would refuse."""
    batch = job.for_each
    if batch is None or batch.glob is None:
        return len(batch.items) if batch else 1
    if not (job.workspace and job.workspace.path):
        return None
    from okstra_workers.rules.audit import matching
    from okstra_workers.workspace.folder import select_folder

    selection, _ = select_folder(job.workspace, settings.limits.max_workspace_mb)
    count = len(list(matching([batch.glob], [entry.path for entry in selection.entries()])))
    if not (least := batch.min_passed or 1) <= count <= MAX_PACKETS:
        matched = format.counted(count, "file")
        raise InvalidInput(
            f"forEach.glob matches {matched} of the workspace, and must match {least:,} to {MAX_PACKETS:,}."
        )
    return count


def _history(settings: Settings) -> list[SpendRow] | None:
    """None if the ledger does not answer soon."""
    from okstra_workers.cli.connection import connect, has_ledger

    if not has_ledger(settings):
        return []
    answers: list[list[SpendRow]] = []

    def ask() -> None:
        with suppress(OkstraError), connect(settings) as connection:
            answers.append(connection.operations.spend(_HISTORY_DAYS))

    if address.of_fleet(settings):
        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        asking.join(_PATIENCE_SECONDS)
    else:
        ask()  # An embedded server must also be stopped.
    return next(iter(answers), None)
