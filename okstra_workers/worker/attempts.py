"""This worker's attempts: claim, perform, spool, commit."""

import itertools
import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from okstra_workers.config.logs import log_fields
from okstra_workers.config.masking import masked
from okstra_workers.ledger.moves import HeartbeatReply, Moves, result_of
from okstra_workers.ledger.records import Claim, Moved, Progress, Report, Ticket, Work
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.errors import LedgerFull, StoreUnavailable, Unreachable
from okstra_workers.model.step import Retry
from okstra_workers.rules.step import Change
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.custody import Custody
from okstra_workers.worker.disk_watch import DiskWatch
from okstra_workers.worker.outages import Outages
from okstra_workers.worker.perform import StepRunner
from okstra_workers.worker.spool import Entry, Spool
from okstra_workers.worker.telemetry import Telemetry

_RETRY_SECONDS = 0.25
_UNPAID_PATIENCE_SECONDS = 30
_CLEAN_UP_SECONDS = 10

_Commit = Callable[[], Moved | None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ended:
    claimed: bool = False
    error_class: str | None = None
    final: bool = False
    """Whether the ledger holds the final outcome of the step's node."""


@dataclass
class _Running:
    custody: Custody
    ticket: Ticket | None = None
    is_wanted: bool = True
    leaves_checkout_of: str | None = None
    """The run, once the attempt is over and its checkout is yet to be removed."""


def _progress_of(ticket: Ticket, custody: Custody) -> Progress:
    monitor, waits_for = custody.monitor, custody.waits_for
    seen = monitor.last_progress
    return Progress(
        ticket=ticket,
        progress_ago_ms=None if seen is None else max(0, round((time.monotonic() - seen) * 1000)),
        activity=monitor.activity and masked(monitor.activity),
        usage=monitor.usage,
        plan_use=monitor.plan_use,
        waits_for=waits_for and masked(waits_for),
    )


@dataclass
class Attempts:
    worker_id: str
    moves: Moves
    runner: StepRunner
    coordinator: Coordinator
    spool: Spool
    outages: Outages
    disks: DiskWatch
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

    def _claimed(self) -> list[tuple[Ticket, _Running]]:
        return [(each.ticket, each) for each in list(self._running.values()) if each.ticket]

    def ids(self) -> set[str]:
        return {ticket.attempt for ticket, _ in self._claimed()}

    def progress(self) -> list[Progress]:
        """One report for each attempt that has a live thread."""
        return [_progress_of(ticket, running.custody) for ticket, running in self._claimed()]

    def obey(self, reply: HeartbeatReply) -> None:
        """Stop the calls that the ledger no longer wants, and tell the others what they may spend."""
        for ticket, running in self._claimed():
            if ticket.attempt in reply.stop:
                running.is_wanted = False
                running.custody.monitor.stop()
            if ticket.attempt in reply.allowances:
                running.custody.monitor.spending.allow(reply.allowances[ticket.attempt])

    def hand_back(self) -> None:
        """Stop every call, now and from now on. Their steps run elsewhere, and lose no attempt."""
        self._handing_back = True
        self.outages.given_up.set()
        for running in list(self._running.values()):
            running.custody.monitor.stop()

    def make(self, run_id: str, attempt_id: str) -> Ended:
        claimant, custody = str(next(self._deliveries)), Custody(self.spool.draft)
        running = self._running[claimant] = _Running(custody)
        try:
            claim = self.outages.retry(lambda: self._claim(run_id, attempt_id, claimant))
            if claim is None:
                return Ended()
            custody.monitor.spending.allow(claim.allowances)
            custody.monitor.spending.on_urgent_news = self.beat_soon
            running.ticket = claim.ticket
            self._await_clean_up(run_id)
            with log_fields(runId=run_id, attemptId=attempt_id):
                report = self.telemetry.observe(claim, lambda: self._perform(claim, custody))
                return self._deliver(report, claim.work, running)
        except Unreachable:
            return Ended(claimed=running.ticket is not None, error_class=ErrorClass.HANDED_BACK.value)
        finally:
            if ticket := running.ticket:
                self.spool.leave_draft(ticket)
                running.ticket = None
            custody.clean_up()
            del self._running[claimant]

    def _claim(self, run_id: str, attempt_id: str, claimant: str) -> Claim | None:
        self.outages.await_settled()
        if self._handing_back:
            return None
        if self.disks.glance() or self.outages.store.cause:
            self.beat_soon()  # which gives the reservation back
            return None
        try:
            return self.moves.claim(run_id, attempt_id, self.worker_id, claimant)
        except LedgerFull as full:  # the reservation lapses, and is made again
            log.warning("Could not start a step of run %s. %s", run_id, full)
            return None

    def _await_clean_up(self, run_id: str) -> None:
        """The step before may be leaving a checkout, whose files and room this one can use."""
        for other in list(self._running.values()):
            if other.leaves_checkout_of == run_id:
                other.custody.cleaned_up.wait(_CLEAN_UP_SECONDS)

    def _perform(self, claim: Claim, custody: Custody) -> Report:
        report = self.runner.perform(claim, custody)
        if not self._handing_back or report.result.error_class != ErrorClass.CANCELLED:
            return report
        reason = {"error_class": ErrorClass.HANDED_BACK.value, "message": "Its worker was stopped."}
        return report.model_copy(update={"result": report.result.model_copy(update=reason)})

    def _deliver(self, report: Report, work: Work, running: _Running) -> Ended:
        error_class, custody = report.result.error_class, running.custody
        if error_class == ErrorClass.STORE_UNAVAILABLE and not custody.has_called:
            # Not through the rules, which read the store.
            again = partial(
                self.moves.finish, report, result_of(report), (work, Change(retry=Retry(work.tries)))
            )
            self.coordinator.follow_up(Moved(grants=(self.outages.retry(again) or Moved()).grants))
            return Ended(True, error_class)
        entry = self.spool.add(report)
        running.leaves_checkout_of = work.run_id if custody.has_own_checkout else None
        custody.give_back()
        if error_class == ErrorClass.MACHINE_FAULT or not self.spool.has(entry):
            self._clean_up_and_spool(report, entry, custody)
        commit = partial(self.coordinator.commit, report, work)
        try:
            moved = commit()
        except Unreachable as error:
            self._clean_up_and_spool(report, entry, custody)
            moved = self._commit_later(commit, error, report, entry, running)
            custody.waits_for = None
        if moved is None:  # it stays pending, and is replayed
            return Ended(True, error_class)
        self.spool.mark_committed(entry)
        self.spool.drop_draft(report.ticket)
        try:
            self.coordinator.follow_up(moved)
            if (work.run_id, work.step_id) in moved.undecided:
                moved = commit() or moved  # only to learn the outcome: a repeat stores nothing
                self.coordinator.follow_up(moved)
        except Unreachable:
            log.debug("Left the follow-up of attempt %s to the sweeper", report.ticket.attempt)
        return Ended(True, error_class, moved.final)

    def _clean_up_and_spool(self, report: Report, entry: Entry, custody: Custody) -> None:
        """The attempt's own folders may be what fills the disk."""
        self.spool.make_durable(entry)
        custody.clean_up()
        if not self.spool.has(entry):
            self.spool.make_durable(self.spool.add(report))

    def _commit_later(
        self, commit: _Commit, error: Unreachable, report: Report, entry: Entry, running: _Running
    ) -> Moved | None:
        """The attempt keeps its step meanwhile. None if it lets go, and leaves the result to be replayed."""
        store, given_up = self.outages.store, self.outages.given_up
        # Another worker may reach the store, and a step that calls no model costs only time.
        patience = math.inf if report.ticket.model else time.monotonic() + _UNPAID_PATIENCE_SECONDS
        with ExitStack() as waiting:
            while True:
                if isinstance(error, StoreUnavailable):
                    store.failed(error)
                    if not running.custody.waits_for:
                        waiting.enter_context(store.holding_a_result())
                        running.custody.waits_for = f"the store, to take a finished result. {error}"
                        log.warning("The result of attempt %s waits for the store", entry.attempt_id)
                while not (is_over := given_up.wait(_RETRY_SECONDS)):
                    if not (self.disks.cause or self.spool.has(entry)):
                        self._clean_up_and_spool(report, entry, running.custody)
                    if store.works.is_set():
                        break
                    if self.spool.has(entry) and (not running.is_wanted or time.monotonic() > patience):
                        return None
                if is_over:
                    raise error
                try:
                    return commit()
                except Unreachable as again:
                    error = again
