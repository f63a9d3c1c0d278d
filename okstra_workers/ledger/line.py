"""Connections kept for scripts, which are most of what a worker sends."""

from typing import Any

import redis


class Line:
    """The client's pool probes a connection each time it lends one, and that costs more than a script.

    These are borrowed once. A stale one shows when it is used, and every script is safe to send again.
    """

    def __init__(self, client: redis.Redis) -> None:
        self._pool: Any = client.connection_pool
        self._idle: list[Any] = []

    def execute_command(self, *command: Any) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._pool.get_connection()
        try:
            try:
                return _exchange(connection, command)
            except redis.ConnectionError:
                return _exchange(connection, command)
        finally:
            self._idle.append(connection)


def _exchange(connection: Any, command: tuple[Any, ...]) -> Any:
    try:
        connection.send_command(*command)
        return connection.read_response()
    except redis.ResponseError:
        raise
    except BaseException:
        connection.disconnect()  # or its reply would be taken for the next command's
        raise
