"""Streams of a run's events. One blocking read of the ledger serves everyone who waits for them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass

from fastapi.concurrency import run_in_threadpool

from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import NotFound, OkstraError, Unreachable
from okstra_workers.model.receipt import Event
from okstra_workers.service.protocol import Operations

ReadMany = Callable[[Mapping[str, str | None], float], Mapping[str, list[Event]]]

# One who starts to wait in mid-read joins the next read, so this bounds their delay.
_READ_SECONDS = 0.1
# Lets those who were just served come back, and gathers a busy fleet's events into fewer reads.
_PAUSE_SECONDS = 0.02
_RETRY_SECONDS = 0.5
_KEEP_ALIVE_SECONDS = 15

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Waiter:
    run_id: str
    after: str
    page: asyncio.Future[list[Event]]


class EventHub:
    """It queues nothing: a stream asks for a page when it has sent the last, so a slow one holds one page."""

    def __init__(self, read_many: ReadMany) -> None:
        self.closed = False
        self._read_many = read_many
        self._waiters: set[_Waiter] = set()
        self._reader: asyncio.Task[None] | None = None

    async def next_page(self, run_id: str, after: str | None, wait: float) -> list[Event]:
        """The events after that id; none if `wait` passes or the hub closes. It checks no tenant."""
        if self.closed:
            return []
        waiter = _Waiter(run_id, after or "0", asyncio.get_running_loop().create_future())
        self._waiters.add(waiter)
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read_while_awaited())
        try:
            return await asyncio.wait_for(waiter.page, wait)
        except TimeoutError:
            return []
        finally:
            self._waiters.discard(waiter)

    def close(self) -> None:
        self.closed = True
        for waiter in self._waiters:
            if not waiter.page.done():
                waiter.page.set_result([])

    async def _read_while_awaited(self) -> None:
        while self._waiters:
            try:
                await self._read_for(list(self._waiters))
            except Exception as error:
                if not isinstance(error, OkstraError):
                    _log.exception("Reading events failed.")
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _read_for(self, waiters: list[_Waiter]) -> None:
        """Only these are served: one who comes later may be further behind, and would get a gap."""
        latest_first = sorted(waiters, key=lambda waiter: _position(waiter.after), reverse=True)
        earliest = {waiter.run_id: waiter.after for waiter in latest_first}
        pages = await asyncio.to_thread(self._read_many, earliest, _READ_SECONDS)
        for waiter in waiters:
            if (page := pages.get(waiter.run_id)) and not waiter.page.done():
                after = _position(waiter.after)
                if unseen := [event for event in page if _position(event.event_id) > after]:
                    waiter.page.set_result(unseen)


def _position(event_id: str) -> tuple[int, int]:
    time, _, sequence = event_id.partition("-")
    return int(time), int(sequence or 0)


def read_page(operations: Operations, run_id: str, after: str | None) -> list[Event] | None:
    """The next page, or None after the last. The status is read first, so that no event falls between."""
    ended = operations.summary(run_id).status in ENDED_STATUSES
    page = operations.events(run_id, after)
    return None if ended and not page else page


async def stream(
    hub: EventHub, operations: Operations, run_id: str, after: str | None, page: list[Event] | None
) -> AsyncIterator[str]:
    # An `ended` event is only a reason to look: others may follow it, and the run may have been resumed.
    may_be_over = False
    while page is not None and not hub.closed:
        yield "".join(map(_message, page)) or ": keep-alive\n\n"
        after = page[-1].event_id if page else after
        may_be_over = may_be_over or any(event.type == "ended" for event in page)
        page = [] if may_be_over else await hub.next_page(run_id, after, _KEEP_ALIVE_SECONDS)
        if page or hub.closed:
            continue
        try:
            page = await run_in_threadpool(read_page, operations, run_id, after)
            may_be_over = bool(page)
        except Unreachable:
            may_be_over = False
        except NotFound:
            return


def _message(event: Event) -> str:
    return f"id: {event.event_id}\ndata: {event.model_dump_json()}\n\n"
