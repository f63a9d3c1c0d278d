"""Whether this worker's disks are fit for work, and whether they are why a step failed."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from okstra_workers.process.disks import fault_at_a_glance, fault_in_writing, is_tight, speaks_of_no_room

_PARTS = ("scratch", "spool", "workspaces")
"""Of `state_dir`. Each may be a disk of its own."""
_TIDY_SECONDS = 30
_MARGIN_TO_RETURN = 2


class DiskWatch:
    """Many steps can do without the temporary folder, so its faults count only once a step has failed."""

    def __init__(self, state_dir: Path, on_change: Callable[[], None]) -> None:
        self.cause: str | None = None
        """Why the worker is out."""
        self._state_dir, self._on_change = state_dir, on_change
        self._parts = [state_dir / part for part in _PARTS]
        self._temporary = _temporary_folder()
        self._needs_temporary = False
        self._last_seen = ("", -1.0)
        self._tidied = -float("inf")
        self._lock = threading.Lock()
        self._note(self._in_state_dir(writing=True))

    def glance(self) -> str | None:
        """It is quick, and can only take the worker out."""
        if not self.cause and (cause := self._in_state_dir()):
            self._note(cause)
        elif cause := self.cause or self._in_temporary():
            self._last_seen = cause, time.monotonic()
        return self.cause

    def look(self, make_room: Callable[[], None]) -> None:
        """For one thread to repeat. It brings the worker back."""
        if not self.glance():
            return
        if time.monotonic() > self._tidied + _TIDY_SECONDS and self._in_state_dir(writing=True):
            self._tidied = time.monotonic()
            make_room()
        still = self._in_state_dir(_MARGIN_TO_RETURN, writing=True)
        if not still and self._needs_temporary:
            still = self._in_temporary(_MARGIN_TO_RETURN, writing=True)
        self._note(still)
        if not still:
            self._tidied, self._needs_temporary = -float("inf"), False

    def seen_since(self, began: float) -> str | None:
        self.glance()
        cause, at = self._last_seen
        return cause if at >= began else None

    def blame(self, began: float, output: str) -> str | None:
        """Something has failed with that output. Gives the fault of a disk that may be why."""
        if in_temporary := self._in_temporary(writing=True):
            self._needs_temporary = True
        if cause := self._in_state_dir(writing=True) or in_temporary:
            self._note(cause)
            return cause
        if cause := self.seen_since(began):
            return cause
        if speaks_of_no_room(output) and any(map(is_tight, [*self._parts, self._temporary])):
            return f"A command ran out of room in {self._state_dir} or {self._temporary}. Free some there."
        return None

    def _note(self, cause: str | None) -> None:
        with self._lock:
            if seen := cause or self.cause:
                self._last_seen = seen, time.monotonic()
            changed, self.cause = cause != self.cause, cause
        if changed:
            self._on_change()

    def _in_state_dir(self, margin: int = 1, *, writing: bool = False) -> str | None:
        # Jobs without a workspace need no folder for workspaces.
        parts = [part for part in self._parts if not writing or part.name != "workspaces" or part.is_dir()]
        fault = next(filter(None, (_fault(part, margin, writing) for part in parts)), None)
        return fault and f"The disk of {self._state_dir} {fault}. Free or mend it, or change state_dir."

    def _in_temporary(self, margin: int = 1, *, writing: bool = False) -> str | None:
        fault = _fault(self._temporary, margin, writing)
        remedy = "Free or mend it, or change TMPDIR."
        return fault and f"The temporary folder {self._temporary} {fault}. {remedy}"


def _fault(folder: Path, margin: int, writing: bool) -> str | None:
    return fault_at_a_glance(folder, margin) or (fault_in_writing(folder) if writing else None)


def _temporary_folder() -> Path:
    """The one that programs use. Python's own choice passes over one that is full."""
    named = Path(os.environ.get("TMPDIR") or "/tmp")
    return named if named.is_dir() else Path("/tmp")
