"""Prometheus metrics. All are read from the ledger, so every server gives the same ones."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from okstra_workers.model.accounts import AccountRecord
from okstra_workers.model.listings import FleetStatus, ModelCounters
from okstra_workers.model.receipt import WorkerRecord
from okstra_workers.service.direct import DirectOperations

MEDIA_TYPE = "text/plain; version=0.0.4"
_TOKEN_KINDS = ("input", "cached_input", "cache_write", "output")


def render(operations: DirectOperations) -> bytes:
    fleet, workers, counters = operations.fleet(), operations.workers(), operations.counters()
    metrics = [
        *_capacity(fleet),
        *_accounts(operations.accounts()),
        *_backlog(fleet, workers, counters),
        *_totals(counters),
    ]
    return generate_latest(SimpleNamespace(collect=lambda: metrics))


def _capacity(fleet: FleetStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("okstra_workers", "Live workers.", fleet.workers)
    yield GaugeMetricFamily("okstra_slots", "Slots of live workers.", fleet.slots)
    yield GaugeMetricFamily("okstra_busy_slots", "Slots in use.", fleet.busy)
    yield GaugeMetricFamily("okstra_open_runs", "Runs that have not ended.", fleet.open_runs)
    meaning = "1 while a limit pauses the account."
    paused = GaugeMetricFamily("okstra_account_paused", meaning, labels=["account", "error_class"])
    for account in fleet.paused_accounts:
        paused.add_metric([account.name, account.error_class], 1)
    yield paused


def _accounts(accounts: list[AccountRecord]) -> Iterator[Metric]:
    meaning = "1 while a limit pauses one model of an account."
    paused = GaugeMetricFamily("okstra_model_paused", meaning, labels=["account", "vendor_model", "cause"])
    meaning = "How much of a plan's window is used. 1 is all of it."
    used = GaugeMetricFamily("okstra_plan_used_ratio", meaning, labels=["account", "window", "vendor_model"])
    for account in accounts:
        for pause in account.pauses:
            if pause.vendor_model:
                paused.add_metric([account.name, pause.vendor_model, pause.cause], 1)
        for window in account.windows:
            if window.used is not None:
                used.add_metric([account.name, window.window, window.vendor_model or ""], window.used)
    yield from (paused, used)


def _backlog(
    fleet: FleetStatus, workers: list[WorkerRecord], counters: list[ModelCounters]
) -> Iterator[Metric]:
    # An autoscaler needs a 0, not a missing series, also once it has stopped a model's last worker.
    known = {model for worker in workers for model in worker.models}
    idle = dict.fromkeys(known | {row.model for row in counters}, 0.0)
    steps = idle | {row.model: row.steps for row in fleet.backlog}
    waits = idle | {row.model: row.oldest_wait_seconds for row in fleet.backlog}
    yield _by_model("okstra_backlog_steps", "Steps that are ready and wait for a slot.", steps)
    yield _by_model("okstra_backlog_oldest_wait_seconds", "The longest wait among them.", waits)


def _totals(counters: list[ModelCounters]) -> Iterator[Metric]:
    attempts = CounterMetricFamily("okstra_attempts", "Ended attempts.", labels=["model", "error_class"])
    tokens = CounterMetricFamily("okstra_tokens", "Tokens that calls reported.", labels=["model", "kind"])
    cost = CounterMetricFamily("okstra_cost_usd", "Known cost, at list price.", labels=["model"])
    for row in counters:
        for error_class, count in sorted(row.attempts.items()):
            attempts.add_metric([row.model, error_class], count)
        for kind in _TOKEN_KINDS:
            tokens.add_metric([row.model, kind], getattr(row.usage, f"{kind}_tokens"))
        if row.usage.cost_usd is not None:
            cost.add_metric([row.model], row.usage.cost_usd)
    yield from (attempts, tokens, cost)


def _by_model(name: str, description: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=["model"])
    for model, value in sorted(values.items()):
        gauge.add_metric([model], value)
    return gauge
