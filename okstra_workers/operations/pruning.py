"""Removing whole runs that ended long ago."""

from collections.abc import Iterator
from contextlib import suppress

from okstra_workers.contracts.errors import NotFound
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.retention import Retention
from okstra_workers.operations.usage import fold_run


def prune_runs(ledger: Ledger, age_seconds: float, *, dry_run: bool = False) -> Iterator[tuple[str, bool]]:
    """Each run that is old enough, and whether it went. One stays while a worker is still at it."""
    ledger.store.check_format()
    retention = Retention(ledger.store)
    before = retention.now_ms() - round(age_seconds * 1000)
    for run_id in retention.candidates(before):
        standing = retention.close(run_id, before, dry_run=dry_run)
        if standing in ("closed", "hidden") and not dry_run:
            with suppress(NotFound):  # hidden already, and so folded
                fold_run(ledger, run_id)
            retention.hide(run_id)
            while retention.clear_some(run_id):
                pass
        if standing != "kept":
            yield run_id, standing != "busy"
