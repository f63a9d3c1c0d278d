"""Workers for the revisions that following starts in embedded mode."""

from contextlib import ExitStack, suppress

from okstra_workers.config.settings import Settings
from okstra_workers.embedded.shared import Server
from okstra_workers.embedded.worker import EmbeddedWorker, embedded_worker, is_served, require_same_settings
from okstra_workers.model.errors import Conflict, NotFound
from okstra_workers.model.receipt import Summary
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.protocol import Operations
from okstra_workers.service.staffing import with_detected_models
from okstra_workers.views.run import SummaryView

_MOST_AT_ONCE = 4


class RevisionWorkers:
    """Closing it leaves an open revision open, for the next command that follows."""

    def __init__(self, settings: Settings, server: Server, operations: Operations, slots: int) -> None:
        self._settings, self._server, self._operations, self._slots = settings, server, operations, slots
        self._workers: dict[str, tuple[EmbeddedWorker, ExitStack]] = {}
        self._ended: set[str] = set()

    def tend(self, followed: Summary) -> list[Summary]:
        """Start and stop workers for that run or batch. Gives the revisions that were open until now."""
        revisions = self._read(followed)
        self._ended.update(each.run_id for each in revisions if SummaryView(each).ended)
        ready = {
            each.run_id: each
            for each in revisions
            if each.run_id not in self._ended and not SummaryView(each).needs_person
        }
        for run_id in self._workers.keys() - ready.keys():
            self._workers.pop(run_id)[1].close()
        for worker, _ in self._workers.values():
            worker.check()
        at_once = min(self._slots, _MOST_AT_ONCE) if followed.deliveries else 1
        for run_id, revision in ready.items():
            if len(self._workers) < at_once and not is_served(self._settings, run_id):
                self._start(revision, self._slots // at_once)
        return revisions

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1][1].close()

    def _read(self, followed: Summary) -> list[Summary]:
        run_ids = followed.delivery.revisions if followed.delivery else []
        if followed.deliveries:
            assert isinstance(self._operations, DirectOperations)
            deliveries = self._operations.ledger.deliveries.of_batch(followed.run_id)
            run_ids = [run_id for each in deliveries for run_id in each.progress.following.revisions]
        found = []
        for run_id in run_ids:
            if run_id not in self._ended:
                with suppress(NotFound):  # It is named just before it is submitted.
                    found.append(self._operations.summary(run_id))
        return found

    def _start(self, revision: Summary, slots: int) -> None:
        self._settings = with_detected_models(self._settings)
        require_same_settings(self._settings, self._server, revision)
        held = ExitStack()
        with suppress(Conflict):  # Another command was quicker.
            worker = held.enter_context(embedded_worker(self._settings, self._server, revision.run_id, slots))
            self._workers[revision.run_id] = worker, held
