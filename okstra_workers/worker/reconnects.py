"""Noticing that Redis went away, since it may come back without its last writes."""

import threading
import time
from collections.abc import Callable

_SETTLING_SECONDS = 1.5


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
