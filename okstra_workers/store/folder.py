"""A store in a folder, which several machines may have mounted."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from okstra_workers.model.errors import StoreUnavailable


class FolderStore:
    def __init__(self, root: Path, fleet_id: str) -> None:
        self._root, self._folder = root, root / fleet_id

    def prepare(self) -> None:
        with self._explained():
            if not self._root.exists():
                self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self._root / ".gitignore").write_text("*\n")  # It may lie inside a workspace.
            self._folder.mkdir(exist_ok=True)

    def put(self, name: str, data: bytes) -> None:
        """In place: nobody is told a name before this returns, and none is written twice."""
        path = self._folder / name
        with self._explained():
            # Not its parents too: the empty mount point of a share that has gone must take nothing.
            path.parent.mkdir(exist_ok=True)
            try:
                with path.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError:
                path.unlink(missing_ok=True)
                raise
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def get(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return (self._folder / name).read_bytes()
        return None

    def delete(self, name: str) -> None:
        with self._explained():
            (self._folder / name).unlink(missing_ok=True)

    def names(self) -> Iterator[str]:
        with self._explained():
            yield from (f"{path.parent.name}/{path.name}" for path in self._folder.glob("*/*"))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot use the store in {self._root}: {error.strerror}. Check that this user can write "
                "there, and that its disk has room. `okstra-workers prune --older-than 30d` frees some."
            ) from error
