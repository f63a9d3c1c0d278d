"""A worker's folder, which holds a private folder for each running call."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from okstra_workers.process.disks import is_machine_fault
from okstra_workers.process.locks import lock_folder
from okstra_workers.process.removal import remove_tree
from okstra_workers.runtimes.call import STATE

EMPTY = "empty"
"""Within each call's folder: the working folder of a call without tools."""


class Scratch:
    """It is locked while its worker lives, so that the next worker can clear away a dead one's."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._own: tuple[Path, int] | None = None
        self._idle: list[tuple[Path, list[tuple[int, ...]]]] = []
        self._making = threading.Lock()
        try:
            self._folder()
        except OSError as error:
            if not is_machine_fault(error):
                raise

    def _folder(self) -> Path:
        """Made again if it has gone: people clear a full disk under running programs."""
        with self._making:
            if not (self._own and self._own[0].is_dir()):
                self.remove()
                self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
                root_lock = lock_folder(self._root.resolve(), wait=True)
                try:
                    for folder in self._root.iterdir():
                        _remove_if_orphaned(folder)
                    folder = Path(tempfile.mkdtemp(dir=self._root))
                    self._own = folder, lock_folder(folder, wait=True)
                finally:
                    os.close(root_lock)
            return self._own[0]

    @contextmanager
    def call_folder(self) -> Iterator[Path]:
        """One left untouched serves the next call. Without that, 500 packets at once take 16% longer."""
        own = self._folder()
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
        if self._own:
            remove_tree(self._own[0])
            os.close(self._own[1])
        self._own, self._idle = None, []


def _remove_if_orphaned(folder: Path) -> None:
    try:
        lock = lock_folder(folder)
    except OSError:
        return
    remove_tree(folder)
    os.close(lock)


def _stamps(folder: Path) -> list[tuple[int, ...]]:
    facts = os.lstat(folder), os.lstat(f"{folder}/{EMPTY}"), os.lstat(f"{folder}/{STATE}")
    return [(fact.st_ino, fact.st_mode, fact.st_mtime_ns, fact.st_ctime_ns) for fact in facts]


def _is_untouched(folder: Path, stamps: list[tuple[int, ...]]) -> bool:
    try:
        return _stamps(folder) == stamps
    except OSError:
        return False
