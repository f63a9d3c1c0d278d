"""A process's private folder. It is locked while that lives, so that the next can clear away a dead one's."""

import os
import tempfile
import threading
from pathlib import Path

from okstra_workers.process.locks import lock_folder
from okstra_workers.process.removal import remove_tree


class OwnFolder:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._own: tuple[Path, int] | None = None
        self._making = threading.Lock()

    def path(self) -> Path:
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

    def remove(self) -> None:
        if self._own:
            remove_tree(self._own[0])
            os.close(self._own[1])
        self._own = None


def _remove_if_orphaned(folder: Path) -> None:
    try:
        lock = lock_folder(folder)
    except OSError:
        return
    remove_tree(folder)
    os.close(lock)
