"""Moving an ended run from one ledger to another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, cast

from okstra_workers.ledger.controls import being_pruned
from okstra_workers.ledger.dump_checks import DumpView, Unsound
from okstra_workers.ledger.dumps import Dumps, RunDump, id_taken
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.uploads import Upload
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.pins import Caller
from okstra_workers.rules.reuse import reusable_of
from okstra_workers.service import archive_files
from okstra_workers.service.archive_files import Archive
from okstra_workers.service.receipts import receipt_of
from okstra_workers.service.runs import for_the_rules
from okstra_workers.service.summaries import summary_of


def _ended_run(ledger: Ledger, run_id: str) -> list[RunDump]:
    ledger.database.check_format()
    dumps = Dumps(ledger.database)
    root = dumps.read(run_id)
    if root.run.batch:
        raise Conflict(f"Run {run_id} is an item of a batch. Export the batch, {root.run.batch}.")
    if not root.run.finished_at:
        raise Conflict(
            f"Run {run_id} has not ended. Wait for it with `okstra-workers wait {run_id}`, or cancel it."
        )
    items = [dumps.read(item) for item in root.lists["items"]]
    if items and dumps.read(run_id).run != root.run:
        raise Conflict(f"Run {run_id} changed while it was read. Export it again once it has ended.")
    return [root, *items]


def export_run(ledger: Ledger, run_id: str, path: Path) -> None:
    """The file appears whole or not at all, and only if it could be imported."""
    dumps = _ended_run(ledger, run_id)
    partial = path.parent / f".{path.name}.{os.getpid()}"
    try:
        with partial.open("x+b") as file:
            partial.chmod(0o600)
            archive_files.write(file, dumps, ledger.texts.chunk)
            _checked(file, f"Run {run_id} cannot be exported", "`okstra-workers audit` checks its record.")
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InvalidInput(f"--out {path} cannot be written: {error.strerror}. Name another file.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _try_readers(archive: Archive) -> None:
    view = DumpView(archive.dumps, lru_cache(maxsize=16)(lambda digest: archive.fetch(digest).decode()))
    view.check()
    for dump in archive.dumps:
        receipt_of(cast("Ledger", view), dump.id).model_dump_json()
        summary_of(view.stored_summary(dump.id)).model_dump_json()
        if (whole := view.whole(dump.id)).state.setup:
            reusable_of(for_the_rules(whole, view.read), dump.id)


def _checked(file: IO[bytes], refusal: str, remedy: str) -> Archive:
    try:
        archive = Archive(file)
        _try_readers(archive)
    except InvalidInput:
        raise
    except Exception as error:  # Whatever a reader raises here, it would raise on the ledger.
        kind = f"it is damaged, cut short or no archive of a run ({type(error).__name__})"
        raise InvalidInput(f"{refusal}: {error if isinstance(error, Unsound) else kind}. {remedy}") from error
    return archive


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Checked whole, with no ledger."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}. Name a file from `export`.") from error
    with file:
        yield _checked(file, f"{path} is refused", "Nothing was imported. Export the run again.")


def _is_here(dumps: Dumps, root: RunDump) -> bool:
    if (head := dumps.head(root.id)) is None:
        return False
    run, state = head
    if run.pruning:
        raise being_pruned(root.id)
    same = {"submitted_at", "finished_at", "tenant", "status", "epoch", "calls"}
    is_same_run = run.model_dump(include=same) == root.run.model_dump(include=same)
    if not is_same_run or state != root.hashes["head"]["state"]:
        raise id_taken(root.id)
    return True


def import_run(ledger: Ledger, archive: Archive) -> bool:
    """False if the ledger has that very run already."""
    ledger.database.check_format()
    dumps, root = Dumps(ledger.database), archive.dumps[0]
    if _is_here(dumps, root):
        return False
    if taken := next((item.id for item in archive.dumps[1:] if dumps.head(item.id)), None):
        raise id_taken(taken)
    try:
        with Upload(ledger.database, Caller()) as upload:
            for digest in upload.missing(archive.digests):
                upload.put(archive.fetch(digest))
            dumps.restore(archive.dumps)
    except Conflict:
        if not _is_here(dumps, root):  # else a second import, or a repeat after a lost reply, was first
            raise
    return True
