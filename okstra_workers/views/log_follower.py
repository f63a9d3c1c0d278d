"""Following all that a run does: its events and its calls' transcripts, each once and in order."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from okstra_workers.model.listings import MAX_PAGE, Page
from okstra_workers.model.receipt import AttemptRecord, Event
from okstra_workers.model.transcript import Transcript
from okstra_workers.views.follower import Follower, Stop
from okstra_workers.views.run import SummaryView
from okstra_workers.views.text import waiting_line

_TICK_SECONDS = 0.5
_GRACE_SECONDS = 5
"""How long a run may wait, or have no command that serves it, before that is news."""
_NEVER = datetime.max.replace(tzinfo=UTC)


class Calls(Protocol):
    """The part of the operations that reads calls."""

    def attempts(self, run_id: str, cursor: str | None = None, limit: int = 100) -> Page[AttemptRecord]: ...
    def transcript(self, run_id: str, attempt_id: str, *, after: int | None = None) -> Transcript: ...


@dataclass
class _OpenCall:
    record: AttemptRecord
    position: int = 0


def is_last(window: Transcript) -> bool:
    return window.running is None and window.attempt.status != "running" and window.end >= window.total


@dataclass
class LogFollower:
    calls: Calls
    follower: Follower
    only: AttemptRecord | None = None
    """With this, it follows one attempt to its end."""
    clock: Callable[[], float] = time.monotonic
    _open: dict[str, _OpenCall] = field(default_factory=dict)
    _seen: set[str] = field(default_factory=set)
    _listed: int = 0

    def follow(self) -> Iterator[Event | Transcript]:
        """Gives each window that has news, and each call's last. Then `follower.stop` says why it ended."""
        follower, waiting, told = self.follower, "", ""
        served_at = waits_since = self.clock()
        while True:
            # A call may end after the events were read, so following one ends a look later.
            is_over = bool(self.only and self._seen and not self._open)
            look = partial(follower.progress, 0 if is_over else _TICK_SECONDS)
            [(summary, events)] = follower.patiently(look)
            yield from self._news(events)
            run = SummaryView(summary)
            # A call that was cancelled hands in its last words after the run has ended.
            if is_over or (run.ended and not self._open):
                follower.stop = Stop.ENDED
                return
            if follower.is_served():
                served_at = self.clock()
            elif self.clock() - served_at >= _GRACE_SECONDS:
                follower.stop = Stop.ENDED if run.ended else Stop.UNSERVED
                return
            if (line := waiting_line(run)) != waiting:
                waiting, waits_since, told = line, self.clock(), ""
            if waiting != told and (run.needs_person or self.clock() - waits_since >= _GRACE_SECONDS):
                follower.say(told := waiting)

    def _news(self, events: list[Event]) -> Iterator[Event | Transcript]:
        """What a call did comes after the event of its start, and before that of its end."""
        for record in [self.only] if self.only else self._new_calls():
            if record.attempt_id not in self._seen:
                self._seen.add(record.attempt_id)
                self._open[record.attempt_id] = _OpenCall(record)
        if self.only:
            events = [event for event in events if event.attempt_id == self.only.attempt_id]
        ends = {event.attempt_id: event.at for event in events if event.type == "attempt_finished"}

        def moment(news: _OpenCall | Event) -> datetime:
            if isinstance(news, Event):
                return news.at
            return ends.get(news.record.attempt_id) or news.record.finished_at or _NEVER

        due: list[_OpenCall | Event] = [*self._open.values(), *events]
        for news in sorted(due, key=moment):
            yield from [news] if isinstance(news, Event) else self._windows(news)

    def _new_calls(self) -> Iterator[AttemptRecord]:
        """A call that turns out not to be made leaves the list, so this begins at one that is known."""
        start = max(self._listed - 1, 0)
        while True:
            read = partial(self.calls.attempts, self.follower.run_id, str(start), MAX_PAGE)
            page = self.follower.patiently(read)
            if start and not (page.items and page.items[0].attempt_id in self._seen):
                start -= 1
                continue
            yield from page.items
            self._listed = start + len(page.items)
            if not page.next_cursor:
                return
            start = self._listed - 1

    def _windows(self, call: _OpenCall) -> Iterator[Transcript]:
        run_id, attempt_id = call.record.run_id or self.follower.run_id, call.record.attempt_id
        read = partial(self.calls.transcript, run_id, attempt_id)
        total = None
        # Only as far as it had come at first, so that a loud call cannot keep the others from being read.
        while total is None or call.position < total:
            window = self.follower.patiently(partial(read, after=call.position))
            if total is None or window.running is None:
                total = window.total
            call.position = window.end
            if window.entries or is_last(window):
                yield window
        if is_last(window):
            del self._open[attempt_id]
