"""What a follower tells as a run goes on, and its form without a terminal."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from okstra_workers.cli import terminal
from okstra_workers.model.receipt import Event, Receipt, Summary
from okstra_workers.views import format

BRIEF_WAIT_SECONDS = 5


class Progress(Protocol):
    def update(self, summary: Summary, events: Sequence[Event]) -> None: ...

    def say(self, text: str) -> None: ...


def event_line(event: Event) -> str:
    return f"{format.local_clock(event.at)}  {terminal.one_line(event.message, 1000)}"


def is_bookkeeping(event: Event) -> bool:
    """Starting an item's run is an attempt too, but it is not the item's work."""
    return event.stage == "item" and event.type in ("attempt_started", "attempt_finished")


def waiting_line(summary: Summary | Receipt) -> str:
    until = f" (until {format.local_time(summary.waiting_until)})" if summary.waiting_until else ""
    return terminal.one_line(f"Waiting: {summary.waiting_for}{until}") if summary.waiting_for else ""


class PlainLines:
    def __init__(self) -> None:
        self._waiting = ""
        self._tell_at: float | None = None

    def update(self, summary: Summary, events: Sequence[Event]) -> None:
        if told := [event for event in events if not is_bookkeeping(event)]:
            self.say("\n".join(map(event_line, told)))
        # Every run waits a moment for a worker, which is not worth a line.
        if (waiting := waiting_line(summary)) != self._waiting:
            self._waiting = waiting
            self._tell_at = time.monotonic() + BRIEF_WAIT_SECONDS if waiting else None
        if self._tell_at is not None and time.monotonic() >= self._tell_at:
            self._tell_at = None
            self.say(waiting)

    def say(self, text: str) -> None:
        terminal.say(text)


@contextmanager
def progress_view() -> Iterator[Progress]:
    if sys.stderr.isatty() and os.environ.get("TERM", "") not in ("dumb", "unknown"):
        from okstra_workers.cli.views.live import live_view

        with live_view() as view:
            yield view
    else:
        yield PlainLines()
