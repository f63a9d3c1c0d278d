"""Files as values: the tree that an archive holds, edits to it, and writing those to a folder."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from okstra_workers.workspace.archive import Kind, headers, is_safe_path

# What some file system takes for `.git`: NTFS drops dots and spaces, and HFS+ skips invisible characters.
_GIT_FOLDER = re.compile(r"(\A|[/\\])(\.git|git~1)[. ]*(\Z|[/\\:])", re.I)
_GIT_MODULES = re.compile(r"(\A|[/\\])(\.gitmodules|gitmod~\d|gi7eba~\d)[. ]*(\Z|[/\\:])", re.I)
_INVISIBLE = re.compile(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


class File(NamedTuple):
    kind: Kind
    content: bytes
    """For a link, its target."""

    def blob_id(self, algorithm: str = "sha1") -> str:
        blob = b"blob %d\0" % len(self.content) + self.content
        return hashlib.new(algorithm, blob, usedforsecurity=False).hexdigest()


Edits = Mapping[str, File | None]
"""What each path is to hold. None deletes it."""


def is_git_path(path: str) -> bool:
    return bool(_GIT_FOLDER.search(_INVISIBLE.sub("", path)))


def git_accepts(path: str, kind: Kind = Kind.FILE) -> bool:
    if kind is Kind.LINK and _GIT_MODULES.search(_INVISIBLE.sub("", path)):
        return False
    return is_safe_path(path) and not is_git_path(path)


def folders_above(path: str) -> Iterator[str]:
    """The nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


class Tree:
    """An open archive's files, with `edits` laid over them. Content is read on demand."""

    def __init__(self, archive: BinaryIO) -> None:
        self.edits: Edits = {}
        self._archive = archive
        self._places: dict[str, tuple[Kind, int, int]] = {}
        for path, kind, size in headers(archive):
            self._places[path] = kind, size, archive.seek(size, os.SEEK_CUR) - size

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            del self._places[path]

    def read(self, path: str) -> File | None:
        if path in self.edits or path not in self._places:
            return self.edits.get(path)
        kind, size, offset = self._places[path]
        return File(kind, os.pread(self._archive.fileno(), size, offset))

    def paths(self) -> list[str]:
        return [path for path in {**self._places, **self.edits} if self.edits.get(path, True)]

    def items(self) -> Iterator[tuple[str, File]]:
        return ((path, file) for path in {**self._places, **self.edits} if (file := self.read(path)))

    def links(self, edits: Edits) -> dict[str, str]:
        """Each link's target, after these further edits."""
        pinned = {path: self.read(path) for path, place in self._places.items() if place[0] is Kind.LINK}
        return links_among({**pinned, **self.edits, **edits})


def links_among(files: Edits) -> dict[str, str]:
    return {
        path: os.fsdecode(file.content) for path, file in files.items() if file and file.kind is Kind.LINK
    }


def write_edits(root: Path, edits: Edits) -> None:
    """For a folder of our own: a failure leaves it half written."""
    for path in edits:
        place = root / path
        if not blocked_by(root, path) and (place.is_symlink() or place.is_file()):
            place.unlink()
    for path in edits:
        remove_empty_folders(root, path)
    for path, file in edits.items():
        if file:
            if blocked_by(root, path):
                raise FileExistsError(path)
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            create(root / path, file)


def blocked_by(root: Path, path: str) -> str | None:
    """The link or file that stands where the path needs a folder."""
    for folder in reversed(list(folders_above(path))):
        place = root / folder
        if place.is_symlink() or (place.exists() and not place.is_dir()):
            return folder
    return None


def remove_empty_folders(root: Path, path: str) -> None:
    if not blocked_by(root, path):
        with suppress(OSError):
            for folder in folders_above(path):
                (root / folder).rmdir()


def create(place: Path, file: File) -> None:
    if file.kind is Kind.LINK:
        place.symlink_to(os.fsdecode(file.content))
        return
    mode = 0o777 if file.kind is Kind.EXECUTABLE else 0o666
    with os.fdopen(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
        stream.write(file.content)
