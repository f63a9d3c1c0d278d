"""One call's prompt, reply, stream and transcript."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from okstra_workers.config.masking import MaskedInPieces, masked_stream
from okstra_workers.ledger.database import run_key
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import StoredAttempt
from okstra_workers.ledger.texts import DamagedText, MissingText
from okstra_workers.ledger.transcripts import indexed_attempt
from okstra_workers.model.errors import NotFound
from okstra_workers.model.receipt import AttemptLog
from okstra_workers.runtimes.streams.stored import MAX_BYTES, MAX_PACKED_BYTES, MIB, DamagedStream, stream_in
from okstra_workers.runtimes.streams.transcript import transcript_of
from okstra_workers.service.stored_entries import Moved, StoredEntries, window
from okstra_workers.views.transcript import Layout

MAX_CHARACTERS = 4_000_000
"""Of a log or a transcript that is given in one piece."""

_NOT_A_STREAM = "The stream is damaged: what is stored is not what a worker writes."


def attempt_log(ledger: Ledger, run_id: str, attempt_id: str) -> AttemptLog:
    attempt = _attempt(ledger, run_id, attempt_id)
    notices: list[str] = []
    fields = prompt_and_output(
        attempt, lambda digest: masked_stream(ledger.texts.chunk(digest).decode()), notices
    )
    fields |= _log_and_transcript(ledger, run_id, attempt, notices)
    if not attempt.reported and (so_far := _ends(_so_far(ledger, run_id, attempt_id))[0]):
        fields["transcript"] = so_far
    return AttemptLog(attempt_id=attempt_id, notices=notices, **fields)


def prompt_and_output(
    attempt: StoredAttempt, read: Callable[[str], str], notices: list[str]
) -> dict[str, str]:
    fields: dict[str, str] = {}
    for name, digest in {"prompt": attempt.prompt, "output": attempt.output}.items():
        try:
            fields |= {name: read(digest)} if digest else {}
        except MissingText as error:
            notices.append(_loss(name, error))
    return fields


def plain_log(ledger: Ledger, run_id: str, attempt: StoredAttempt, notices: list[str]) -> str:
    """For a call that has no entries, as in format 1."""
    return _log_and_transcript(ledger, run_id, attempt, notices).get("log", "")


def _log_and_transcript(
    ledger: Ledger, run_id: str, attempt: StoredAttempt, notices: list[str]
) -> dict[str, str]:
    try:
        return _views(_stored(ledger, run_id, attempt), notices)
    except NotFound as absence:
        notices.append(str(absence))
    except DamagedStream:
        notices.append(_NOT_A_STREAM)
    return {}


def _so_far(ledger: Ledger, run_id: str, attempt_id: str) -> Iterator[str]:
    """What a call has shown whose stream is not stored."""
    layout, position, total = Layout(), 0, None
    while (found := indexed_attempt(ledger.database, run_id, attempt_id)) and found.index:
        total = min(total or found.index.total, found.index.total)  # It may grow as fast as it is read.
        with suppress(Moved):
            entries = StoredEntries(ledger, found)
            while position < total:
                shown, _, position = window(entries, position, None)
                yield from map(layout.add, shown)
            return


def attempt_stream(ledger: Ledger, run_id: str, attempt_id: str) -> Iterator[str]:
    """The whole log, in pieces. It is fetched before the first is asked for."""
    return _whole(_stored(ledger, run_id, _attempt(ledger, run_id, attempt_id)))


def _whole(stored: bytes) -> Iterator[str]:
    masking = MaskedInPieces(masked_stream)
    try:
        stream = stream_in(stored)
        pieces = stream.printed() if stream else [stored.decode(errors="replace")]
        yield from filter(None, map(masking.add, pieces))
        yield masking.end()
    except DamagedStream:
        yield f"{masking.end()}\n[{_NOT_A_STREAM}]\n"


def _attempt(ledger: Ledger, run_id: str, attempt_id: str) -> StoredAttempt:
    attempt = ledger.reads.attempt(run_id, attempt_id)
    if attempt is None:
        raise no_attempt(run_id, attempt_id)
    return attempt


def no_attempt(run_id: str, attempt_id: str) -> NotFound:
    return NotFound(f"Run {run_id} has no attempt '{attempt_id}'. Its receipt lists them.")


def _stored(ledger: Ledger, run_id: str, attempt: StoredAttempt) -> bytes:
    """Empty where the call printed nothing. Raises NotFound, which says why there is no stream."""
    if attempt.log is None:
        if attempt.reported:
            return b""
        if attempt.finished_at is None:
            raise NotFound("The call is still running. Its stream is stored when it ends.")
        raise NotFound("There is no stream: the call's worker has not handed one in.")
    try:
        return ledger.texts.chunk(attempt.log)
    except MissingText as error:
        with ledger.database.redis() as connection:
            is_kept = connection.sismember(run_key(attempt.run or run_id, "bulk"), attempt.log)
        dropped = "The stream was dropped for its age. retention_days says how long streams are kept."
        raise NotFound(_loss("stream", error) if is_kept else dropped) from None


def _loss(what: str, error: MissingText) -> str:
    fault = "damaged in" if isinstance(error, DamagedText) else "missing from"
    return f"The {what} is {fault} the store. `okstra-workers audit` finds all that is lost."


def _views(stored: bytes, notices: list[str]) -> dict[str, str]:
    if (stream := stream_in(stored)) is None:
        text, _ = _ends([stored.decode(errors="replace")])
        return {"log": text, "transcript": text} if text else {}
    if left_out := stream.heading.left_out:
        notices.append(
            f"{left_out:,} bytes of the stream were not kept. Stdout and stderr may each have "
            f"{MAX_BYTES // MIB} MiB, and {MAX_PACKED_BYTES // MIB} MiB once compressed."
        )
    log, _ = _ends(stream.printed())
    transcript, is_cut = _ends(transcript_of(stream))
    if is_cut:
        notices.append(f"Of a transcript of over {MAX_CHARACTERS:,} characters, only the ends are shown.")
    return {"log": log, "transcript": transcript}


def _ends(pieces: Iterable[str]) -> tuple[str, bool]:
    """Masked, with what this process knows to be secret. Tells whether the middle was left out."""
    head: list[str] = []
    tail: deque[str] = deque()
    size, kept, half = 0, 0, MAX_CHARACTERS // 2
    for piece in pieces:
        (head if size < half else tail).append(piece)
        size, kept = size + len(piece), kept + len(piece)
        while tail and kept - len(tail[0]) > MAX_CHARACTERS + len(head[-1]):
            kept -= len(tail.popleft())
    text = "".join([*head, *tail])
    if size <= MAX_CHARACTERS:
        return masked_stream(text), False
    # Masked with a margin, which then goes: a cut may fall inside a secret.
    margin = MaskedInPieces.MARGIN
    first, last = masked_stream(text[:half])[:-margin], masked_stream(text[-half:])[margin:]
    mark = f"[{size - len(first) - len(last):,} characters left out: the raw stream has them]"
    return f"{first}\n{mark}\n{last}", True
