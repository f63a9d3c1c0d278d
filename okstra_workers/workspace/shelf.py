"""Folders that are costly to make, kept by key. Any number of threads and processes may share a shelf."""

import fcntl
import os
import threading
import uuid
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from okstra_workers.model.base import digest_of
from okstra_workers.process.locks import holding
from okstra_workers.workspace.cache import Cache


def key_of(*parts: object) -> str:
    return digest_of(ascii(parts))[-32:]


class Shelf:
    """An entry is complete when it gets its name, and never changes under it. A key may have several."""

    def __init__(self, cache: Cache, name: str, most: int) -> None:
        self._cache, self._most = cache, most
        self._entries, self._turns = cache.root / name, cache.root / f"{name}-turns"
        self.scratch = cache.scratch

    def entries(self, key: str, stop: threading.Event) -> Generator[Path, None, None]:
        """Each stays until the next is asked for, or the iterator is closed."""
        for entry in self._entries.glob(f"{key}-*"):
            with ExitStack() as held:
                try:
                    held.enter_context(holding(entry, fcntl.LOCK_SH, stop))
                    os.utime(entry)
                except FileNotFoundError:
                    continue  # Evicted meanwhile.
                yield entry

    @contextmanager
    def turn(self, key: str, stop: threading.Event) -> Iterator[None]:
        """For one maker at a time."""
        folder = self._turns / key[:2]
        if not folder.is_dir():
            self._cache.make_folders()
            folder.mkdir(parents=True, exist_ok=True)
        with holding(folder, fcntl.LOCK_EX, stop):
            yield

    def keep(self, key: str, folder: Path, size: int = 0) -> None:
        """Takes a folder from within `scratch`. The larger its `size` is, the fewer others stay."""
        self._entries.mkdir(exist_ok=True)
        os.utime(folder)
        folder.rename(self._entries / f"{key}-{uuid.uuid4().hex}")
        most = min(self._most, max(1, int(self._cache.room() // size))) if size else self._most
        with suppress(FileNotFoundError):
            for entry in sorted(self._entries.iterdir(), key=lambda entry: -entry.stat().st_mtime_ns)[most:]:
                self._cache.evict(entry)

    def take(self, key: str, target: Path, worth: Callable[[Path], float] = lambda _: 1) -> bool:
        """Moves the entry of most worth, if it has any, to within `scratch`, for the caller alone."""
        for value, entry in sorted(
            ((worth(each), each) for each in self._entries.glob(f"{key}-*")), reverse=True
        ):
            with suppress(FileNotFoundError):  # Another was sooner.
                if value:
                    entry.rename(target)
                    return True
        return False
