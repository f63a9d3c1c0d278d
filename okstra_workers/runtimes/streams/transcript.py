"""Read a stream as what the agent said, ran and changed."""

from collections.abc import Callable, Iterator

from okstra_workers.runtimes.streams.catalog import DIALECTS
from okstra_workers.runtimes.streams.dialect import Dialect, Lines, event_in
from okstra_workers.runtimes.streams.stored import Stream
from okstra_workers.runtimes.values import Json
from okstra_workers.views.transcript import Entry, laid_out

_MOST_EVENTS = 200_000  # Those that follow are shown as they were printed, which takes no time.


class Stdout:
    """Its entries, as it arrives in pieces. `entries_of` reads an event in the dialect's place."""

    def __init__(
        self, dialect: Dialect, entries_of: Callable[[Json], list[Entry] | None] | None = None
    ) -> None:
        self._dialect, self._entries_of = dialect, entries_of or dialect.entries
        self._lines, self._count, self._has_ended = Lines(), 0, False

    def add(self, text: str) -> Iterator[Entry]:
        if not self._dialect.has_events:
            yield Entry("said", text, is_piece=True)
        elif self._has_ended:
            yield _printed(text)
        else:
            yield from self._read(self._lines.add(text))
            if self._count > _MOST_EVENTS:
                yield from self.end()

    def end(self) -> Iterator[Entry]:
        if not self._has_ended:
            self._has_ended = True
            yield from self._read(self._lines.end())
            yield from self._dialect.unfinished()

    def _read(self, pieces: Iterator[tuple[str, bool]]) -> Iterator[Entry]:
        for piece, is_event in pieces:
            self._count += is_event
            try:
                entries = self._entries_of(event) if is_event and (event := event_in(piece)) else None
            except RecursionError:
                entries = None
            yield from [_printed(piece)] if entries is None else entries


def transcript_of(stream: Stream) -> Iterator[str]:
    return laid_out(_entries(stream), stream.heading.folder)


def _entries(stream: Stream) -> Iterator[Entry]:
    stdout = Stdout(DIALECTS.get(stream.heading.dialect, Dialect)())
    for text in stream.stdout():
        yield from stdout.add(text)
    yield from stdout.end()
    yield from (Entry("stderr", body=text, is_piece=True) for text in stream.stderr())


def _printed(text: str) -> Entry:
    return Entry("printed", body=text, is_piece=True)
