"""Reading an attempt with its transcript's index, and the entries that are in no page yet."""

from dataclasses import dataclass

from okstra_workers.ledger.database import PREFIX, Database, run_key
from okstra_workers.ledger.records import StoredAttempt
from okstra_workers.model.step import RunState
from okstra_workers.rules.step import Step
from okstra_workers.rules.stored_steps import parse_step
from okstra_workers.store.transcript_pages import Index


@dataclass(frozen=True)
class IndexedAttempt:
    run_id: str
    """In a batch, the item's."""
    attempt: StoredAttempt
    step: Step
    state: RunState
    index: Index | None
    is_running: bool
    """Whether a live worker has yet to hand it in. One that was cancelled runs until it has stopped."""


def indexed_attempt(database: Database, run_id: str, attempt_id: str) -> IndexedAttempt | None:
    """The attempt and the index are of one instant, so that one which has ended has its last index."""
    with database.redis() as connection:
        item = connection.hget(run_key(run_id, "item-calls"), attempt_id)
        own = item.decode() if item else run_id
        reads = connection.pipeline().hget(run_key(own, "head"), "state")
        reads.hget(run_key(own, "attempts"), attempt_id).hget(run_key(own, "transcripts"), attempt_id)
        state, stored, index, lease, (now, _) = reads.zscore(f"{PREFIX}leases", attempt_id).time().execute()
        if not (state and stored):
            return None
        attempt = StoredAttempt.model_validate_json(stored)
        spec = connection.hget(run_key(own, "specs"), attempt.step)
    if not spec or attempt.status == "reserved":
        return None
    return IndexedAttempt(
        own,
        attempt.model_copy(update={"run": own}) if item else attempt,
        parse_step(spec),
        RunState.model_validate_json(state),
        Index.model_validate_json(index) if index else None,
        not attempt.reported and lease is not None and lease > now * 1000,
    )


def loose_entries(database: Database, found: IndexedAttempt, positions: range) -> list[bytes | None]:
    """None for one that has moved into a page meanwhile."""
    fields = [f"{found.attempt.id} {position}" for position in positions]
    with database.redis() as connection:
        return list(connection.hmget(run_key(found.run_id, "transcripts"), fields))
