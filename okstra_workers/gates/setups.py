"""The cache of set-ups: what each one added to its work folder, to be laid over later checkouts."""

import fcntl
import json
import os
import posixpath
import stat
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from okstra_workers.gates.files import Stopped, copy_entry, copy_tree, holding, remove_entry, walk
from okstra_workers.gates.inputs import Inputs
from okstra_workers.workspace.cache import Cache

CACHED_SETUPS = 8
_CHECKOUT = "workspace/"
_LONG_AGO = 10**9  # In nanoseconds. Even `relatime` records a read of a file that looks so long unread.


class Observation:
    """Notes the state of a work folder before a set-up, to tell afterwards what it used and made."""

    def __init__(self, work: Path, stop: threading.Event) -> None:
        self.work, self._stop = work, stop
        self._saw_reads = _records_reads(work)
        self._before: dict[str, os.stat_result] = {}
        for path, found in walk(work, stop):
            if stat.S_ISREG(found.st_mode):
                os.utime(work / path, ns=(_LONG_AGO, found.st_mtime_ns))
            self._before[path] = (work / path).lstat()
        self.outputs: dict[str, os.stat_result] = {}

    def finish(self, patched: dict[str, str], hosts: list[str]) -> Inputs:
        before = self._before
        after = {path: found for path, found in walk(self.work, self._stop) if not self._is_waste(path)}
        self.outputs = {path: found for path, found in after.items() if _differ(before.get(path), found)}
        copies = {(posixpath.basename(path), found.st_size) for path, found in self.outputs.items()}
        files = [path for path, found in before.items() if not stat.S_ISDIR(found.st_mode)]

        def was_used(path: str) -> bool:
            if path not in after or path in self.outputs:
                return True
            if self._saw_reads:
                return after[path].st_atime_ns != before[path].st_atime_ns
            return (posixpath.basename(path), before[path].st_size) in copies

        return Inputs(
            patched=patched,
            used=_in_checkout(path for path in files if was_used(path)),
            unused=_in_checkout(path for path in files if not was_used(path)),
            made=_in_checkout(path for path in after if path not in before and _parent(path) in before),
            removed=_in_checkout(
                path
                for path in before
                if path not in after and _parent(path) in after and not self._is_waste(path)
            ),
            saw_reads=self._saw_reads,
            hosts=hosts,
        )

    def _is_waste(self, path: str) -> bool:
        """Bytecode of the checkout's own files could outlive a patch of the same size and second."""
        folder, cache, _ = path.partition("/__pycache__")
        return path.startswith(f"{_CHECKOUT}.git/") or bool(cache and folder in self._before)


def _parent(path: str) -> str:
    return posixpath.dirname(path)


def _in_checkout(paths: Iterator[str]) -> list[str]:
    return [path.removeprefix(_CHECKOUT) for path in paths if path.startswith(_CHECKOUT)]


def _differ(before: os.stat_result | None, after: os.stat_result) -> bool:
    if before is None or stat.S_ISDIR(after.st_mode):
        return before is None or not stat.S_ISDIR(before.st_mode)
    fields = ("st_ino", "st_mode", "st_size", "st_mtime_ns")
    return any(getattr(before, field) != getattr(after, field) for field in fields)


def _records_reads(folder: Path) -> bool:
    trial = folder / "trial"
    trial.write_bytes(b"x")
    os.utime(trial, ns=(_LONG_AGO, trial.stat().st_mtime_ns))
    trial.read_bytes()
    recorded = trial.stat().st_atime_ns != _LONG_AGO
    trial.unlink()
    return recorded


def _inputs_of(entry: Path) -> Inputs:
    return Inputs.model_validate(json.loads((entry / "inputs.json").read_text()))


class Setups:
    """An entry is complete before it gets its name, and never changes afterwards."""

    def __init__(self, folder: Path) -> None:
        self._cache = Cache(folder, max_bytes=0)
        self._root = folder.resolve() / "v1"
        self._entries = self._root / "setups"
        self.scratch = self._cache.scratch

    @contextmanager
    def turn(self, key: str, stop: threading.Event) -> Iterator[Path]:
        """The key's own folder, for one holder at a time."""
        folder = self._root / "turns" / key
        folder.mkdir(parents=True, exist_ok=True)
        with holding(folder, fcntl.LOCK_EX, stop):
            yield folder

    def discard(self, folder: Path) -> None:
        with self.scratch() as bin_, suppress(FileNotFoundError):
            folder.rename(bin_ / "discarded")

    def unpatched(self, key: str) -> Inputs | None:
        for entry in self._entries.glob(f"{key}-*"):
            with suppress(FileNotFoundError, ValueError):
                if not (inputs := _inputs_of(entry)).patched:
                    return inputs
        return None

    def restore(
        self, key: str, fits: Callable[[Inputs], bool], work: Path, stop: threading.Event
    ) -> Inputs | None:
        for entry in self._entries.glob(f"{key}-*"):
            with ExitStack() as held:
                try:
                    held.enter_context(holding(entry, fcntl.LOCK_SH, stop))
                    inputs = _inputs_of(entry)
                except (FileNotFoundError, ValueError):
                    continue  # Evicted meanwhile, or damaged.
                if fits(inputs):
                    os.utime(entry)
                    for path in inputs.removed:
                        remove_entry(work / _CHECKOUT / path)
                    copy_tree(entry / "files", work, stop)
                    return inputs
        return None

    def keep(self, key: str, observed: Observation, inputs: Inputs, stop: threading.Event) -> None:
        with self.scratch() as scratch:
            files = scratch / "entry/files"
            files.mkdir(parents=True)
            for path, found in observed.outputs.items():
                if stop.is_set():
                    raise Stopped
                (files / path).parent.mkdir(parents=True, exist_ok=True)
                copy_entry(observed.work / path, files / path, found)
            (scratch / "entry/inputs.json").write_text(json.dumps(inputs.model_dump()))
            self._entries.mkdir(exist_ok=True)
            (scratch / "entry").rename(self._entries / f"{key}-{uuid.uuid4().hex}")
        self._evict()

    def _evict(self) -> None:
        impatient = threading.Event()
        impatient.set()
        with suppress(FileNotFoundError):
            entries = sorted(self._entries.iterdir(), key=lambda entry: -entry.stat().st_mtime_ns)
            for entry in entries[CACHED_SETUPS:]:
                with suppress(Stopped), holding(entry, fcntl.LOCK_EX, impatient):
                    self.discard(entry)
        self._cache.remove_leftovers()
