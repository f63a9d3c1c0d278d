"""Outages of Redis and the store: retrying through one, and noticing one, which may have lost writes."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from okstra_workers.model.errors import StoreUnavailable, Unreachable
from okstra_workers.worker.store_watch import StoreWatch

_RETRY_SECONDS = 0.25
_SETTLING_SECONDS = 1.5

Value = TypeVar("Value")


class Outages:
    def __init__(self, store: StoreWatch) -> None:
        self.store = store
        self.given_up = threading.Event()
        """Set once the worker is told to stop waiting."""
        self.unchecked = threading.Event()
        """Set until the committed results have been checked against the ledger."""
        self._settled_at = 0.0

    def retry(self, action: Callable[[], Value]) -> Value:
        """Repeat `action` until Redis answers. The store is not waited for: another worker may reach it."""
        while True:
            try:
                return action()
            except StoreUnavailable as error:
                self.store.failed(error)
                raise
            except Unreachable:
                if self.given_up.wait(_RETRY_SECONDS):
                    raise

    def watcher(self) -> Callable[[], None]:
        """The `on_connect` of a database that one thread uses, so that a second connection means a loss."""
        first = True

        def on_connect() -> None:
            nonlocal first
            if not first:
                self.unsettle()
            first = False
            self.unchecked.set()

        return on_connect

    @property
    def settling(self) -> bool:
        return time.monotonic() < self._settled_at

    def unsettle(self) -> None:
        self._settled_at = time.monotonic() + _SETTLING_SECONDS

    def await_settled(self) -> None:
        """After an outage no call starts at once: its result may be on its way from some worker's disk."""
        while self.settling and not self.given_up.wait(self._settled_at - time.monotonic()):
            pass
