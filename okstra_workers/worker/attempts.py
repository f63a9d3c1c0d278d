"""This worker's attempts: claim, perform, spool, commit."""

import itertools
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from okstra_workers.config.logs import log_fields
from okstra_workers.config.masking import masked
from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.records import Claim, Moved, Progress, Report, Ticket, Work
from okstra_workers.model.calls import Allowance
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.errors import LedgerFull, Unreachable
from okstra_workers.runtimes import CallMonitor
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.outages import OutageRetry, Reconnects
from okstra_workers.worker.perform import StepRunner
from okstra_workers.worker.spool import Spool
from okstra_workers.worker.telemetry import Telemetry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ended:
    claimed: bool = False
    error_class: str | None = None
    final: bool = False
    """Whether the ledger holds the final outcome of the step's node."""


@dataclass
class _Running:
    ticket: Ticket | None = None
    monitor: CallMonitor = field(default_factory=CallMonitor)


class Attempts:
    def __init__(
        self,
        worker_id: str,
        moves: Moves,
        runner: StepRunner,
        coordinator: Coordinator,
        spool: Spool,
        retrying: OutageRetry,
        reconnects: Reconnects,
        telemetry: Telemetry,
        beat_soon: Callable[[], None],
    ) -> None:
        self._worker_id = worker_id
        self._moves = moves
        self._runner = runner
        self._coordinator = coordinator
        self._spool = spool
        self._retrying = retrying
        self._reconnects = reconnects
        self._telemetry = telemetry
        self._beat_soon = beat_soon
        self._running: dict[str, _Running] = {}
        """By claimant: a duplicated message has the same attempt id, but a claimant of its own."""
        self._deliveries = itertools.count()
        self._handing_back = False

    @property
    def idle(self) -> bool:
        return not self._running

    def ids(self) -> set[str]:
        return {running.ticket.attempt for running in list(self._running.values()) if running.ticket}

    def progress(self) -> list[Progress]:
        """One report for each attempt that has a live thread."""
        now = time.monotonic()
        return [
            Progress(
                ticket=running.ticket,
                progress_ago_ms=None if seen is None else max(0, round((now - seen) * 1000)),
                activity=running.monitor.activity and masked(running.monitor.activity),
                usage=running.monitor.usage,
            )
            for running in list(self._running.values())
            if running.ticket
            for seen in [running.monitor.last_progress]
        ]

    def stop(self, attempt_ids: set[str]) -> None:
        for running in list(self._running.values()):
            if running.ticket and running.ticket.attempt in attempt_ids:
                running.monitor.stop()

    def allow(self, allowances: Mapping[str, Sequence[Allowance]]) -> None:
        for running in list(self._running.values()):
            if running.ticket and running.ticket.attempt in allowances:
                running.monitor.spending.allow(allowances[running.ticket.attempt])

    def hand_back(self) -> None:
        """Stop every call, now and from now on. Their steps run elsewhere, and lose no attempt."""
        self._handing_back = True
        self._retrying.given_up.set()
        for running in list(self._running.values()):
            running.monitor.stop()

    def make(self, run_id: str, attempt_id: str) -> Ended:
        claimant = str(next(self._deliveries))
        running = self._running[claimant] = _Running()
        try:
            claim = self._retrying(lambda: self._claim(run_id, attempt_id, claimant))
            if claim is None:
                return Ended()
            running.monitor.spending.allow(claim.allowances)
            running.monitor.spending.on_urgent_news = self._beat_soon
            running.ticket = claim.ticket
            with log_fields(runId=run_id, attemptId=attempt_id):
                return self._deliver(self._perform(claim, running.monitor), claim.work)
        except Unreachable:
            return Ended(claimed=running.ticket is not None, error_class=ErrorClass.HANDED_BACK.value)
        finally:
            del self._running[claimant]

    def _claim(self, run_id: str, attempt_id: str, claimant: str) -> Claim | None:
        self._reconnects.await_settled(self._retrying.given_up)
        if self._handing_back:
            return None
        try:
            return self._moves.claim(run_id, attempt_id, self._worker_id, claimant)
        except LedgerFull as full:  # the reservation lapses, and is made again
            log.warning("Could not start a step of run %s. %s", run_id, full)
            return None

    def _perform(self, claim: Claim, monitor: CallMonitor) -> Report:
        return self._telemetry.observe(
            claim.ticket, claim.work, lambda: self._with_stop_reason(self._runner.perform(claim, monitor))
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
            moved = self._retrying(commit)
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
