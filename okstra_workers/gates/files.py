"""Copies and locks that give way at once when a gate is stopped."""

import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from okstra_workers.process.locks import try_lock

_LOCK_POLL_SECONDS = 0.05


class Stopped(Exception):
    """The caller no longer wants the result."""


def walk(root: Path, stop: threading.Event) -> Iterator[tuple[str, os.stat_result]]:
    """Relative paths, each folder before what it holds. Links are not followed."""
    pending = [""]
    while pending:
        folder = pending.pop()
        with os.scandir(root / folder) as listing:
            entries = list(listing)
        for entry in entries:
            if stop.is_set():
                raise Stopped
            found = entry.stat(follow_symlinks=False)
            yield folder + entry.name, found
            if stat.S_ISDIR(found.st_mode):
                pending.append(f"{folder}{entry.name}/")


def copy_entry(source: Path, target: Path, found: os.stat_result) -> None:
    """Replaces what is there, and never writes through a link. Sockets and pipes are left out."""
    if stat.S_ISDIR(found.st_mode) and target.is_dir() and not target.is_symlink():
        return
    remove_entry(target)
    if stat.S_ISDIR(found.st_mode):
        target.mkdir()
    elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
        shutil.copy2(source, target, follow_symlinks=False)


def remove_entry(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy_tree(source: Path, target: Path, stop: threading.Event) -> None:
    target.mkdir(exist_ok=True)
    for path, found in walk(source, stop):
        copy_entry(source / path, target / path, found)


@contextmanager
def holding(folder: Path, kind: int, stop: threading.Event) -> Iterator[None]:
    """A lock on a folder, among threads and processes."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        while not try_lock(descriptor, kind):
            if stop.wait(_LOCK_POLL_SECONDS):
                raise Stopped
        yield
    finally:
        os.close(descriptor)
