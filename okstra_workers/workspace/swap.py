"""Writes edits into a user's folder so that any failure, Ctrl-C included, puts back what was there."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from okstra_workers.model.errors import Conflict, OkstraError
from okstra_workers.process.removal import remove_tree
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import (
    Edits,
    File,
    blocked_by,
    create,
    folders_above,
    make_folders,
    remove_empty_folders,
)

_Undo = list[Callable[[], object]]


def swap_in(root: Path, edits: Edits) -> None:
    # Inside the folder, so that every step is a rename on one disk.
    stage = Path(tempfile.mkdtemp(prefix=".okstra-apply-", dir=root))
    undo: _Undo = []
    try:
        _swap(root, edits, stage, undo)
    except BaseException:
        _roll_back(undo, stage)
        raise
    remove_tree(stage)
    for path in edits:
        remove_empty_folders(root, path)


def _swap(root: Path, edits: Edits, stage: Path, undo: _Undo) -> None:
    replaced = {path for path in edits if not blocked_by(root, path) and _is_file_or_link(root / path)}
    for number, (path, file) in enumerate(edits.items()):
        if file:
            _prepare(stage / f"new-{number}", file, root / path if path in replaced else None)
    for path in replaced:
        make_folders((stage / "old" / path).parent)
        _move(root / path, stage / "old" / path, undo)
    for number, (path, file) in enumerate(edits.items()):
        if file:
            _make_room(root, path, stage / f"empty-{number}", undo)
            _move(stage / f"new-{number}", root / path, undo)


def _prepare(staged: Path, file: File, replaces: Path | None) -> None:
    create(staged, file)
    if replaces and not replaces.is_symlink() and file.kind is not Kind.LINK:
        old = replaces.stat()
        mode = stat.S_IMODE(old.st_mode)
        if bool(mode & stat.S_IXUSR) != (file.kind is Kind.EXECUTABLE):
            mode = mode & ~0o111 if file.kind is Kind.FILE else mode | (mode & 0o444) >> 2
        with suppress(OSError):
            os.chown(staged, old.st_uid, old.st_gid)
        staged.chmod(mode)


def _make_room(root: Path, path: str, aside: Path, undo: _Undo) -> None:
    place = root / path
    obstacle = blocked_by(root, path)
    if not obstacle and os.path.lexists(place):
        if _is_file_or_link(place) or any(map(_is_file_or_link, place.rglob("*"))):
            obstacle = path
        else:
            _move(place, aside, undo)
    if obstacle:
        raise Conflict(
            f"The patch cannot write {printable(path)}: {printable(obstacle)} is in the way, and no link is "
            "followed. Nothing was changed. Move it away, or use --branch NAME."
        )
    for folder in reversed(list(folders_above(path))):
        if not (root / folder).exists():
            undo.append((root / folder).rmdir)
            (root / folder).mkdir()


def _move(source: Path, target: Path, undo: _Undo) -> None:
    undo.append(partial(target.rename, source))  # First, since an interrupt may come between the two.
    source.rename(target)


def _roll_back(undo: _Undo, stage: Path) -> None:
    try:
        for step in reversed(undo):
            with suppress(FileNotFoundError):
                step()
    except OSError as error:
        raise OkstraError(
            f"The patch failed, and could not be undone: {error}. Your files are in {stage / 'old'}."
        ) from error
    remove_tree(stage)


def _is_file_or_link(place: Path) -> bool:
    return os.path.lexists(place) and not stat.S_ISDIR(place.lstat().st_mode)
