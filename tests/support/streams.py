"""Reading the stream of a call that a test made by itself."""

from okstra_workers.runtimes.streams.stored import stream_in
from okstra_workers.runtimes.streams.transcript import transcript_of


def printed(stored):
    return "".join(stream_in(stored).printed()) if stored else ""


def transcript(stored):
    return "".join(transcript_of(stream_in(stored))) if stored else ""
