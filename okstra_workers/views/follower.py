"""Following a run. The clients, the command line and MCP all do it here.

A follower takes one look at a time, so that blocking and async callers share it. Each kind of look reads only
what its caller needs: `end`, `events`, `status`, `progress` or `delivery`.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from typing import Protocol, TypeVar

from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import InvalidInput, OverLimit, Unreachable
from okstra_workers.model.receipt import Event, Receipt, Summary
from okstra_workers.views.delivery import DeliveryView
from okstra_workers.views.run import SummaryView

OUTAGE_SECONDS = 120
BLOCK_SECONDS = 20
_PAUSE_SECONDS = 0.25
_GATHER_SECONDS = 0.2
_LONGEST_DELIVERY_PAUSE_SECONDS = 5
_LONG_PAUSE = timedelta(minutes=15)

Found = TypeVar("Found")
Look = Callable[[float], list[Found]]
"""Given how long it may block, it returns what is new."""


class Source(Protocol):
    """The part of the operations that a follower reads."""

    def summary(self, run_id: str) -> Summary: ...
    def receipt(self, run_id: str) -> Receipt: ...
    def events(self, run_id: str, after: str | None = None, wait: float = 0) -> list[Event]: ...
    def await_change(self, run_id: str, mark: str | None, wait: float) -> str | None: ...


class Stop(Enum):
    """Why there is no more to follow."""

    ENDED = auto()
    NEEDS_PERSON = auto()
    UNSERVED = auto()
    PAUSED = auto()
    TIMED_OUT = auto()


@dataclass
class Follower:
    source: Source
    run_id: str
    timeout: float | None = None
    after: str | None = None
    """The id of the last event that was seen."""
    outage_seconds: float = OUTAGE_SECONDS
    """How long a fleet that does not answer is waited for."""
    over_limit_seconds: float = math.inf
    """The same for a token that is over its rate."""
    is_served: Callable[[], bool] = lambda: True
    carries: Callable[[], bool] = lambda: False
    """Is called on finding a delivery that is not the fleet's. Whether this process now carries it."""
    say: Callable[[str], None] = lambda _: None
    """Is told when an outage begins and ends."""
    stop: Stop | None = None
    pause: float = 0
    """How long to sleep before the next step."""

    def __post_init__(self) -> None:
        if self.timeout is not None and math.isnan(self.timeout):
            raise InvalidInput("The timeout is not a number. Give it in seconds, or None.")
        self._deadline = time.monotonic() + (math.inf if self.timeout is None else self.timeout)
        self._lost_at: float | None = None
        self._mark: str | None = None
        self._may_have_ended = True
        self._has_reported = False
        self._gathered: list[Event] = []
        self._delivery_pause = 0.05

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def follow(self, look: Look[Found], block: float = BLOCK_SECONDS) -> Iterator[Found]:
        while not self.stop:
            time.sleep(self.pause)
            yield from self.step(look, block)

    def step(self, look: Look[Found], block: float) -> list[Found]:
        self.pause = 0
        try:
            found = look(min(block, self.seconds_left))
        except Unreachable as error:
            self._try_later(error, self.outage_seconds, _PAUSE_SECONDS)
            return []
        except OverLimit as error:
            self._try_later(error, self.over_limit_seconds, max(error.retry_after, _PAUSE_SECONDS))
            return []
        if self._lost_at is not None:
            self._lost_at = None
            self.say("The fleet answers again.")
        return found

    def patiently(self, read: Callable[[], Found]) -> Found:
        """One read, which outlasts an outage as a look does."""
        while not (found := self.step(lambda _: [read()], 0)):
            time.sleep(self.pause)
        return found[0]

    def _try_later(self, error: Exception, most_seconds: float, pause: float) -> None:
        lost_at = self._lost_at or time.monotonic()
        if not self.seconds_left or time.monotonic() - lost_at >= most_seconds:
            raise error
        if self._lost_at is None:
            self.say(f"{error}\nThe run goes on. Trying again for up to {most_seconds:.0f} seconds.")
        self._lost_at, self.pause = lost_at, min(pause, self.seconds_left)

    def end(self, block: float) -> list[Receipt]:
        """The receipt, once the run has ended and its delivery is no longer pending. Raises TimeoutError."""
        try:
            return self._end(block)
        except OverLimit as error:
            if self.seconds_left:
                raise
            raise TimeoutError(f"Run {self.run_id} could not be read in time. {error}") from error

    def _end(self, block: float) -> list[Receipt]:
        summary = self._read()
        status = summary.status
        if self._awaits_delivery(summary):
            if not self.seconds_left:
                raise TimeoutError(f"Run {self.run_id} is still being delivered after {self.timeout:g} s.")
            return []
        if status in ENDED_STATUSES:
            receipt = self.source.receipt(self.run_id)
            # A run may be resumed between the two reads.
            self.stop = Stop.ENDED if receipt.status in ENDED_STATUSES else None
            return [receipt] if self.stop else []
        if not self.seconds_left:
            raise TimeoutError(f"Run {self.run_id} is still {status} after {self.timeout:g} s.")
        if block:
            self._mark = self.source.await_change(self.run_id, self._mark, block)
        return []

    def events(self, block: float) -> list[Event]:
        """Each event once. An `ended` event alone proves nothing, since the run may have been resumed."""
        page = self._next_page(0 if self._may_have_ended else block)
        if not page:
            summary = self._read()
            self._may_have_ended = summary.status in ENDED_STATUSES
            is_over = self._may_have_ended and not self._awaits_delivery(summary)
            if is_over and not (page := self._next_page(0)):
                self.stop = Stop.ENDED
        self._may_have_ended |= any(event.type == "ended" for event in page)
        return page

    def status(self, _block: float) -> list[Summary]:
        """The summary, until the run has ended and is delivered, or cannot go on by itself."""
        summary, self.stop = self._summary()
        if self._awaits_delivery(summary):
            self.stop = None if self.seconds_left else Stop.TIMED_OUT
        self.pause = min(_PAUSE_SECONDS, self.seconds_left)
        return [summary]

    def progress(self, block: float) -> list[tuple[Summary, list[Event]]]:
        """The summary, with the events since the last look, until the run ends or is held up for long."""
        block = block if self._has_reported else 0
        # Events come in batches, so that a busy run costs a few summaries a second and not one an event.
        until = time.monotonic() + _GATHER_SECONDS
        page = self._gather(block)
        while page and page[-1].type != "ended" and (left := until - time.monotonic()) > 0.01:
            page = self._gather(left if block else 0)
        summary, stop = self._summary()
        while stop in (Stop.ENDED, Stop.NEEDS_PERSON) and self._gather(0):
            pass
        self.stop = Stop.PAUSED if stop in (None, Stop.TIMED_OUT) and _is_paused_for_long(summary) else stop
        events, self._gathered, self._has_reported = self._gathered, [], True
        return [(summary, events)]

    def delivery(self, goes_on: Callable[[DeliveryView], bool]) -> Look[tuple[Summary, list[Event]]]:
        """Like `progress`, for as long as that holds of the run's delivery."""

        def look(block: float) -> list[tuple[Summary, list[Event]]]:
            self._gather(block if self._has_reported else 0)
            served = self.is_served()
            run = SummaryView(summary := self._read())
            is_uncarried = run.delivery.needs_a_command and not self.carries()
            reasons = {
                Stop.ENDED: not goes_on(run.delivery),
                Stop.NEEDS_PERSON: run.needs_person,
                Stop.UNSERVED: is_uncarried or not (served or run.ended),
                Stop.TIMED_OUT: not self.seconds_left,
            }
            while self._gather(0):
                pass
            self.stop = next((stop for stop, holds in reasons.items() if holds), None)
            events, self._gathered, self._has_reported = self._gathered, [], True
            return [(summary, events)]

        return look

    def so_far(self) -> list[Event]:
        """The events that there are now. The next look begins after them."""
        events = []
        while page := self._next_page(0):
            events += page
        return events

    def _read(self) -> Summary:
        summary = self.source.summary(self.run_id)
        if DeliveryView(summary).needs_a_command:
            self.carries()  # from the start, since a run may be held until its target is checked
        return summary

    def _awaits_delivery(self, summary: Summary) -> bool:
        """Whether only that is left. Then it sets the pause, which grows while a forge is away."""
        run = SummaryView(summary)
        if not (run.ended and run.delivery.pending and (run.delivery.by_fleet or self.carries())):
            return False
        self._delivery_pause = min(self._delivery_pause * 1.2, _LONGEST_DELIVERY_PAUSE_SECONDS)
        self.pause = min(self._delivery_pause, self.seconds_left)
        return True

    def _summary(self) -> tuple[Summary, Stop | None]:
        # Asked before the summary: a worker that leaves because the run ended has not deserted it.
        served = self.is_served()
        summary = self._read()
        run = SummaryView(summary)
        reasons = {
            Stop.ENDED: run.ended,
            Stop.NEEDS_PERSON: run.needs_person,
            Stop.UNSERVED: not served,
            Stop.TIMED_OUT: not self.seconds_left,
        }
        return summary, next((stop for stop, holds in reasons.items() if holds), None)

    def _gather(self, block: float) -> list[Event]:
        """They are kept until a look succeeds, so an outage in the middle of one loses none."""
        page = self._next_page(block)
        self._gathered += page
        return page

    def _next_page(self, block: float) -> list[Event]:
        page = self.source.events(self.run_id, self.after, block)
        self.after = page[-1].event_id if page else self.after
        return page


def _is_paused_for_long(summary: Summary) -> bool:
    until = summary.waiting_until
    return until is not None and not summary.running and until - datetime.now(UTC) > _LONG_PAUSE
