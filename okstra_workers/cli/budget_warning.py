"""Saying ahead that a batch will not fit its budget."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from okstra_workers.cli import address, terminal
from okstra_workers.cli.connection import Connection
from okstra_workers.cli.forecast import Forecast, count_items, forecast
from okstra_workers.cli.imports import Importer
from okstra_workers.config.settings import Settings
from okstra_workers.model.errors import OkstraError
from okstra_workers.model.job import Job
from okstra_workers.model.listings import SpendRow
from okstra_workers.rules.estimate import Calls, Estimate, estimate
from okstra_workers.views import format

_CHEAP_CALL_USD = 0.1
_HISTORY_DAYS = 30


def warn_of_batch(job: Job, importer: Importer, connection: Connection) -> None:
    if job.for_each is None:
        return
    settings = importer.settings
    with suppress(OkstraError):  # The submission reports what matters of it.
        expected = forecast(job, settings, importer.roster, count_items(job, settings))
        if not (job.roles.worker or settings.roles.worker):
            expected = _at_the_fleets_mean(expected, connection.operations.spend(_HISTORY_DAYS))
        warn_if_short(job, settings, expected)


def _at_the_fleets_mean(expected: Forecast, history: Sequence[SpendRow]) -> Forecast:
    """For a job that leaves the choice of models to the fleet."""
    found = expected.estimate
    calls = Calls(None, found.least_calls, found.most_calls)
    pooled = [row.model_copy(update={"model": None}) for row in history]
    return replace(expected, estimate=estimate([calls], pooled))


def warn_if_short(job: Job, settings: Settings, expected: Forecast) -> None:
    if job.for_each is None or expected.items is None:
        return
    usd, name, remedy = _budget(job, settings)
    least, each = expected.estimate.least_usd, job.for_each.per_item_usd
    if shortfall := _shortfall(expected.estimate, usd, name, settings):
        reused = " Reused items are not taken off." if job.reuse else ""
        terminal.warn(
            f"{shortfall}{reused} It stops when that is spent, and keeps what is finished. {remedy}"
        )
    if each and least and least / expected.items > each:
        terminal.warn(
            f"An item is estimated at {_dollars(least / expected.items)} or more, above forEach.perItemUsd "
            f"({_dollars(each)}), at which it fails."
        )


def _dollars(usd: float) -> str:
    return format.cost(usd)


def _budget(job: Job, settings: Settings) -> tuple[float, str, str]:
    limits = settings.limits
    raise_it = "--budget-usd N or budget.usd sets another."
    if job.budget.usd:
        return job.budget.usd, "its budget", raise_it
    if limits.max_budget_usd and limits.max_budget_usd <= limits.default_budget_usd:
        return limits.max_budget_usd, "max_budget_usd", "Split it, or raise that setting."
    if address.of_fleet(settings) and "default_budget_usd" not in limits.model_fields_set:
        raise_it += " The fleet's workers may have another default."
    return limits.default_budget_usd, "the default budget", f"`resume` goes on from there. {raise_it}"


def _shortfall(found: Estimate, usd: float, name: str, settings: Settings) -> str | None:
    budget = f"{name} of {_dollars(usd)}"
    if found.least_usd is not None:
        estimated = f"This batch is estimated at {_dollars(found.least_usd)} or more, above {budget}."
        return estimated if found.least_usd > usd else None
    if usd / found.least_calls >= _CHEAP_CALL_USD or _costs_nothing(settings):
        return None
    return (
        f"This batch makes {found.least_calls:,} calls or more, with no history to estimate them from, "
        f"and {budget} leaves {_dollars(usd / found.least_calls)} for each."
    )


def _costs_nothing(settings: Settings) -> bool:
    from okstra_workers.runtimes import pin_of

    pins = [pin_of(name, model) for name, model in settings.models.items()]
    return bool(pins) and not any(pin.reports_cost for pin in pins)
