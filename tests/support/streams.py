"""Reading the stream of a call that a test made by itself."""

from okstra_workers.runtimes.streams.stored import stream_in
from okstra_workers.runtimes.streams.transcript import transcript_of
from okstra_workers.store.transcript_pages import Index, entries_in, parsed
from okstra_workers.views.transcript import Layout


def printed(stored):
    return "".join(stream_in(stored).printed()) if stored else ""


def transcript(stored):
    return "".join(transcript_of(stream_in(stored))) if stored else ""


def entries_of(written):
    """Of a transcript that is whole in `written`, as they are stored."""
    return [
        parsed(line) for line in [*(e for page in written.pages for e in entries_in(page)), *written.entries]
    ]


def laid_out(entries):
    return "".join(map(Layout().add, entries))


def so_far(transcriber):
    return laid_out(entries_of(transcriber.since(Index()))) if transcriber else ""
