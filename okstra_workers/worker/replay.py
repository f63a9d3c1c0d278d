"""Delivering spooled results that the ledger does not have."""

import logging
import time
from dataclasses import dataclass, field

from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.reads import Reads
from okstra_workers.worker.attempts import Attempts
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.outages import Outages
from okstra_workers.worker.spool import KEEP_SECONDS, Entry, Spool

_TIDY_SECONDS = 60

log = logging.getLogger(__name__)


@dataclass
class Replayer:
    spool: Spool
    reads: Reads
    moves: Moves
    coordinator: Coordinator
    attempts: Attempts
    outages: Outages
    waiting: list[tuple[str, str]] = field(default_factory=list)
    """The run and attempt of each undelivered result. Heartbeats keep their steps for them."""
    _unreadable: set[Entry] = field(default_factory=set)
    _unplaced: dict[Entry, float] = field(default_factory=dict)
    """Results whose step the ledger does not know, with when that was first seen."""
    _tidied: float = 0

    def look(self) -> list[Entry]:
        self.spool.adopt_drafts()
        # In this order: a result that is pending and not ours by then has no thread to deliver it.
        pending, own = self.spool.pending(), self.attempts.ids()
        entries = [each for each in dict.fromkeys([*self._unplaced, *pending]) if each.attempt_id not in own]
        self.waiting = [(each.run_id, each.attempt_id) for each in entries if each not in self._unreadable]
        return entries

    def replay(self) -> None:
        entries = self.look()
        if not self.outages.store.works.is_set():
            return
        for entry in entries:
            self._deliver(entry)
        if self.outages.unchecked.is_set():
            self._check_committed()
        if time.monotonic() > self._tidied + _TIDY_SECONDS:
            self._tidied = time.monotonic()
            self.spool.drop_old()

    def _check_committed(self) -> None:
        """Redis may have lost writes."""
        self.outages.unchecked.clear()
        try:
            entries = self.spool.committed()
            stored = self.reads.have_results([(entry.run_id, entry.attempt_id) for entry in entries])
            for entry in (entry for entry, kept in zip(entries, stored, strict=True) if not kept):
                self._deliver(entry)
                if self.outages.settling:
                    self.outages.unsettle()
        except BaseException:
            self.outages.unchecked.set()
            raise

    def _deliver(self, entry: Entry) -> None:
        [stored] = self.reads.have_results([(entry.run_id, entry.attempt_id)])
        if not stored:
            if (report := self.spool.read(entry)) is None:
                self._unplaced.pop(entry, None)
                if entry.path.exists():
                    self._unreadable.add(entry)
                return
            # A commit stores its texts first, and this one may be repeated for minutes.
            if self.moves.knows_step(report.ticket) and (moved := self.coordinator.commit(report)):
                message = "Delivered the spooled result of attempt %s of run %s"
                log.info(message, entry.attempt_id, entry.run_id)
                self.coordinator.follow_up(moved)
            # After a failover, the step comes back once another worker has replayed the one before it.
            elif time.monotonic() < self._unplaced.setdefault(entry, time.monotonic()) + KEEP_SECONDS:
                return
        self._unplaced.pop(entry, None)
        self.spool.mark_committed(entry)
