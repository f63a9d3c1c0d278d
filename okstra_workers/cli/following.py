"""Following a run until it ends, or until there is a reason to stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto

from okstra_workers.cli.asking import has_person, settle
from okstra_workers.cli.views import opening
from okstra_workers.cli.views.progress import Progress, progress_view
from okstra_workers.client import Run
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import OverLimit, Unreachable
from okstra_workers.model.receipt import Event, Receipt, Summary

TICK_SECONDS = 0.5
CATCH_UP_SECONDS = 0.2
OUTAGE_SECONDS = 120
LONG_PAUSE = timedelta(minutes=15)


class Stop(Enum):
    ENDED = auto()
    TIMED_OUT = auto()
    PAUSED = auto()
    ASKING = auto()
    LEFT_WAITING = auto()
    UNSERVED = auto()
    INTERRUPTED = auto()


@dataclass
class Follower:
    run: Run
    shared: str | None = None
    """What the models get, while that is still to be announced."""
    asks: bool = False
    """Whether a person at the terminal is asked what the run waits for."""
    outage_seconds: float = OUTAGE_SECONDS
    _cursor: str | None = None
    _lost_at: float | None = None

    def skip_history(self) -> None:
        while self._next_events(0):
            pass

    def announce(self, summary: Summary, say: Callable[[str], None]) -> None:
        if self.shared and summary.roles:
            say("\n".join(opening.announce(summary.roles, self.shared)))
            self.shared = None

    def follow(self, timeout: float | None = None, is_served: Callable[[], bool] = lambda: True) -> Stop:
        while (stop := self._until_stop(timeout, is_served)) is Stop.ASKING and self.asks and has_person():
            if not settle(self.run):
                return Stop.LEFT_WAITING
        return stop

    def _until_stop(self, timeout: float | None, is_served: Callable[[], bool]) -> Stop:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        wait = 0.0
        with progress_view() as view:
            while True:
                try:
                    stop = self._tick(view, wait, is_served)
                except (Unreachable, OverLimit) as error:
                    if time.monotonic() >= deadline:
                        raise
                    self._ride_out(error, view)
                    continue
                if stop:
                    return stop
                wait = min(TICK_SECONDS, deadline - time.monotonic())
                if wait <= 0:
                    return Stop.TIMED_OUT

    def _tick(self, view: Progress, wait: float, is_served: Callable[[], bool]) -> Stop | None:
        start = self._cursor
        try:
            events = self._gather(wait)
            # Asked before the summary: a server that leaves because the run ended has not deserted it.
            served = is_served()
            summary = self.run.summary()
            ended = summary.status in ENDED_STATUSES
            while (ended or needs_person(summary)) and (page := self._next_events(0)):
                events += page
        except (Unreachable, OverLimit):
            self._cursor = start
            raise
        if self._lost_at is not None:
            self._lost_at = None
            view.say("The fleet answers again.")
        self.announce(summary, view.say)
        view.update(summary, events)
        if ended:
            return Stop.ENDED
        if needs_person(summary):
            return Stop.ASKING
        if not served:
            return Stop.UNSERVED
        return Stop.PAUSED if _is_paused_for_long(summary) else None

    def _gather(self, wait: float) -> list[Event]:
        """Events in batches, so that a busy run costs a few summaries a second and not one an event."""
        until = time.monotonic() + CATCH_UP_SECONDS
        events = page = self._next_events(wait)
        while page and page[-1].type != "ended" and (left := until - time.monotonic()) > 0.01:
            page = self._next_events(left if wait else 0)
            events = events + page
        return events

    def _next_events(self, wait: float) -> list[Event]:
        events = self.run.read_events(after=self._cursor, wait=wait)
        if events:
            self._cursor = events[-1].event_id
        return events

    def _ride_out(self, error: Unreachable | OverLimit, view: Progress) -> None:
        if self._lost_at is None and self.outage_seconds:
            self._lost_at = time.monotonic()
            view.say(f"{error}\nThe run goes on. Trying again for up to {self.outage_seconds:.0f} seconds.")
        if self._lost_at is None or time.monotonic() - self._lost_at > self.outage_seconds:
            raise error
        time.sleep(TICK_SECONDS)


def needs_person(state: Summary | Receipt) -> bool:
    return state.status == "waiting" and state.waiting_reason in ("answers", "approval")


def _is_paused_for_long(summary: Summary) -> bool:
    until = summary.waiting_until
    return until is not None and not summary.running and until - datetime.now(UTC) > LONG_PAUSE
