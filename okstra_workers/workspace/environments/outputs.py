"""What a set-up used and made, and laying that over another checkout.

A set-up stores the path of its bench, as in an editable install or a script's first line. Each bench's folder
has a random name of one length, so a copy is moved by replacing that name, in binary files too.
"""

import json
import mmap
import os
import posixpath
import re
import stat
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from okstra_workers.model.base import Document
from okstra_workers.workspace.environments.files import copy_tree, remove_entry, walk
from okstra_workers.workspace.environments.inputs import Inputs
from okstra_workers.workspace.environments.recipes import Recipe
from okstra_workers.workspace.trees import make_folders

_CHECKOUT = "workspace/"
_LONG_AGO = 10**9  # In nanoseconds. Even `relatime` records a read of a file that looks so long unread.
_DESCRIPTIVE = re.compile(r"\.(md|rst)\Z|(\A|/)(README|LICEN[CS]E|\.git)[^/]*\Z")


class Result(Document):
    """Its paths start at the bench's folder, and those of `inputs` at the checkout."""

    inputs: Inputs
    signature: str = ""
    hosts: list[str]
    """Those that it reached, each as `host:port`."""
    bench: str
    """The name of the folder in which it ran."""
    naming_bench: list[str]
    removed: list[str]
    venvs: list[str]

    @classmethod
    def of(cls, entry: Path) -> "Result":
        return cls.model_validate(json.loads((entry / "result.json").read_text()))

    def store(self, entry: Path) -> None:
        (entry / "result.json").write_text(json.dumps(self.model_dump()))  # Not all names are UTF-8.

    def lay_over(self, entry: Path, bench: Path, stop: threading.Event) -> None:
        for path in self.removed:
            remove_entry(bench / path)
        copy_tree(entry / "files", bench, stop)
        for path in self.naming_bench:
            _replace(bench / path, self.bench, bench.name)


class Observation:
    """Notes the state of a bench before a set-up, to tell afterwards what that used and made."""

    def __init__(self, bench: Path, stop: threading.Event) -> None:
        self._bench, self._stop = bench, stop
        self._saw_reads = _records_reads(bench)
        self._before: dict[str, os.stat_result] = {}
        for path, found in walk(bench, stop):
            if stat.S_ISREG(found.st_mode):
                os.utime(bench / path, ns=(_LONG_AGO, found.st_mtime_ns))
            self._before[path] = (bench / path).lstat()
        # Else git would read every file that is as new as its index.
        with suppress(FileNotFoundError):
            os.utime(bench / _CHECKOUT / ".git/index", (soon := time.time() + 2, soon))

    def finish(self, recipe: Recipe, hosts: list[str], files: Path, *, patched: bool) -> Result:
        """Moves what was made into the new folder `files`."""
        before = {path: found for path, found in self._before.items() if not self._is_waste(path)}
        after = {path: found for path, found in walk(self._bench, self._stop) if not self._is_waste(path)}
        outputs = {path: found for path, found in after.items() if _differ(before.get(path), found)}
        copies = {
            (posixpath.basename(path), found.st_size) for path, found in outputs.items() if found.st_size
        }
        is_editable = recipe.project is not None and not patched

        def was_used(path: str) -> bool:
            if path not in after or path in outputs:
                return True
            is_copied = (posixpath.basename(path), before[path].st_size) in copies
            if is_editable and _DESCRIPTIVE.search(path):
                return False
            if is_editable and (path.endswith(".py") or not self._saw_reads):
                return is_copied  # Else it was read for the version alone.
            return after[path].st_atime_ns != before[path].st_atime_ns

        given = (path for path, found in before.items() if not stat.S_ISDIR(found.st_mode))
        used = [*_in_checkout(filter(was_used, given)), *(p for p in recipe.named() if self._is_file(p))]
        outermost = [path for path in outputs if posixpath.dirname(path) not in outputs]
        result = Result(
            inputs=Inputs(
                used=used if self._saw_reads or is_editable else None,
                made=_in_checkout(path for path in outermost if path not in before),
            ),
            hosts=hosts,
            bench=self._bench.name,
            naming_bench=[path for path, found in outputs.items() if self._names_bench(path, found)],
            removed=[p for p in before if p not in after and _is_folder(after.get(posixpath.dirname(p)))],
            venvs=[posixpath.dirname(path) for path in outputs if path.endswith("/pyvenv.cfg")],
        )
        files.mkdir()
        for path in outermost:
            make_folders((files / path).parent)
            (self._bench / path).rename(files / path)
        return result

    def _is_file(self, path: str) -> bool:
        return (found := self._before.get(_CHECKOUT + path)) is not None and not _is_folder(found)

    def _is_waste(self, path: str) -> bool:
        """Bytecode of the checkout's own files could outlive a patch of the same size and second."""
        folder, cache, _ = path.partition("/__pycache__")
        return f"{path}/".startswith((f"{_CHECKOUT}.git/", "tmp/")) or bool(cache and folder in self._before)

    def _names_bench(self, path: str, found: os.stat_result) -> bool:
        if stat.S_ISLNK(found.st_mode):
            return self._bench.name in str((self._bench / path).readlink())
        if not (stat.S_ISREG(found.st_mode) and found.st_size):
            return False
        with (
            (self._bench / path).open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
        ):
            return data.find(self._bench.name.encode()) >= 0


def _replace(path: Path, old: str, new: str) -> None:
    if path.is_symlink():
        target = str(path.readlink()).replace(old, new)
        path.unlink()
        path.symlink_to(target)
        return
    found = path.stat()
    path.chmod(found.st_mode | stat.S_IWUSR)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        start = 0
        while (start := data.find(old.encode(), start)) >= 0:
            data[start : (start := start + len(old))] = new.encode()
    path.chmod(found.st_mode)
    os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns))


def _in_checkout(paths: Iterable[str]) -> list[str]:
    return [path.removeprefix(_CHECKOUT) for path in paths if path.startswith(_CHECKOUT)]


def _is_folder(found: os.stat_result | None) -> bool:
    return found is not None and stat.S_ISDIR(found.st_mode)


def _differ(before: os.stat_result | None, after: os.stat_result) -> bool:
    if before is None or _is_folder(after):
        return not _is_folder(before)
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
