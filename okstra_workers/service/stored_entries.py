"""A transcript's entries by position, and as many of them as make a window."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Protocol

from okstra_workers.config.masking import masked_stream
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.texts import MissingText
from okstra_workers.ledger.transcripts import IndexedAttempt, indexed_attempt, loose_entries
from okstra_workers.model.transcript import TranscriptEntry
from okstra_workers.store.transcript_pages import ENTRY_BYTES, entries_in, parsed

WINDOW_BYTES = 40 * 1024
_LOST = TranscriptEntry(
    verb="warning",
    subject="A part of the transcript is missing from the store, or damaged. "
    "`okstra-workers audit` finds all that is lost.",
)


class Entries(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> TranscriptEntry: ...


class Moved(Exception):
    """The index that was read is out of date."""


class StoredEntries:
    """It fetches a page when that is first asked for. May raise Moved."""

    def __init__(self, ledger: Ledger, found: IndexedAttempt) -> None:
        assert found.index
        self._ledger, self._found, self._index = ledger, found, found.index
        self._fetched = range(0)
        self._stored: list[bytes | None] = []

    def __len__(self) -> int:
        return self._index.total

    def __getitem__(self, position: int, /) -> TranscriptEntry:
        if position not in self._fetched:
            self._fetch(bisect_right(self._index.ends, position))
        try:
            return parsed(self._stored[position - self._fetched.start] or b"")
        except (IndexError, ValueError):
            return _LOST

    def _fetch(self, page: int) -> None:
        index, found, database = self._index, self._found, self._ledger.database
        self._fetched = range(*[0, *index.ends, index.total][page : page + 2])
        if page < len(index.pages):
            try:
                self._stored = list(entries_in(self._ledger.texts.chunk(index.pages[page])))
            except (MissingText, ValueError):
                self._stored = []
            return
        self._stored = loose_entries(database, found, self._fetched)
        if None in self._stored:
            now = indexed_attempt(database, found.run_id, found.attempt.id)
            if not now or now.index != index:
                raise Moved


def window(entries: Entries, after: int | None, before: int | None) -> tuple[list[TranscriptEntry], int, int]:
    """With its start and its end. Without a position, the last."""
    if after is not None:
        taken = list(_fitting(entries, range(after, len(entries))))
        return _joined(taken), after, after + len(taken)
    end = len(entries) if before is None else min(before, len(entries))
    taken = list(_fitting(entries, range(end - 1, -1, -1)))
    return _joined(taken[::-1]), end - len(taken), end


def _fitting(entries: Entries, positions: range) -> Iterator[TranscriptEntry]:
    room = WINDOW_BYTES
    for position in positions:
        entry = entries[position]
        room -= ENTRY_BYTES + len((entry.verb + entry.subject + entry.body + entry.ending).encode())
        if room < 0:
            return
        yield entry


def _joined(parts: list[TranscriptEntry]) -> list[TranscriptEntry]:
    """Masked again, with what this process knows to be secret."""
    groups: list[list[TranscriptEntry]] = []
    for part in parts:
        last = groups[-1][-1] if groups else None
        if last and part.continues and last is not _LOST:
            groups[-1].append(part)
        elif not (part is last is _LOST):
            groups.append([part])
    return [
        group[0].model_copy(
            update={
                name: (text := "".join(getattr(part, name) for part in group)) and masked_stream(text)
                for name in ("subject", "body", "ending")
            }
            | {"started": group[-1].started}
        )
        for group in groups
    ]
