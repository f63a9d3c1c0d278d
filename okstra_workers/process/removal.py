"""Removing what a model's code has touched: at any depth, and whatever its modes.

`shutil.rmtree` recurses, and holds a descriptor for each level. This holds two, and builds no path.
"""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: Path) -> bool:
    """A folder, a file or a link. It follows no link and never raises. Tells whether the path is gone."""
    with suppress(OSError):
        if stat.S_ISDIR(path.lstat().st_mode):
            _empty(path)
            path.rmdir()
        else:
            path.unlink()
    return not os.path.lexists(path)


@contextmanager
def temporary_folder(parent: Path | str | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        remove_tree(folder)


def _empty(top: Path) -> None:
    here = _enter(str(top), None)
    try:
        levels = [("", os.fstat(here), _unlink_files(here))]
        while True:
            name, _, folders = levels[-1]
            if folders:
                with suppress(OSError):
                    here, outer = _enter(inner := folders.pop(), here), here
                    os.close(outer)
                    levels.append((inner, os.fstat(here), _unlink_files(here)))
                continue
            levels.pop()
            if not levels:
                return
            here, left = os.open("..", _FOLDER, dir_fd=here), here
            os.close(left)
            if not os.path.samestat(os.fstat(here), levels[-1][1]):
                return  # It was moved meanwhile, so `..` is somebody else's.
            with suppress(OSError):
                os.rmdir(name, dir_fd=here)
    finally:
        os.close(here)


def _enter(name: str, parent: int | None) -> int:
    try:
        folder = os.open(name, _FOLDER, dir_fd=parent)
    except PermissionError:
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
        folder = os.open(name, _FOLDER, dir_fd=parent)
    with suppress(OSError):
        if ~os.fstat(folder).st_mode & stat.S_IRWXU:
            os.fchmod(folder, stat.S_IRWXU)
    return folder


def _unlink_files(folder: int) -> list[str]:
    """Gives the names of the folders in it."""
    folders = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in list(entries):
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                else:
                    os.unlink(entry.name, dir_fd=folder)
    return folders
