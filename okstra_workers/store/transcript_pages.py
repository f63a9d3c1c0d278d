"""A transcript as it is stored: entries that never change, in compressed pages, with an index.

So any window costs a page or two, and a position means the same while the call runs and afterwards.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self

import zstandard
from pydantic import ConfigDict, Field, model_validator

from okstra_workers.model.base import Document, digest_of, empty_list
from okstra_workers.model.transcript import TranscriptEntry

PAGE_BYTES = 64 * 1024
ENTRY_BYTES = 64
"""What an entry counts for besides its texts."""
CHANGED_BYTES = 6 * 1024
_ENTRY_CHARACTERS = 4096
_FIELDS = ("subject", "body", "ending")


class Index(Document):
    pages: list[str] = empty_list()
    """Digests."""
    ends: list[int] = empty_list()
    """The position after each page."""
    total: int = 0
    """The entries after the last page are stored one by one, until they fill one or the call ends."""
    changed: list[str] = empty_list()
    changed_count: int = Field(default=0, ge=0)

    @property
    def paged(self) -> int:
        return self.ends[-1] if self.ends else 0

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        """An archive may hold anything."""
        sizes = (end - start for start, end in pairwise([0, *self.ends, self.total]))
        fits = all(0 <= size <= PAGE_BYTES // ENTRY_BYTES for size in sizes)
        if not fits or len(self.pages) != len(self.ends) or sum(map(weight, self.changed)) > CHANGED_BYTES:
            raise ValueError("a transcript's index does not add up")
        return self


class Written(Document):
    """A transcript on its way to the ledger."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    index: Index
    pages: list[bytes] = []
    """The last of the index's: those that the ledger lacks."""
    entries: list[str] = []
    """Likewise of the entries after them."""


class Pages:
    """Takes entries, and keeps them in little memory."""

    def __init__(self) -> None:
        self.total = self.size = self.packed_size = 0
        self._pages: list[bytes] = []
        self._digests: list[str] = []
        self._ends: list[int] = []
        self._open: list[str] = []
        self._open_size = 0

    def add(self, entry: TranscriptEntry) -> None:
        for part in split(entry):
            line = part.model_dump_json(exclude_defaults=True)
            size = len(line.encode()) + ENTRY_BYTES
            self._open.append(line)
            self.total, self.size, self._open_size = self.total + 1, self.size + size, self._open_size + size
            if self._open_size >= PAGE_BYTES:
                self.turn()

    def turn(self) -> None:
        if self._open:
            # Copied, since the library's result keeps as much room as its input.
            page = bytes(memoryview(zstandard.compress("\n".join(self._open).encode(), 3)))
            self._pages.append(page)
            self._digests.append(digest_of(page))
            self._ends.append(self.total)
            self.packed_size += len(page)
            self._open, self._open_size = [], 0

    def since(self, stored: Index, changed: Sequence[str]) -> Written:
        """What a ledger lacks that has `stored`."""
        shown, room = [], CHANGED_BYTES
        for path in changed:
            if (room := room - weight(path)) < 0:
                break
            shown.append(path)
        index = Index(
            pages=self._digests, ends=self._ends, total=self.total, changed=shown, changed_count=len(changed)
        )
        entries = self._open[max(0, stored.total - index.paged) :]
        return Written(index=index, pages=self._pages[len(stored.pages) :], entries=entries)


def weight(text: str) -> int:
    return len(text.encode()) + ENTRY_BYTES // 4


def split(entry: TranscriptEntry) -> Iterator[TranscriptEntry]:
    """Into parts of which several fit a window, at the ends of lines where it has any."""
    if len(entry.subject) + len(entry.body) + len(entry.ending) <= _ENTRY_CHARACTERS:
        yield entry
        return
    continues = entry.continues
    for name in _FIELDS:
        text, start = getattr(entry, name), 0
        while start < len(text):
            end = start + _ENTRY_CHARACTERS
            if end < len(text):
                end = text.rfind("\n", end - _ENTRY_CHARACTERS // 2, end) + 1 or end
            yield TranscriptEntry(
                verb=entry.verb, continues=continues, started=entry.started, **{name: text[start:end]}
            )
            continues, start = True, end


def entries_in(page: bytes) -> list[bytes]:
    """Each as `parsed` takes it. Raises ValueError."""
    try:
        reader = zstandard.ZstdDecompressor(max_window_size=8 * 1024 * 1024).stream_reader(page)
        return reader.read(2 * PAGE_BYTES).split(b"\n")
    except zstandard.ZstdError as error:
        raise ValueError from error


def parsed(stored: bytes) -> TranscriptEntry:
    """Raises ValueError."""
    entry = TranscriptEntry.model_validate_json(stored)
    if len(entry.subject) + len(entry.body) + len(entry.ending) > _ENTRY_CHARACTERS:
        raise ValueError
    return entry
