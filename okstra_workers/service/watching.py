"""Staying with a run, one step at a time, so that blocking and async callers share the rules."""

import math
import time
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import InvalidInput, OverLimit, Unreachable
from okstra_workers.model.receipt import Event, Receipt
from okstra_workers.service.protocol import Operations

OUTAGE_SECONDS = 120
BLOCK_SECONDS = 20
_RECONNECT_SECONDS = 0.25

Found = TypeVar("Found")


class Watch(ABC, Generic[Found]):
    """Until `done`: sleep for `pause`, then `step`."""

    def __init__(self, operations: Operations, run_id: str, timeout: float | None = None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise InvalidInput("The timeout is not a number. Give it in seconds, or None.")
        self._operations = operations
        self._run_id = run_id
        self._timeout = math.inf if timeout is None else timeout
        self._deadline = time.monotonic() + self._timeout
        self._lost_at: float | None = None
        self.done = False
        self.pause = 0.0

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def step(self, block: float) -> list[Found]:
        """Blocks for about `block` seconds at most."""
        try:
            found = self._look(min(block, self.seconds_left))
        except Unreachable:
            self._lost_at = self._lost_at or time.monotonic()
            if not self.seconds_left or time.monotonic() - self._lost_at >= OUTAGE_SECONDS:
                raise
            self.pause = _RECONNECT_SECONDS
            return []
        except OverLimit as error:
            if not self.seconds_left:
                raise TimeoutError(f"Run {self._run_id} could not be read in time. {error}") from error
            self.pause = min(max(error.retry_after, _RECONNECT_SECONDS), self.seconds_left)
            return []
        self._lost_at, self.pause = None, 0
        return found

    @abstractmethod
    def _look(self, block: float) -> list[Found]: ...


class EndWatch(Watch[Receipt]):
    """Finds the receipt, once the run has ended."""

    _mark: str | None = None

    def _look(self, block: float) -> list[Receipt]:
        status = self._operations.summary(self._run_id).status
        # A run may be resumed between the two reads.
        if status in ENDED_STATUSES:
            receipt = self._operations.receipt(self._run_id)
            self.done = receipt.status in ENDED_STATUSES
            return [receipt] if self.done else []
        if not self.seconds_left:
            raise TimeoutError(f"Run {self._run_id} is still {status} after {self._timeout:g} s.")
        if block:
            self._mark = self._operations.await_change(self._run_id, self._mark, block)
        return []


class EventWatch(Watch[Event]):
    """Finds each event once. An `ended` event alone proves nothing, since the run may have been resumed."""

    def __init__(self, operations: Operations, run_id: str, after: str | None) -> None:
        super().__init__(operations, run_id)
        self._after = after
        self._may_have_ended = True

    def _look(self, block: float) -> list[Event]:
        page = self._operations.events(self._run_id, self._after, 0 if self._may_have_ended else block)
        if not page:
            self._may_have_ended = self._operations.summary(self._run_id).status in ENDED_STATUSES
            if self._may_have_ended:
                page = self._operations.events(self._run_id, self._after)
                self.done = not page
        if page:
            self._after = page[-1].event_id
            self._may_have_ended |= any(event.type == "ended" for event in page)
        return page
