"""A worker's folder for the files of running calls."""

import os
import shutil
import tempfile
from pathlib import Path

from okstra_workers.process.locks import lock_folder


class Scratch:
    """It is locked while its worker lives, so that the next worker can clear away a dead one's."""

    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        root_lock = lock_folder(root.resolve(), wait=True)
        try:
            for folder in root.iterdir():
                _remove_if_orphaned(folder)
            self.path = Path(tempfile.mkdtemp(dir=root))
            self._lock = lock_folder(self.path, wait=True)
        finally:
            os.close(root_lock)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _remove_if_orphaned(folder: Path) -> None:
    try:
        lock = lock_folder(folder)
    except OSError:
        return
    shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
