"""What is in a checkout now, by names and stat alone. No link is followed."""

import errno
import os
import stat
import struct
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from okstra_workers.model.errors import InvalidInput
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.workspace.patterns import Patterns
from okstra_workers.workspace.plumbing import TOOL_CACHES
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import is_git_path
from okstra_workers.workspace.worktree import Scope

COARSEST_CLOCK_SECONDS = 2.5
_CACHES = Patterns(TOOL_CACHES)
_STAMP = struct.Struct("<IQQQQ")
_ALL_BITS = 2**64 - 1

Stamp = bytes
"""Mode, inode, size, mtime and ctime. No program can set the last, so a change shows even where size and
mtime were put back. They are packed, since each slot holds one for each file."""

fields_of = _STAMP.unpack


def stamp_of(found: os.stat_result) -> Stamp:
    times = found.st_mtime_ns & _ALL_BITS, found.st_ctime_ns & _ALL_BITS
    return _STAMP.pack(found.st_mode, found.st_ino, found.st_size, *times)


def mode_of(stamp: Stamp) -> int:
    return int(fields_of(stamp)[0])


@dataclass
class Survey:
    files: dict[str, Stamp] = field(default_factory=dict)
    """All but folders."""
    folders: dict[str, Stamp] = field(default_factory=dict)
    """The top is `.`."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Folders, each with why."""
    ignored: set[str] = field(default_factory=set)
    """What the workspace's own rules left out, other than tools' caches. A folder ends in a slash."""

    def size(self) -> int:
        return sum(fields_of(stamp)[2] for stamp in self.files.values())

    def problems(self) -> list[str]:
        return list(self.unreadable.values())


def survey(root: Path, tracked: Iterable[str] | None = None, known: Mapping[str, Stamp] = {}) -> Survey:
    """Given the files and folders that were handed out, it leaves out `.git` and what is new and ignored.

    A file that is `known` keeps that stamp.
    """
    found = Survey()
    top = None if tracked is None else Scope(tracked=set(tracked), ignore=(_CACHES,))
    pending = [(".", top)]
    while pending:
        folder, scope = pending.pop()
        try:
            pending += _visit(root, folder, scope, found, known)
        except InvalidInput as error:
            found.unreadable[folder] = str(error)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG and top and folder not in top.tracked:
                found.ignored.add(f"{printable(folder, 200)}/")  # No patch could be applied so deep.
            elif is_machine_fault(error):
                raise
            else:
                found.unreadable[folder] = (
                    f"{printable(folder)} cannot be read. Restore it and its permissions."
                )
    return found


def first_survey(root: Path, tracked: Iterable[str] | None = None, known: Mapping[str, Stamp] = {}) -> Survey:
    """Returns once the disk's clock has moved on, since a write within the same tick would leave no mark."""
    probe, deadline = root.parent / "clock", time.monotonic() + COARSEST_CLOCK_SECONDS
    probe.touch()
    newest, found = probe.stat().st_ctime_ns, survey(root, tracked, known)
    probe.touch()
    while probe.stat().st_ctime_ns <= newest and time.monotonic() < deadline:
        time.sleep(0.001)
        probe.touch()
    probe.unlink()
    return found


def visible_files(root: Path, handed_out: Survey) -> set[str]:
    found = survey(root, [*handed_out.files, *handed_out.folders]).files
    return {
        path for path, stamp in found.items() if stat.S_IFMT(mode_of(stamp)) in (stat.S_IFREG, stat.S_IFLNK)
    }


def _visit(
    root: Path, folder: str, scope: Scope | None, found: Survey, known: Mapping[str, Stamp]
) -> list[tuple[str, Scope | None]]:
    place, prefix = f"{root}/{folder}", "" if folder == "." else f"{folder}/"
    found.folders[folder] = stamp_of(os.lstat(place if prefix else root))
    if not stat.S_ISDIR(mode_of(found.folders[folder])):
        raise NotADirectoryError(folder)
    with os.scandir(place) as listing:
        children = list(listing)
    if scope:
        # Such as Cargo's target folder. Programs mark their caches with this file.
        if prefix and folder not in scope.tracked and any(each.name == "CACHEDIR.TAG" for each in children):
            return []
        if any(each.name.lower() == ".gitignore" for each in children):
            scope = scope.with_rules_of(Path(place))
    inner = []
    for child in children:
        path, is_folder = sys.intern(prefix + child.name), child.is_dir(follow_symlinks=False)
        if scope and is_git_path(child.name):
            continue
        if scope and scope.ignores(child.name, is_folder):
            if not (_CACHES.decide(child.name, is_folder) or os.path.lexists(f"{child.path}/CACHEDIR.TAG")):
                found.ignored.add(path + "/" * is_folder)
        elif is_folder:
            inner.append((path, scope and scope.inside(child.name)))
        elif stamp := known.get(path):
            found.files[path] = stamp
        else:
            with suppress(FileNotFoundError):
                found.files[path] = stamp_of(child.stat(follow_symlinks=False))
    return inner
