"""Keeping the writes of all couriers to one forge within its limits."""

import time
from collections.abc import Callable
from typing import Any

from okstra_workers.forges.forge import Forge

_WRITES = ("open", "edit", "reply", "review")
_LONGEST_SLEEP_SECONDS = 10

Pace = Callable[[bool], float]
"""The seconds until a write may go. With True, one that may go now is counted."""


class Later(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def await_turn(pace: Pace, *, count: bool) -> None:
    while seconds := pace(count):
        if seconds > _LONGEST_SLEEP_SECONDS:
            raise Later(seconds)
        time.sleep(seconds)


class Paced:
    """A forge. Asking for the pace also shows, just before each write, that the lease still holds."""

    def __init__(self, forge: Forge, pace: Pace) -> None:
        self._forge, self._pace = forge, pace

    def __getattr__(self, name: str) -> Any:
        if name in _WRITES:
            await_turn(self._pace, count=True)
        return getattr(self._forge, name)
