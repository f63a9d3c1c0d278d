"""A worker's folder of archives and scratch space. Any number of threads and processes may share it."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from okstra_workers.process.locks import lock_folder, locked
from okstra_workers.workspace.archive import BadArchive, digest_of_file


class Cache:
    def __init__(self, folder: Path, max_bytes: float) -> None:
        self.root = folder.resolve() / "v1"
        self._archives = self.root / "archives"
        self._scratch = self.root / "scratch"
        self._locks = self.root / "locks"
        self._max_bytes = max_bytes

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new folder, locked while in use: one that nobody locks was left by a dead worker."""
        self._make_folders()
        with locked(self._locks / "scratch", fcntl.LOCK_SH):
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            claim = lock_folder(folder)
        try:
            yield folder
        finally:
            remove_folder(folder)
            os.close(claim)

    def open_archive(
        self, digest: str, fetch: Callable[[BinaryIO], object], *, verified: bool = True
    ) -> BinaryIO:
        """The archive, fetched once however many ask. It stays readable if it is evicted.

        Without `verified`, the digest is only its name.
        """
        self._make_folders()
        path = self._path_of(digest)
        expected = digest if verified else None
        if archive := _open_verified(path, expected):
            return archive
        with locked(self._locks / path.name[:2]):
            if archive := _open_verified(path, expected):
                return archive
            with self.scratch() as folder, ExitStack() as on_failure:
                archive = on_failure.enter_context((folder / "archive").open("w+b"))
                fetch(archive)
                if digest_of_file(archive) != digest and verified:
                    raise BadArchive("what was fetched does not match the pinned digest")
                self.keep(folder / "archive", digest)
                on_failure.pop_all()
                return archive

    def keep(self, archive: Path, digest: str) -> None:
        archive.replace(self._path_of(digest))
        self._evict(spare=self._path_of(digest))
        self.remove_leftovers()

    def remove_leftovers(self) -> None:
        self._make_folders()
        with locked(self._locks / "scratch"):
            folders = list(self._scratch.iterdir())
        for folder in folders:
            with suppress(OSError):
                claim = lock_folder(folder)
                remove_folder(folder)
                os.close(claim)

    def _evict(self, spare: Path) -> None:
        archives = []
        for path in self._archives.iterdir():
            with suppress(FileNotFoundError):
                archives.append((path.stat(), path))
        total = 0
        for found, path in sorted(archives, key=lambda archive: -archive[0].st_mtime_ns):
            total += found.st_size
            if total > self._max_bytes and path != spare:
                path.unlink(missing_ok=True)

    def _path_of(self, digest: str) -> Path:
        name = digest.removeprefix("sha256:")
        if len(name) != 64 or name.strip("0123456789abcdef"):
            raise BadArchive(f"{digest!r} is not a digest")
        return self._archives / name

    def _make_folders(self) -> None:
        """Before each use, since people clear caches under running programs."""
        for folder in (self.root, self._archives, self._scratch, self._locks):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self.root / ".gitignore").exists():  # The cache may lie inside a workspace.
            (self.root / ".gitignore").write_text("*\n")


def clear_unused(cache_dir: Path, unused_for_seconds: float) -> None:
    """Removes what no run has used for so long. What a running worker is using stays."""
    cache, cutoff = Cache(cache_dir, 0), time.time() - unused_for_seconds
    if not cache.root.is_dir():
        return
    cache.remove_leftovers()
    for entry in list(cache.root.glob("*/*")):
        if entry.parent.name in ("scratch", "locks") or entry.parent.name.endswith("-turns"):
            continue
        with suppress(OSError):  # It is in use, or gone.
            if entry.lstat().st_mtime > cutoff:
                continue
            if not entry.is_dir():
                entry.unlink()
                continue
            with ExitStack() as held:
                held.callback(os.close, lock_folder(entry))
                entry.rename(held.enter_context(cache.scratch()) / "evicted")


def _open_verified(path: Path, digest: str | None) -> BinaryIO | None:
    try:
        archive = path.open("rb")
    except FileNotFoundError:
        return None
    if digest and digest_of_file(archive) != digest:
        archive.close()
        return None
    os.utime(archive.fileno())
    return archive


def remove_folder(folder: Path) -> None:
    """Never raises: what an attempt left must not cost it its result."""
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists() and not folder.is_symlink():
            _make_writable(folder)
            shutil.rmtree(folder, ignore_errors=True)


def _make_writable(folder: Path) -> None:
    folder.chmod(stat.S_IRWXU)
    for child in folder.iterdir():
        if stat.S_ISDIR(child.lstat().st_mode):
            _make_writable(child)
