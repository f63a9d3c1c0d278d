"""Results on the worker's disk: until the ledger has them, and ten minutes more in case Redis loses them."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from okstra_workers.ledger.records import Report, Ticket
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.process.locks import try_lock

KEEP_SECONDS = 600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    folder: Path
    run_id: str
    attempt_id: str

    @property
    def path(self) -> Path:
        return self.folder / f"{self.attempt_id}.{self.run_id}.json"


class Spool:
    """Workers on one machine share it, so that one can deliver what another left when it died.

    A draft is what an attempt has so far. Its worker keeps it locked, and one that is not becomes pending.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._drafts = folder, folder / "drafts"
        self._pending, self._committed = folder / "pending", folder / "committed"
        self._locked: dict[str, BinaryIO] = {}
        try:
            self._make_folders()
        except OSError as error:
            if not is_machine_fault(error):
                raise

    def add(self, report: Report) -> Entry:
        """The disk may not take it: see `has`."""
        entry = Entry(self._pending, report.ticket.run, report.ticket.attempt)
        try:
            self._write(report, entry).close()
        except OSError as error:
            message = "Could not spool attempt %s, so its result is only in memory: %s"
            log.warning(message, entry.attempt_id, error)
        else:
            self.drop_draft(report.ticket)
        return entry

    def has(self, entry: Entry) -> bool:
        return any(os.path.lexists(part / entry.path.name) for part in (self._pending, self._committed))

    def draft(self, report: Report) -> None:
        attempt_id = report.ticket.attempt
        with suppress(OSError):
            file = self._write(report, Entry(self._drafts, report.ticket.run, attempt_id))
            if earlier := self._locked.get(attempt_id):
                earlier.close()
            self._locked[attempt_id] = file

    def drop_draft(self, ticket: Ticket) -> None:
        if file := self._locked.pop(ticket.attempt, None):
            with suppress(OSError), file:
                Entry(self._drafts, ticket.run, ticket.attempt).path.unlink()

    def leave_draft(self, ticket: Ticket) -> None:
        """For whoever replays next."""
        if file := self._locked.pop(ticket.attempt, None):
            file.close()

    def adopt_drafts(self) -> None:
        for entry in self._entries(self._drafts):
            with suppress(OSError), entry.path.open("rb") as file:
                if try_lock(file) and os.path.samestat(os.fstat(file.fileno()), entry.path.stat()):
                    if self.has(entry):
                        entry.path.unlink()
                    else:
                        entry.path.rename(self._pending / entry.path.name)

    def _write(self, report: Report, entry: Entry) -> BinaryIO:
        """Gives the file, still open and locked."""
        # Written among the committed ones, where a part left by a crash is cleared away.
        partial = self._committed / f"{entry.attempt_id}.part"
        if not (entry.folder.is_dir() and self._committed.is_dir()):
            self._make_folders()
        with ExitStack() as on_failure:
            on_failure.callback(partial.unlink, missing_ok=True)
            file = os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")
            on_failure.enter_context(file)
            try_lock(file)
            file.write(report.model_dump_json(exclude_none=True).encode())
            file.flush()
            partial.rename(entry.path)
            on_failure.pop_all()
        return file

    def _make_folders(self) -> None:
        for part in (self._folder, self._pending, self._committed, self._drafts):
            part.mkdir(mode=0o700, parents=True, exist_ok=True)

    def make_durable(self, entry: Entry) -> None:
        """For a result that has to wait. One that Redis takes at once is not worth an fsync."""
        for path in (entry.path, self._pending):
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def mark_committed(self, entry: Entry) -> None:
        if entry.folder is self._committed:
            return
        with suppress(OSError):  # another worker may have moved it
            os.utime(entry.path)  # its ten minutes start now
            entry.path.rename(self._committed / entry.path.name)

    def read(self, entry: Entry) -> Report | None:
        """None if it is gone, damaged, or in a newer format. Such a file is left as it is."""
        try:
            return Report.model_validate_json(entry.path.read_bytes())
        except (OSError, ValidationError):
            return None

    def pending(self) -> list[Entry]:
        return self._entries(self._pending)

    def committed(self) -> list[Entry]:
        return self._entries(self._committed)

    def drop_old(self) -> None:
        for written, path in self._files(self._committed):
            if written < time.time() - KEEP_SECONDS:
                with suppress(OSError):
                    path.unlink()

    def _entries(self, folder: Path) -> list[Entry]:
        """Oldest first, since a step can depend on an earlier one."""
        paths = (path for _, path in sorted(self._files(folder)) if path.suffix == ".json")
        names = (path.stem.partition(".") for path in paths)
        return [Entry(folder, run_id, attempt_id) for attempt_id, _, run_id in names]

    @staticmethod
    def _files(folder: Path) -> Iterator[tuple[float, Path]]:
        with suppress(OSError):  # A disk that fails is told of elsewhere.
            for path in folder.iterdir():
                with suppress(FileNotFoundError):
                    yield path.stat().st_mtime, path
