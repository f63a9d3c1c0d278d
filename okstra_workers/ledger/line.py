"""Connections kept for scripts, which are most of what a worker sends."""

from contextlib import suppress
from typing import Any

import hiredis
import redis


class Line:
    """The client's pool probes a connection each time it lends one, and that costs more than a script.

    These are borrowed once. A stale one shows when it is used, and every script is safe to send again.
    """

    def __init__(self, client: redis.Redis) -> None:
        self._pool: Any = client.connection_pool
        self._idle: list[Any] = []

    def execute_command(self, *command: Any) -> Any:
        with suppress(redis.ConnectionError):
            return self._exchange(self._borrow(), command)
        return self._exchange(self._pool.get_connection(), command)

    def _borrow(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return self._pool.get_connection()

    def _exchange(self, connection: Any, command: tuple[Any, ...]) -> Any:
        try:
            connection.send_packed_command([hiredis.pack_command(command)])
            answer = connection.read_response()
        except BaseException as error:
            if not isinstance(error, redis.ResponseError):
                connection.disconnect()  # or its reply would be taken for the next command's
            # Only the pool may connect it again: behind Sentinel, the server may have moved.
            self._pool.release(connection)
            raise
        self._idle.append(connection)
        return answer
