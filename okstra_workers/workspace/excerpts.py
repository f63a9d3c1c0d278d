"""Finds a few files of a stored archive, without reading the rest."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

from okstra_workers.workspace.archive import MAX_CHUNK_BYTES, Entry, encoded, read_segment
from okstra_workers.workspace.trees import ReadChunk


class Excerpts:
    """Its methods raise BadArchive."""

    def __init__(self, chunks: Sequence[str], read: ReadChunk) -> None:
        self._count = len(chunks)
        self._chunk = lru_cache(8)(lambda number: read(chunks[number]))
        self._is_full = cache(lambda number: len(self._chunk(number)) == MAX_CHUNK_BYTES)
        self._first_path = cache(lambda start: next((encoded(e.path) for e in self.entries(start)), b""))

    def entries(self, start: int = 0) -> Iterator[Entry]:
        """From a chunk that starts a segment to the archive's end."""
        ahead = list(reversed(range(start, self._count)))
        while ahead:
            chunks = (self._chunk(ahead.pop()) for _ in range(len(ahead)))
            yield from (entry for entry, _ in read_segment(chunks, is_first=len(ahead) == self._count))

    def find(self, paths: Iterable[str]) -> Iterator[Entry]:
        by_start: dict[int, set[bytes]] = {}
        for path in map(encoded, paths):
            after = bisect_right(range(self._count), path, key=lambda n: self._first_path(self._start_of(n)))
            by_start.setdefault(self._start_of(max(after - 1, 0)), set()).add(path)
        for start, wanted in sorted(by_start.items()):
            last = max(wanted)
            for entry in self.entries(start):
                if encoded(entry.path) in wanted:
                    yield entry
                if encoded(entry.path) >= last:
                    break

    def _start_of(self, number: int) -> int:
        """Only a full chunk can end within an entry."""
        while number and self._is_full(number - 1):
            number -= 1
        return number
