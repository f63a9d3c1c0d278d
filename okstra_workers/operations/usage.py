"""The usage of every run, live or pruned, each counted once."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time

from okstra_workers.contracts.errors import NotFound
from okstra_workers.contracts.listings import MAX_PAGE, RunQuery
from okstra_workers.contracts.receipt import Summary
from okstra_workers.ledger.folded import Folded, mark_of
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.reads import moment
from okstra_workers.operations.protocol import Operations
from okstra_workers.reports.receipts import receipt_of
from okstra_workers.reports.usage_rows import RunUsage, day_of, usage_of


def fold_run(ledger: Ledger, run_id: str) -> None:
    """Keep a run's usage. Call it before removing any part of the run, or any item of a batch.

    It is safe to repeat. For an item it does nothing, since its batch holds its calls.
    """
    run, folded = ledger.reads.glance(run_id).run, Folded(ledger.store)
    day = day_of(moment(run.submitted_at))
    if not (run.batch or folded.has(day, run_id, run.epoch)):
        rows = usage_of(receipt_of(ledger, run_id))
        folded.keep(day, run_id, run.epoch, rows.model_dump_json())


def _listed(operations: Operations, first: date) -> Iterator[Summary]:
    query = RunQuery(since=datetime.combine(first, time(), UTC), limit=MAX_PAGE)
    while True:
        page = operations.runs(query)
        yield from page.items
        if page.next_cursor is None:
            return
        query = query.model_copy(update={"cursor": page.next_cursor})


def usage_since(operations: Operations, ledger: Ledger | None, first: date) -> Iterator[RunUsage]:
    """Without the ledger, pruned runs are left out. They are read last, so a prune meanwhile loses none."""
    folded = Folded(ledger.store) if ledger else None
    counted = set()
    for run in _listed(operations, first):
        if folded and folded.has(day_of(run.submitted_at), run.run_id, run.epoch):
            continue
        try:
            receipt = operations.receipt(run.run_id)
        except NotFound:
            continue
        counted.add(mark_of(run.run_id))
        yield usage_of(receipt)
    for mark, rows in folded.since(first) if folded else ():
        if mark not in counted:
            counted.add(mark)
            yield RunUsage.model_validate_json(rows)
