"""The usage of every run, each counted once, and the removal of old runs, which keeps it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time

from okstra_workers.ledger.database import moment
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.retention import PrunedUsage, Retention, mark_of
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import NotFound
from okstra_workers.model.listings import MAX_PAGE, RunQuery
from okstra_workers.service.protocol import Operations, every_run
from okstra_workers.service.receipts import receipt_of
from okstra_workers.service.usage_rows import RunUsage, day_of, usage_of


def keep_usage(ledger: Ledger, run_id: str) -> None:
    """Keep a run's usage. Call it before removing any part of the run, or any item of a batch.

    It is safe to repeat. For an item it does nothing, since its batch holds its calls.
    """
    run, pruned = ledger.reads.stored_summary(run_id).run, PrunedUsage(ledger.database)
    day = day_of(moment(run.submitted_at))
    if not (run.batch or pruned.has(day, run_id, run.epoch)):
        rows = usage_of(receipt_of(ledger, run_id))
        pruned.keep(day, run_id, run.epoch, rows.model_dump_json())


def usage_since(operations: Operations, ledger: Ledger | None, first: date) -> Iterator[RunUsage]:
    """Without the ledger, pruned runs are left out. They are read last, so a prune meanwhile loses none."""
    pruned = PrunedUsage(ledger.database) if ledger else None
    counted = set()
    for run in every_run(operations, RunQuery(since=datetime.combine(first, time(), UTC), limit=MAX_PAGE)):
        if pruned and pruned.has(day_of(run.submitted_at), run.run_id, run.epoch):
            continue
        try:
            receipt = operations.receipt(run.run_id)
        except NotFound:
            continue
        counted.add(mark_of(run.run_id))
        yield usage_of(receipt)
    for mark, rows in pruned.since(first) if pruned else ():
        if mark not in counted:
            counted.add(mark)
            yield RunUsage.model_validate_json(rows)


def why_it_stays(ledger: Ledger, run_id: str) -> str:
    """For a run that `prune_runs` has left."""
    with suppress(NotFound):
        stored = ledger.reads.stored_summary(run_id)
        shown, counts = stored.delivery, stored.run.deliveries or {}
        is_active = shown and (shown.pending or shown.following or shown.needs_approval)
        if is_active or any(counts.get(name) for name in ("pending", "following", "needsApproval")):
            return f"its delivery is pending or followed. `{PROGRAM} cancel {run_id}` calls that off."
        if shown and shown.state in ("open", "green"):
            return "a revision that stays shares its open pull request."
    return "a worker has not let go of it yet."


def prune_runs(ledger: Ledger, age_seconds: float, *, dry_run: bool = False) -> Iterator[tuple[str, bool]]:
    """Each run that is old enough, and whether it went. One stays while a worker or a delivery needs it."""
    ledger.database.check_format()
    retention = Retention(ledger.database)
    before = retention.now_ms() - round(age_seconds * 1000)
    for run_id in retention.candidates(before):
        state = retention.close(run_id, before, dry_run=dry_run)
        if state in ("closed", "hidden") and not dry_run:
            with suppress(NotFound):  # hidden already, so its usage was kept
                keep_usage(ledger, run_id)
            retention.hide(run_id)
            while retention.clear_some(run_id):
                pass
        if state != "kept":
            yield run_id, state not in ("busy", "delivering")
    if not dry_run:
        while retention.release_an_upload(before) or retention.delete_some_objects():
            pass
        retention.delete_strays()
