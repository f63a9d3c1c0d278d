"""A window on one attempt's transcript. What it costs does not grow with the transcript."""

from functools import lru_cache, partial

from okstra_workers.config.masking import MaskedSoFar, masked_stream
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.texts import Texts
from okstra_workers.ledger.transcripts import indexed_attempt
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.transcript import Transcript, TranscriptEntry
from okstra_workers.service.attempt_logs import no_attempt, plain_log, prompt_and_output
from okstra_workers.service.receipts import attempt_record, setup_in
from okstra_workers.service.stored_entries import Entries, Moved, StoredEntries, window
from okstra_workers.service.summaries import running_call
from okstra_workers.store.transcript_pages import split

_OPENING = 16_000
_WORKER_LOST = "The call's worker has not handed in its end. This is what it had shown until then."


def transcript(
    ledger: Ledger,
    run_id: str,
    attempt_id: str,
    *,
    after: int | None = None,
    before: int | None = None,
    texts: bool = False,
) -> Transcript:
    if after is not None and before is not None:
        raise InvalidInput("Give `after` or `before`, and not both.")
    if min(after or 0, before or 0) < 0:
        raise InvalidInput("A position in a transcript is 0 or more. Give a window's `start` or `end`.")
    while True:
        try:
            return _transcript(ledger, run_id, attempt_id, after, before, texts=texts)
        except Moved:
            continue


def _transcript(
    ledger: Ledger, run_id: str, attempt_id: str, after: int | None, before: int | None, *, texts: bool
) -> Transcript:
    if not (found := indexed_attempt(ledger.database, run_id, attempt_id)):
        raise no_attempt(run_id, attempt_id)
    attempt, index, is_running = found.attempt, found.index, found.is_running
    notices: list[str] = []
    entries: Entries = []
    if index:
        entries = StoredEntries(ledger, found)
        notices += [] if is_running or attempt.reported else [_WORKER_LOST]
    elif not is_running:
        log = plain_log(ledger, found.run_id, attempt, notices)
        entries = list(split(TranscriptEntry(verb="printed", body=log))) if log else []
    total = len(entries)
    if after is not None and not is_running:  # A running call's worker puts back what a failover has lost.
        after = min(after, total)
    shown, start, end = window(entries, after, before)
    asked = prompt_and_output(attempt, partial(_opening, ledger.texts), notices) if texts else {}
    return Transcript(
        run_id=found.run_id,
        attempt_id=attempt_id,
        attempt=attempt_record(attempt, found.step, setup_in(ledger, found.state)),
        running=running_call(found.run_id, attempt, found.step) if is_running else None,
        entries=shown,
        start=start,
        end=end,
        total=total,
        changed_files=index.changed if index else [],
        changed_count=index.changed_count if index else 0,
        prompt=asked.get("prompt"),
        output=asked.get("output"),
        notices=notices,
    )


@lru_cache(maxsize=32)  # A page asks again and again, and a prompt may have megabytes.
def _opening(texts: Texts, digest: str) -> str:
    text = texts.chunk(digest).decode()
    # Masked with a margin, which then goes: the cut may fall inside a secret.
    masked = masked_stream(text[: _OPENING + MaskedSoFar.MARGIN])
    if len(text) <= _OPENING:
        return masked
    return f"{masked[:_OPENING]}\n[{len(text) - _OPENING:,} characters left out: the attempt's log has them]"
