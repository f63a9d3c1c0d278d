"""The private folders of calls."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EMPTY = "empty"
"""Within each: the working folder of a call without tools."""


def _stamps(folder: Path) -> list[tuple[int, ...]]:
    facts = os.lstat(folder), os.lstat(f"{folder}/{EMPTY}")
    return [(fact.st_ino, fact.st_mode, fact.st_mtime_ns, fact.st_ctime_ns) for fact in facts]


class CallFolders:
    """One that a call left untouched serves the next. Without that, 500 packets at once take 16% longer."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._idle: list[tuple[Path, list[tuple[int, ...]]]] = []

    @contextmanager
    def lend(self) -> Iterator[Path]:
        try:
            folder, stamps = self._idle.pop()
        except IndexError:
            folder = Path(tempfile.mkdtemp(dir=self._root))
            (folder / EMPTY).mkdir()
            for each in (folder, folder / EMPTY):
                os.utime(each, (0, 0))  # so that a change shows, however coarse the file system's clock
            stamps = _stamps(folder)
        try:
            yield folder
        finally:
            if _is_untouched(folder, stamps):
                self._idle.append((folder, stamps))
            else:
                shutil.rmtree(folder, ignore_errors=True)


def _is_untouched(folder: Path, stamps: list[tuple[int, ...]]) -> bool:
    try:
        return _stamps(folder) == stamps
    except OSError:
        return False
