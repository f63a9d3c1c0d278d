"""Outages of Redis: retrying through one, and noticing one, which may have lost the last writes."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from okstra_workers.model.errors import Unreachable

_RETRY_SECONDS = 0.25
_SETTLING_SECONDS = 1.5


Value = TypeVar("Value")


class OutageRetry:
    """Repeats an action through an outage of Redis, until the worker is told to stop waiting."""

    def __init__(self) -> None:
        self.given_up = threading.Event()

    def __call__(self, action: Callable[[], Value]) -> Value:
        while True:
            try:
                return action()
            except Unreachable:
                if self.given_up.wait(_RETRY_SECONDS):
                    raise


class Reconnects:
    """While it settles, a worker starts no call: the result may be on its way from some worker's disk."""

    def __init__(self) -> None:
        self.unchecked = threading.Event()
        """Set until the committed results have been checked against the ledger."""
        self._settled_at = 0.0

    def watcher(self) -> Callable[[], None]:
        """The `on_connect` of a store that one thread uses, so that a second connection means a lost one."""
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

    def await_settled(self, stop: threading.Event) -> None:
        while self.settling and not stop.wait(self._settled_at - time.monotonic()):
            pass
