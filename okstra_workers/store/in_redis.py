"""The store of a fleet that configures none: keys beside the ledger's."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

# A result that is paid for must fit in a full Redis. The ledger refuses an upload before that.
_SET = "#!lua flags=allow-oom\nreturn redis.call('SET', KEYS[1], ARGV[1])"


class RedisStore:
    def __init__(self, redis: Callable[[], AbstractContextManager[Any]], prefix: str) -> None:
        self._redis, self._prefix = redis, prefix

    def prepare(self) -> None:
        pass

    def put(self, name: str, data: bytes) -> None:
        with self._redis() as connection:
            connection.eval(_SET, 1, self._prefix + name, data)

    def get(self, name: str) -> bytes | None:
        with self._redis() as connection:
            data: bytes | None = connection.get(self._prefix + name)
        return data

    def delete(self, name: str) -> None:
        with self._redis() as connection:
            connection.delete(self._prefix + name)

    def names(self) -> Iterator[str]:
        with self._redis() as connection:
            for key in connection.scan_iter(f"{self._prefix}*", 5000):
                yield key.decode().removeprefix(self._prefix)
