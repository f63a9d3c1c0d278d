"""This worker's attempts: claim, perform, spool, commit."""

import itertools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from okstra_workers.config.logs import log_fields
from okstra_workers.config.masking import masked
from okstra_workers.ledger.moves import HeartbeatReply, Moves
from okstra_workers.ledger.records import Claim, Progress, Report, Ticket, Work
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.errors import LedgerFull, Unreachable
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.outages import Outages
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


def _progress_of(ticket: Ticket, monitor: CallMonitor) -> Progress:
    seen = monitor.last_progress
    return Progress(
        ticket=ticket,
        progress_ago_ms=None if seen is None else max(0, round((time.monotonic() - seen) * 1000)),
        activity=monitor.activity and masked(monitor.activity),
        usage=monitor.usage,
    )


@dataclass
class Attempts:
    worker_id: str
    moves: Moves
    runner: StepRunner
    coordinator: Coordinator
    spool: Spool
    outages: Outages
    telemetry: Telemetry
    beat_soon: Callable[[], None]

    def __post_init__(self) -> None:
        self._running: dict[str, _Running] = {}
        """By claimant: a duplicated message has the same attempt id, but a claimant of its own."""
        self._deliveries = itertools.count()
        self._handing_back = False

    @property
    def idle(self) -> bool:
        return not self._running

    def _claimed(self) -> list[tuple[Ticket, CallMonitor]]:
        return [(each.ticket, each.monitor) for each in list(self._running.values()) if each.ticket]

    def ids(self) -> set[str]:
        return {ticket.attempt for ticket, _ in self._claimed()}

    def progress(self) -> list[Progress]:
        """One report for each attempt that has a live thread."""
        return [_progress_of(ticket, monitor) for ticket, monitor in self._claimed()]

    def obey(self, reply: HeartbeatReply) -> None:
        """Stop the calls that the ledger no longer wants, and tell the others what they may spend."""
        for ticket, monitor in self._claimed():
            if ticket.attempt in reply.stop:
                monitor.stop()
            if ticket.attempt in reply.allowances:
                monitor.spending.allow(reply.allowances[ticket.attempt])

    def hand_back(self) -> None:
        """Stop every call, now and from now on. Their steps run elsewhere, and lose no attempt."""
        self._handing_back = True
        self.outages.given_up.set()
        for running in list(self._running.values()):
            running.monitor.stop()

    def make(self, run_id: str, attempt_id: str) -> Ended:
        claimant = str(next(self._deliveries))
        running = self._running[claimant] = _Running()
        try:
            claim = self.outages.retry(lambda: self._claim(run_id, attempt_id, claimant))
            if claim is None:
                return Ended()
            running.monitor.spending.allow(claim.allowances)
            running.monitor.spending.on_urgent_news = self.beat_soon
            running.ticket = claim.ticket
            with log_fields(runId=run_id, attemptId=attempt_id):
                report = self.telemetry.observe(claim, lambda: self._perform(claim, running.monitor))
                return self._deliver(report, claim.work)
        except Unreachable:
            return Ended(claimed=running.ticket is not None, error_class=ErrorClass.HANDED_BACK.value)
        finally:
            del self._running[claimant]

    def _claim(self, run_id: str, attempt_id: str, claimant: str) -> Claim | None:
        self.outages.await_settled()
        if self._handing_back:
            return None
        try:
            return self.moves.claim(run_id, attempt_id, self.worker_id, claimant)
        except LedgerFull as full:  # the reservation lapses, and is made again
            log.warning("Could not start a step of run %s. %s", run_id, full)
            return None

    def _perform(self, claim: Claim, monitor: CallMonitor) -> Report:
        report = self.runner.perform(claim, monitor)
        if not self._handing_back or report.result.error_class != ErrorClass.CANCELLED:
            return report
        reason = {"error_class": ErrorClass.HANDED_BACK.value, "message": "Its worker was stopped."}
        return report.model_copy(update={"result": report.result.model_copy(update=reason)})

    def _deliver(self, report: Report, work: Work) -> Ended:
        entry = self.spool.add(report)
        commit = partial(self.coordinator.commit, report, work)
        try:
            moved = commit()
        except Unreachable:
            self.spool.make_durable(entry)
            moved = self.outages.retry(commit)
        if moved is None:  # it stays pending, for a ledger that knows its step
            return Ended(True, report.result.error_class)
        self.spool.mark_committed(entry)
        try:
            self.coordinator.follow_up(moved)
            if (work.run_id, work.step_id) in moved.undecided:
                moved = commit() or moved  # only to learn the outcome: a repeat stores nothing
                self.coordinator.follow_up(moved)
        except Unreachable:
            log.debug("Left the follow-up of attempt %s to the sweeper", report.ticket.attempt)
        return Ended(True, report.result.error_class, moved.final)
