"""How long a client may keep the server waiting, and whose connections go when there are too many.

uvicorn times only the pause between two requests, and its one limit refuses everybody alike.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import cast

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from okstra_workers.api import problems

PATIENCE_SECONDS = 20.0
SLOWEST_BYTES_A_SECOND = 1024
MOST_BUFFERED_BYTES = 128 * 2**20
TICK_SECONDS = 0.5


class Connection(H11Protocol):
    """Time spent waiting for the client uses up the server's patience, and bytes that move restore it."""

    most = 0
    """How many the server may hold."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._unsent = 0
        self._begin_anew()
        if len(self.connections) > self.most:
            _make_room(_connections(self.server_state), self)

    def data_received(self, data: bytes) -> None:
        # A head earns nothing, and nor does the rest of a body that has been refused.
        if self.conn.their_state is h11.SEND_BODY and not self.cycle.response_started:
            self._credit(len(data))
        super().data_received(data)

    def resume_writing(self) -> None:
        self._patience = PATIENCE_SECONDS
        super().resume_writing()

    def on_response_complete(self) -> None:
        self._begin_anew()
        super().on_response_complete()

    @property
    def token(self) -> str | None:
        """The name of the one whose request is being served. Routes put it in `request.state`."""
        is_serving = self.cycle and not self.cycle.response_complete
        return self.scope["state"].get("token") if is_serving else None

    @property
    def buffered(self) -> int:
        unread = len(self.conn.trailing_data[0]) + (len(self.cycle.body) if self.cycle else 0)
        return unread + self._unsent

    def tick(self) -> None:
        unsent = self.transport.get_write_buffer_size()
        self._credit(max(0, self._unsent - unsent))
        self._unsent = unsent
        if unsent or self._awaits_input():
            self._patience -= TICK_SECONDS
        if self._patience < 0:
            if self.conn.our_state is h11.SEND_RESPONSE and not (unsent or self.transport.is_closing()):
                self.transport.write(_timeout_reply())
            self.drop()

    def drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait for the client to read.

    def _awaits_input(self) -> bool:
        if self.conn.their_state is h11.IDLE:
            return self.timeout_keep_alive_task is None
        if self.conn.their_state is not h11.SEND_BODY:
            return False
        return not (self.flow.read_paused or self.cycle.waiting_for_100_continue)

    def _begin_anew(self) -> None:
        self._patience, self.since = PATIENCE_SECONDS, time.monotonic()

    def _credit(self, moved: int) -> None:
        self._patience = min(PATIENCE_SECONDS, self._patience + moved / SLOWEST_BYTES_A_SECOND)


async def watch(state: ServerState) -> None:
    """It counts its own ticks, so time for which the server itself stood still is held against nobody."""
    while True:
        holding = [connection for connection in _connections(state) if connection.buffered]
        await asyncio.sleep(TICK_SECONDS)
        for connection in _connections(state):
            connection.tick()
        _free_memory(connection for connection in holding if connection in state.connections)


def _connections(state: ServerState) -> list[Connection]:
    return cast("list[Connection]", list(state.connections))


def _make_room(connections: list[Connection], newcomer: Connection) -> None:
    """Closes the oldest of whoever has most. Addresses are of no use here: behind a proxy, all have one."""
    by_token = defaultdict[str | None, list[Connection]](list)
    for connection in connections:
        if connection is not newcomer:
            by_token[connection.token].append(connection)
    largest = max(by_token.values(), key=len)
    largest.sort(key=lambda connection: connection.since)
    for connection in largest[: 1 + len(largest) // 32]:  # Several, so that a flood costs few searches.
        connection.drop()


def _free_memory(slow: Iterable[Connection]) -> None:
    """Closes those that hold most. One reply of any size can be read alone."""
    total = 0
    for size, connection in sorted(((each.buffered, each) for each in slow), key=lambda pair: pair[0]):
        if total > MOST_BUFFERED_BYTES:
            connection.drop()
        total += size


def _timeout_reply() -> bytes:
    detail = (
        f"The body stopped for {PATIENCE_SECONDS:g} s, or came at under {SLOWEST_BYTES_A_SECOND:,} bytes "
        "a second. Send it again."
    )
    reply = problems.problem(408, "request_timeout", detail, headers={"Connection": "close"})
    head = [b"HTTP/1.1 408 Request Timeout", *map(b": ".join, reply.raw_headers)]
    return b"\r\n".join([*head, b"", bytes(reply.body)])
