"""Carrying the deliveries that this server has asked for and that are not the fleet's, while it runs."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from okstra_workers.client import Run
from okstra_workers.delivery.own_courier import OwnCourier
from okstra_workers.embedded.revisions import RevisionWorkers
from okstra_workers.model.errors import OkstraError, Unreachable
from okstra_workers.views.run import SummaryView

_LOOK_SECONDS = 1

log = logging.getLogger(__name__)


class Deliveries:
    def __init__(self) -> None:
        self._threads: dict[str, threading.Thread] = {}
        self._leaving: set[str] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def carry(self, run: Run, revision_workers: Callable[[], RevisionWorkers] | None = None) -> None:
        with self._lock:
            if self.carries(run.run_id) or self._closing.is_set():
                return
            if SummaryView(run.summary()).delivery.needs_a_command:
                before = self._threads.get(run.run_id)
                thread = threading.Thread(target=self._carry, args=[run, revision_workers, before])
                self._threads[run.run_id] = thread
                self._leaving.discard(run.run_id)
                thread.start()

    def carries(self, run_id: str) -> bool:
        return run_id in self._threads and run_id not in self._leaving

    def close(self) -> None:
        with self._lock:
            self._closing.set()
        for thread in self._threads.values():
            thread.join()

    def _carry(
        self,
        run: Run,
        revision_workers: Callable[[], RevisionWorkers] | None,
        before: threading.Thread | None,
    ) -> None:
        if before:
            before.join()
        with ExitStack() as held:
            try:
                courier = held.enter_context(OwnCourier(run._operations, run.run_id))
                workers = held.enter_context(closing(revision_workers())) if revision_workers else None
                while courier.take_up():
                    if self._may_leave(run, workers):
                        return
                    if self._closing.wait(_LOOK_SECONDS):
                        break
            except (OkstraError, OSError) as error:
                log.warning("The delivery of run %s is left for now: %s", run.run_id, error)
            self._leaving.add(run.run_id)

    def _may_leave(self, run: Run, workers: RevisionWorkers | None) -> bool:
        try:
            with self._lock:  # A further request must find this thread either staying or leaving.
                view = SummaryView(summary := run.summary())
                if not view.delivery.needs_a_command:
                    self._leaving.add(run.run_id)
                    return True
            if workers and view.ended:
                workers.tend(summary)
        except Unreachable:
            pass
        return False
