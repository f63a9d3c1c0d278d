"""Read a stored stream as what the agent said, ran and changed."""

from collections.abc import Iterator

from okstra_workers.runtimes.streams.catalog import DIALECTS
from okstra_workers.runtimes.streams.dialect import Dialect, Lines, event_in
from okstra_workers.runtimes.streams.stored import Stream
from okstra_workers.views.transcript import Entry, laid_out

_MOST_EVENTS = 200_000  # Those that follow are shown as they were printed, which takes no time.


def transcript_of(stream: Stream) -> Iterator[str]:
    return laid_out(_entries(stream), stream.heading.folder)


def _entries(stream: Stream) -> Iterator[Entry]:
    dialect = DIALECTS.get(stream.heading.dialect, Dialect)()
    if dialect.has_events:
        yield from _events(stream.stdout(), dialect)
    else:
        yield from (Entry("said", text, is_piece=True) for text in stream.stdout())
    yield from (Entry("stderr", body=text, is_piece=True) for text in stream.stderr())


def _events(stdout: Iterator[str], dialect: Dialect) -> Iterator[Entry]:
    lines, count = Lines(), 0

    def read(pieces: Iterator[tuple[str, bool]]) -> Iterator[Entry]:
        nonlocal count
        for piece, is_event in pieces:
            count += is_event
            try:
                entries = dialect.entries(event) if is_event and (event := event_in(piece)) else None
            except RecursionError:
                entries = None
            yield from [_printed(piece)] if entries is None else entries

    for text in stdout:
        yield from read(lines.add(text))
        if count > _MOST_EVENTS:
            break
    yield from read(lines.end())
    yield from dialect.unfinished()
    yield from map(_printed, stdout)


def _printed(text: str) -> Entry:
    return Entry("printed", body=text, is_piece=True)
