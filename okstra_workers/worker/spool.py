"""Results on the worker's disk: until Redis has them, and ten minutes more in case it loses them."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from okstra_workers.ledger.records import Report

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
    """Workers on one machine share it, so that one can deliver what another left when it died."""

    def __init__(self, folder: Path) -> None:
        self._pending, self._committed = folder / "pending", folder / "committed"
        for part in (folder, self._pending, self._committed):
            part.mkdir(mode=0o700, parents=True, exist_ok=True)

    def add(self, report: Report) -> Entry:
        ticket = report.ticket
        entry = Entry(self._pending, ticket.run, ticket.attempt)
        # Written among the committed ones, where a part left by a crash is cleared away.
        partial = self._committed / f"{ticket.attempt}.part"
        try:
            with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(report.model_dump_json(exclude_none=True).encode())
            partial.rename(entry.path)
        except OSError as error:
            message = "Could not spool attempt %s, so its result is only in memory: %s"
            log.warning(message, ticket.attempt, error)
        return entry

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
                path.unlink(missing_ok=True)

    def _entries(self, folder: Path) -> list[Entry]:
        """Oldest first, since a step can depend on an earlier one."""
        paths = (path for _, path in sorted(self._files(folder)) if path.suffix == ".json")
        names = (path.stem.partition(".") for path in paths)
        return [Entry(folder, run_id, attempt_id) for attempt_id, _, run_id in names]

    @staticmethod
    def _files(folder: Path) -> Iterator[tuple[float, Path]]:
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                yield path.stat().st_mtime, path
