"""What is in a checkout now, by names and stat alone. No link is followed."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from okstra_workers.workspace.patterns import Patterns
from okstra_workers.workspace.plumbing import TOOL_CACHES
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import is_git_path
from okstra_workers.workspace.worktree import Scope

_COARSEST_CLOCK_SECONDS = 2.5
_CACHES = Patterns(TOOL_CACHES)


class Stamp(NamedTuple):
    """No program can set a ctime, so a change shows even where size and mtime were put back."""

    mode: int
    inode: int
    size: int
    mtime: int
    ctime: int


def stamp_of(found: os.stat_result) -> tuple[int, ...]:
    return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@dataclass
class Survey:
    files: dict[str, Stamp] = field(default_factory=dict)
    """All but folders."""
    folders: dict[str, Stamp] = field(default_factory=dict)
    """The top is `.`."""
    unreadable: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)
    """What the workspace's own rules left out, other than tools' caches. A folder ends in a slash."""

    def problems(self) -> list[str]:
        return [
            f"{printable(path)} cannot be read. Restore it and its permissions." for path in self.unreadable
        ]


def survey(root: Path, tracked: Iterable[str] | None = None) -> Survey:
    """Given the files and folders that were handed out, it leaves out `.git` and what is new and ignored."""
    found = Survey()
    scope = None if tracked is None else Scope(tracked=set(tracked), ignore=(_CACHES,))
    pending = [(".", scope)]
    while pending:
        folder, scope = pending.pop()
        try:
            pending += _visit(root, folder, scope, found)
        except OSError:
            found.unreadable.append(folder)
    return found


def first_survey(root: Path, tracked: Iterable[str] | None = None) -> Survey:
    """Returns once the disk's clock has moved on, since a write within the same tick would leave no mark."""
    found = survey(root, tracked)
    newest = max(stamp.ctime for stamp in (*found.files.values(), *found.folders.values()))
    probe, deadline = root.parent / "clock", time.monotonic() + _COARSEST_CLOCK_SECONDS
    probe.touch()
    while probe.stat().st_ctime_ns <= newest and time.monotonic() < deadline:
        time.sleep(0.001)
        probe.touch()
    probe.unlink()
    return found


def visible_files(root: Path, handed_out: Survey) -> set[str]:
    found = survey(root, [*handed_out.files, *handed_out.folders]).files
    return {path for path, stamp in found.items() if stat.S_ISREG(stamp.mode) or stat.S_ISLNK(stamp.mode)}


def _visit(root: Path, folder: str, scope: Scope | None, found: Survey) -> list[tuple[str, Scope | None]]:
    place, prefix = root / folder, "" if folder == "." else f"{folder}/"
    found.folders[folder] = Stamp(*stamp_of(place.lstat()))
    if not stat.S_ISDIR(found.folders[folder].mode):
        raise NotADirectoryError(folder)
    # Such as Cargo's target folder. Programs mark their caches with this file.
    if scope and folder != "." and folder not in scope.tracked and (place / "CACHEDIR.TAG").exists():
        return []
    scope = scope and scope.with_rules_of(place)
    inner = []
    with os.scandir(place) as listing:
        for child in listing:
            is_folder = child.is_dir(follow_symlinks=False)
            if scope and is_git_path(child.name):
                continue
            if scope and scope.ignores(child.name, is_folder):
                if not (
                    _CACHES.decide(child.name, is_folder) or os.path.lexists(f"{child.path}/CACHEDIR.TAG")
                ):
                    found.ignored.add(prefix + child.name + "/" * is_folder)
            elif is_folder:
                inner.append((prefix + child.name, scope and scope.inside(child.name)))
            else:
                with suppress(FileNotFoundError):
                    found.files[prefix + child.name] = Stamp(*stamp_of(child.stat(follow_symlinks=False)))
    return inner
