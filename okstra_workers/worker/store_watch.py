"""Whether this worker can use the store. While it cannot, one thread tries it, and the others wait."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from okstra_workers.ledger.stores import Stores
from okstra_workers.model.errors import StoreUnavailable

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 8.0
_CALM_SECONDS = 60
_PROBE_BYTES = 128 * 1024


class StoreWatch:
    def __init__(self, stores: Stores, worker_id: str, on_change: Callable[[], None]) -> None:
        self.works = threading.Event()
        self.works.set()
        self._stores, self._probe_name, self._on_change = stores, f"probes/{worker_id}", on_change
        self._cause = ""
        self._waiting: set[object] = set()
        self._pause, self._failed_at = _FIRST_PAUSE_SECONDS, 0.0

    @property
    def cause(self) -> str | None:
        """Why the worker is out. A store that takes a probe may still be too full for a result."""
        return self._cause if self._waiting or not self.works.is_set() else None

    def failed(self, error: StoreUnavailable) -> None:
        if time.monotonic() > self._failed_at + _CALM_SECONDS:
            self._pause = _FIRST_PAUSE_SECONDS
        self._cause, self._failed_at = str(error), time.monotonic()
        if self.works.is_set():
            self.works.clear()
            self._on_change()

    @contextmanager
    def holding_a_result(self) -> Iterator[None]:
        self._waiting.add(token := object())
        try:
            yield
        finally:
            self._waiting.remove(token)
            self._on_change()

    def look(self, stop: threading.Event) -> None:
        """For one thread to repeat."""
        if self.works.is_set():
            stop.wait(_FIRST_PAUSE_SECONDS)
            return
        if stop.wait(self._pause):
            return
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        try:
            self._probe()
        except StoreUnavailable as error:
            self.failed(error)
        else:
            self.works.set()
            self._on_change()

    def _probe(self) -> None:
        self._stores.forget()
        if found := self._stores.outside():
            store = found[1]
            store.put(self._probe_name, os.urandom(_PROBE_BYTES))
            with suppress(StoreUnavailable):  # No step needs to delete.
                store.delete(self._probe_name)
