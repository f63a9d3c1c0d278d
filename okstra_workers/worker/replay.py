"""Delivering spooled results that the ledger does not have."""

import logging
import time

from okstra_workers.ledger.reads import Reads
from okstra_workers.worker.attempts import Attempts
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.outages import Outages
from okstra_workers.worker.spool import KEEP_SECONDS, Entry, Spool

_TIDY_SECONDS = 60

log = logging.getLogger(__name__)


class Replayer:
    def __init__(
        self, spool: Spool, reads: Reads, coordinator: Coordinator, attempts: Attempts, outages: Outages
    ) -> None:
        self._spool = spool
        self._reads = reads
        self._coordinator = coordinator
        self._attempts = attempts
        self._unplaced: dict[Entry, float] = {}
        """Results whose step the ledger does not know, with when that was first seen."""
        self._tidied = 0.0
        self._outages = outages

    def replay(self) -> None:
        # In this order: a result that is pending and not ours by then has no thread to deliver it.
        pending, own = self._spool.pending(), self._attempts.ids()
        for entry in dict.fromkeys([*self._unplaced, *pending]):
            if entry.attempt_id not in own:
                self._deliver(entry)
        if self._outages.unchecked.is_set():
            self._check_committed()
        if time.monotonic() > self._tidied + _TIDY_SECONDS:
            self._tidied = time.monotonic()
            self._spool.drop_old()

    def _check_committed(self) -> None:
        """Redis may have lost writes."""
        self._outages.unchecked.clear()
        try:
            entries = self._spool.committed()
            stored = self._reads.have_results([(entry.run_id, entry.attempt_id) for entry in entries])
            for entry in (entry for entry, kept in zip(entries, stored, strict=True) if not kept):
                self._deliver(entry)
                if self._outages.settling:
                    self._outages.unsettle()
        except BaseException:
            self._outages.unchecked.set()
            raise

    def _deliver(self, entry: Entry) -> None:
        [stored] = self._reads.have_results([(entry.run_id, entry.attempt_id)])
        if not stored:
            report = self._spool.read(entry)
            moved = self._coordinator.commit(report) if report else None
            if moved:
                log.info(
                    "Delivered the spooled result of attempt %s of run %s", entry.attempt_id, entry.run_id
                )
                self._coordinator.follow_up(moved)
            elif report is None:
                self._unplaced.pop(entry, None)
                return
            # After a failover, the step comes back once another worker has replayed the one before it.
            elif time.monotonic() < self._unplaced.setdefault(entry, time.monotonic()) + KEEP_SECONDS:
                return
        self._unplaced.pop(entry, None)
        self._spool.mark_committed(entry)
