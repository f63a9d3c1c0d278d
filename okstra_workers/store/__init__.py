"""Bytes by name: in a folder, in S3 or in Redis. The ledger says what the names stand for."""

from collections.abc import Iterator
from typing import Protocol


class Store(Protocol):
    """Threads may share one. Where it is slow, full or away, a method raises StoreUnavailable."""

    def prepare(self) -> None:
        """Makes what a first `put` needs."""

    def put(self, name: str, data: bytes) -> None:
        """Once this returns, the object is whole and lasts."""

    def get(self, name: str) -> bytes | None: ...

    def delete(self, name: str) -> None:
        """It need not exist."""

    def names(self) -> Iterator[str]: ...
