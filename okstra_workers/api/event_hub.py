"""One blocking read of the ledger on behalf of everyone who waits for events."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from okstra_workers.model.errors import OkstraError
from okstra_workers.model.receipt import Event

ReadMany = Callable[[Mapping[str, str | None], float], Mapping[str, list[Event]]]

# One who starts to wait in mid-read joins the next read, so this bounds their delay.
_READ_SECONDS = 0.1
# Lets those who were just served come back, and gathers a busy fleet's events into fewer reads.
_PAUSE_SECONDS = 0.02
_RETRY_SECONDS = 0.5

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
