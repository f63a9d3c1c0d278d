"""A machine's folder of cached things and scratch space. Any number of threads and processes may share it."""

import fcntl
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from okstra_workers.process.locks import lock_folder, locked
from okstra_workers.process.removal import remove_tree

_PART_OF_DISK = 20
_IN_USE = "in-use"


class Cache:
    def __init__(self, folder: Path, max_bytes: float = 0) -> None:
        self.root = folder.resolve() / "v1"
        self._scratch = self.root / "scratch"
        self._locks = self.root / "locks"
        self._max_bytes = max_bytes

    def room(self) -> float:
        """For each kind of large thing that is kept while nobody uses it."""
        try:
            return min(self._max_bytes, shutil.disk_usage(self.root).total / _PART_OF_DISK)
        except OSError:
            return self._max_bytes

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new folder, locked while in use: one that nobody locks was left by a dead worker."""
        self.make_folders()
        with locked(self._locks / "scratch", fcntl.LOCK_SH):
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            claim = lock_folder(folder)
        try:
            yield folder
        finally:
            remove_tree(folder)
            os.close(claim)

    @contextmanager
    def using(self, names: Iterable[str]) -> Iterator[Callable[[Iterable[str]], None]]:
        """Keeps the files of these names from being evicted. Gives a way to name more."""
        with ExitStack() as stack:
            folder = None

            def hold(more: Iterable[str]) -> None:
                if folder:
                    with suppress(OSError), (folder / _IN_USE).open("a") as file:
                        file.write("".join(f"{name}\n" for name in more))

            with suppress(OSError):  # A full disk can still be read.
                folder = stack.enter_context(self.scratch())
            hold(names)
            yield hold

    def in_use(self) -> set[str]:
        names: set[str] = set()
        for file in self._scratch.glob(f"*/{_IN_USE}"):
            with suppress(OSError, ValueError):
                names.update(file.read_text().split())
        return names

    def evict(self, folder: Path) -> None:
        """Unless somebody holds it. It loses its name first, so nobody finds a part of it."""
        with suppress(OSError), ExitStack() as held:
            held.callback(os.close, lock_folder(folder))
            remove_tree(folder.rename(self._scratch / uuid.uuid4().hex))

    def remove_leftovers(self) -> None:
        self.make_folders()
        with locked(self._locks / "scratch"):
            folders = list(self._scratch.iterdir())
        for folder in folders:
            with suppress(OSError):
                claim = lock_folder(folder)
                remove_tree(folder)
                os.close(claim)

    def make_folders(self) -> None:
        """Before each use, since people clear caches under running programs."""
        with suppress(FileExistsError):  # A submitter may be the first to need state_dir.
            self.root.parent.parent.mkdir(mode=0o700, parents=True)
        for folder in (self.root, self._scratch, self._locks):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self.root / ".gitignore").exists():  # The cache may lie inside a workspace.
            (self.root / ".gitignore").write_text("*\n")


def clear_unused(cache_dir: Path, unused_for_seconds: float) -> None:
    """Removes what no run has used for so long. What a running worker is using stays."""
    cache, cutoff = Cache(cache_dir), time.time() - unused_for_seconds
    if not cache.root.is_dir():
        return
    with suppress(OSError):
        cache.remove_leftovers()
    in_use = cache.in_use()
    for entry in list(cache.root.glob("*/*")):
        if entry.parent.name in ("scratch", "locks") or entry.parent.name.endswith("-turns"):
            continue
        with suppress(OSError):
            if entry.name in in_use or (unused_for_seconds and entry.lstat().st_mtime > cutoff):
                continue
            if entry.is_dir():
                cache.evict(entry)
            else:
                entry.unlink()
