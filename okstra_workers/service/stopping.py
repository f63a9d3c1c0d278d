"""A run ends at once, but the calls that this cuts off store their last checkpoints a moment later."""

import time

from okstra_workers.ledger.ledger import Ledger

_PATIENCE_SECONDS = 15
"""From the run's end. A worker that has said nothing by then may be gone."""
_LOOK_SECONDS = 0.2


def await_last_work(ledger: Ledger, run_id: str) -> None:
    run = ledger.reads.stored_summary(run_id).run
    if not (run.failure and run.finished_at) or run.imported:
        return
    with ledger.database.redis() as connection:
        age = abs(connection.time()[0] - run.finished_at // 1000)
    deadline = time.monotonic() + _PATIENCE_SECONDS - age
    while time.monotonic() < deadline and _is_stopping(ledger, run_id):
        time.sleep(_LOOK_SECONDS)


def _is_stopping(ledger: Ledger, run_id: str) -> bool:
    whole = ledger.reads.whole(run_id)
    cut_off = (each for each in whole.attempts if each.paid and each.finished_at == whole.run.finished_at)
    return whole.run.finished_at is not None and not all(each.reported for each in cut_off)
