"""Walking and copying what a set-up made. Both give way at once when they are stopped."""

import os
import shutil
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from okstra_workers.process.locks import Stopped
from okstra_workers.process.removal import remove_tree


def walk(root: Path, stop: threading.Event) -> Iterator[tuple[str, os.stat_result]]:
    """Relative paths, each folder before what it holds. Links are not followed."""
    pending = [""]
    while pending:
        folder = pending.pop()
        with os.scandir(root / folder) as listing:
            entries = list(listing)
        for entry in entries:
            if stop.is_set():
                raise Stopped
            found = entry.stat(follow_symlinks=False)
            yield folder + entry.name, found
            if stat.S_ISDIR(found.st_mode):
                pending.append(f"{folder}{entry.name}/")


def remove_entry(path: Path) -> None:
    if not remove_tree(path):
        raise OSError(f"{path} cannot be removed")


def copy_tree(source: Path, target: Path, stop: threading.Event) -> None:
    """Replaces what is there, and never writes through a link. Sockets and pipes are left out."""
    new_folders = set()
    for path, found in walk(source, stop):
        old, new, is_folder = f"{source}/{path}", f"{target}/{path}", stat.S_ISDIR(found.st_mode)
        if path.rpartition("/")[0] not in new_folders:
            if is_folder and (place := Path(new)).is_dir() and not place.is_symlink():
                continue
            remove_entry(Path(new))
        if is_folder:
            Path(new).mkdir()
            new_folders.add(path)
        elif stat.S_ISLNK(found.st_mode):
            shutil.copyfile(old, new, follow_symlinks=False)
        elif stat.S_ISREG(found.st_mode):
            shutil.copy2(old, new)
