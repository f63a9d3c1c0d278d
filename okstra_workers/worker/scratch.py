"""A worker's folder for the files of running calls."""

import fcntl
import os
import shutil
import tempfile
from pathlib import Path


class Scratch:
    """It is locked while its worker lives, so that the next worker can clear away a dead one's."""

    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        entrance = _locked(root, fcntl.LOCK_EX)
        try:
            for folder in root.iterdir():
                _remove_if_orphaned(folder)
            self.path = Path(tempfile.mkdtemp(dir=root))
            self._lock = _locked(self.path, fcntl.LOCK_EX)
        finally:
            os.close(entrance)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _locked(folder: Path, mode: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_if_orphaned(folder: Path) -> None:
    try:
        lock = _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
