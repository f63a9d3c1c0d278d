"""This worker's attempts: claim, perform, spool, commit."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from okstra_workers.config.logs import log_fields
from okstra_workers.config.masking import masked
from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.records import Claim, Moved, Progress, Report, Ticket, Work
from okstra_workers.model.calls import Allowance
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.errors import LedgerFull, Unreachable
from okstra_workers.runtimes import CallMonitor
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.perform import Performer
from okstra_workers.worker.reconnects import Reconnects
from okstra_workers.worker.spool import Spool
from okstra_workers.worker.telemetry import Telemetry

_RECONNECT_SECONDS = 0.25

log = logging.getLogger(__name__)
Value = TypeVar("Value")


class OutageWaiter:
    """Repeats an action through an outage of Redis, until the worker is told to stop waiting."""

    def __init__(self) -> None:
        self.exhausted = threading.Event()

    def __call__(self, action: Callable[[], Value]) -> Value:
        while True:
            try:
                return action()
            except Unreachable:
                if self.exhausted.wait(_RECONNECT_SECONDS):
                    raise


@dataclass(frozen=True)
class Ended:
    claimed: bool = False
    error_class: str | None = None
    final: bool = False
    """Whether the ledger holds the final outcome of the step's node."""


@dataclass
class _Live:
    ticket: Ticket | None = None
    monitor: CallMonitor = field(default_factory=CallMonitor)


class Attempts:
    def __init__(
        self,
        worker_id: str,
        moves: Moves,
        performer: Performer,
        coordinator: Coordinator,
        spool: Spool,
        patiently: OutageWaiter,
        reconnects: Reconnects,
        telemetry: Telemetry,
        beat_soon: Callable[[], None],
    ) -> None:
        self._worker_id = worker_id
        self._moves = moves
        self._performer = performer
        self._coordinator = coordinator
        self._spool = spool
        self._patiently = patiently
        self._reconnects = reconnects
        self._telemetry = telemetry
        self._beat_soon = beat_soon
        self._live: dict[str, _Live] = {}
        """By claimant: a duplicated message has the same attempt id, but a claimant of its own."""
        self._deliveries = itertools.count()
        self._handing_back = False

    @property
    def idle(self) -> bool:
        return not self._live

    def ids(self) -> set[str]:
        return {live.ticket.attempt for live in list(self._live.values()) if live.ticket}

    def progress(self) -> list[Progress]:
        """One report for each attempt that has a live thread."""
        now = time.monotonic()
        return [
            Progress(
                ticket=live.ticket,
                progress_ago_ms=None if seen is None else max(0, round((now - seen) * 1000)),
                activity=live.monitor.activity and masked(live.monitor.activity),
                usage=live.monitor.usage,
            )
            for live in list(self._live.values())
            if live.ticket
            for seen in [live.monitor.last_progress]
        ]

    def stop(self, attempt_ids: set[str]) -> None:
        for live in list(self._live.values()):
            if live.ticket and live.ticket.attempt in attempt_ids:
                live.monitor.stop()

    def allow(self, allowances: Mapping[str, Sequence[Allowance]]) -> None:
        for live in list(self._live.values()):
            if live.ticket and live.ticket.attempt in allowances:
                live.monitor.spending.allow(allowances[live.ticket.attempt])

    def hand_back(self) -> None:
        """Stop every call, now and from now on. Their steps run elsewhere, and lose no attempt."""
        self._handing_back = True
        self._patiently.exhausted.set()
        for live in list(self._live.values()):
            live.monitor.stop()

    def make(self, run_id: str, attempt_id: str) -> Ended:
        claimant = str(next(self._deliveries))
        live = self._live[claimant] = _Live()
        try:
            claim = self._patiently(lambda: self._claim(run_id, attempt_id, claimant))
            if claim is None:
                return Ended()
            live.monitor.spending.allow(claim.allowances)
            live.monitor.spending.on_urgent_news = self._beat_soon
            live.ticket = claim.ticket
            with log_fields(runId=run_id, attemptId=attempt_id):
                return self._deliver(self._perform(claim, live.monitor), claim.work)
        except Unreachable:
            return Ended(claimed=live.ticket is not None, error_class=ErrorClass.HANDED_BACK.value)
        finally:
            del self._live[claimant]

    def _claim(self, run_id: str, attempt_id: str, claimant: str) -> Claim | None:
        self._reconnects.await_settled(self._patiently.exhausted)
        if self._handing_back:
            return None
        try:
            return self._moves.claim(run_id, attempt_id, self._worker_id, claimant)
        except LedgerFull as full:  # the reservation lapses, and is made again
            log.warning("Could not start a step of run %s. %s", run_id, full)
            return None

    def _perform(self, claim: Claim, monitor: CallMonitor) -> Report:
        return self._telemetry.observe(
            claim.ticket, claim.work, lambda: self._with_stop_reason(self._performer.perform(claim, monitor))
        )

    def _with_stop_reason(self, report: Report) -> Report:
        if not self._handing_back or report.result.error_class != ErrorClass.CANCELLED:
            return report
        reason = {"error_class": ErrorClass.HANDED_BACK.value, "message": "Its worker was stopped."}
        return report.model_copy(update={"result": report.result.model_copy(update=reason)})

    def _deliver(self, report: Report, work: Work) -> Ended:
        entry = self._spool.add(report)

        def commit() -> Moved | None:
            return self._coordinator.commit(report, work)

        late = False
        try:
            moved = commit()
        except Unreachable:
            late = True
            self._spool.make_durable(entry)
            moved = self._patiently(commit)
        if moved is None:  # it stays pending, for a ledger that knows its step
            return Ended(True, report.result.error_class)
        self._spool.mark_committed(entry, late=late)
        try:
            self._coordinator.follow_up(moved)
            if (work.run_id, work.step_id) in moved.undecided:
                moved = commit() or moved  # only to learn the outcome: a repeat stores nothing
                self._coordinator.follow_up(moved)
        except Unreachable:
            log.debug("Left the follow-up of attempt %s to the sweeper", report.ticket.attempt)
        return Ended(True, report.result.error_class, moved.final)
