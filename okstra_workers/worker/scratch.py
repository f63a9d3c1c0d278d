"""A worker's folder, which holds a private folder for each running call."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from okstra_workers.process.disks import is_machine_fault
from okstra_workers.process.own_folder import OwnFolder
from okstra_workers.process.removal import remove_tree
from okstra_workers.runtimes.call import STATE

EMPTY = "empty"
"""Within each call's folder: the working folder of a call without tools."""


class Scratch:
    def __init__(self, root: Path) -> None:
        self._own = OwnFolder(root)
        self._last: Path | None = None
        self._idle: list[tuple[Path, list[tuple[int, ...]]]] = []
        try:
            self._own.path()
        except OSError as error:
            if not is_machine_fault(error):
                raise

    @contextmanager
    def call_folder(self) -> Iterator[Path]:
        """One left untouched serves the next call. Without that, 500 packets at once take 16% longer."""
        own = self._own.path()
        if own != self._last:  # Those that were idle have gone with the last.
            self._last, self._idle = own, []
        try:
            folder, stamps = self._idle.pop()
        except IndexError:
            folder = Path(tempfile.mkdtemp(dir=own))
            (folder / EMPTY).mkdir()
            (folder / STATE).mkdir()
            for each in (folder, folder / EMPTY, folder / STATE):
                os.utime(each, (0, 0))  # so that a change shows, however coarse the file system's clock
            stamps = _stamps(folder)
        try:
            yield folder
        finally:
            if _is_untouched(folder, stamps):
                self._idle.append((folder, stamps))
            else:
                remove_tree(folder)

    def remove(self) -> None:
        self._own.remove()


def _stamps(folder: Path) -> list[tuple[int, ...]]:
    facts = os.lstat(folder), os.lstat(f"{folder}/{EMPTY}"), os.lstat(f"{folder}/{STATE}")
    return [(fact.st_ino, fact.st_mode, fact.st_mtime_ns, fact.st_ctime_ns) for fact in facts]


def _is_untouched(folder: Path, stamps: list[tuple[int, ...]]) -> bool:
    try:
        return _stamps(folder) == stamps
    except OSError:
        return False
