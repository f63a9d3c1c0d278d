"""Files as values: the tree that an archive holds, edits to it, and writing those to a folder."""

import os
import re
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from okstra_workers.workspace.archive import Kind, is_safe_path
from okstra_workers.workspace.objects import id_of

# What some file system takes for `.git`: NTFS drops dots and spaces, and HFS+ skips invisible characters.
_GIT_FOLDER = re.compile(r"(\A|[/\\])(\.git|git~1)[. ]*(\Z|[/\\:])", re.I)
_GIT_MODULES = re.compile(r"(\A|[/\\])(\.gitmodules|gitmod~\d|gi7eba~\d)[. ]*(\Z|[/\\:])", re.I)
_INVISIBLE = re.compile(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


class File(NamedTuple):
    kind: Kind
    content: bytes
    """For a link, its target."""

    def blob_id(self, algorithm: str = "sha1") -> str:
        return id_of(b"blob", self.content, algorithm).hex()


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


ReadChunk = Callable[[str], bytes]


class Segment(NamedTuple):
    chunks: Sequence[str]
    ends: Sequence[int]
    """Where each chunk ends."""


class Place(NamedTuple):
    """A file in an archive."""

    kind: Kind
    size: int
    segment: Segment
    offset: int
    id: bytes
    """Git's, for its content."""


class Tree:
    """An archive's files, with `edits` laid over them. Content is read on demand."""

    def __init__(self, places: Mapping[str, Place], read: ReadChunk) -> None:
        self.edits: Edits = {}
        self.places, self._read, self._last = places, read, ("", b"")

    def but(self, edits: Edits) -> "Tree":
        """With these edits in place of its own."""
        other = Tree(self.places, self._read)
        other.edits = edits
        return other

    def content(self, place: Place) -> bytes:
        (chunks, ends), at, end, parts = place.segment, place.offset, place.offset + place.size, []
        while at < end:
            number, (digest, chunk) = bisect_right(ends, at), self._last
            if digest != chunks[number]:
                self._last = chunks[number], (chunk := self._read(chunks[number]))
            start = ends[number] - len(chunk)
            parts.append(chunk[at - start : end - start])
            at = ends[number]
        return b"".join(parts)

    def read(self, path: str) -> File | None:
        if path in self.edits or path not in self.places:
            return self.edits.get(path)
        return File(self.places[path].kind, self.content(self.places[path]))

    def has(self, path: str) -> bool:
        return bool(self.edits.get(path, path in self.places))

    def paths(self) -> list[str]:
        added = (path for path in self.edits if path not in self.places)
        return [path for path in (*self.places, *added) if self.edits.get(path, True)]

    def links(self, edits: Edits) -> dict[str, str]:
        """Each link's target, after these further edits."""
        pinned = {path: self.read(path) for path, place in self.places.items() if place.kind is Kind.LINK}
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
            make_folders((root / path).parent)
            create(root / path, file)


def make_folders(folder: Path) -> None:
    """With those above it. Unlike `mkdir(parents=True)`, at any depth."""
    lacking = []
    while not folder.is_dir():
        lacking.append(folder)
        folder = folder.parent
    for each in reversed(lacking):
        each.mkdir()


def blocked_by(root: Path, path: str) -> str | None:
    """The link or file that stands where the path needs a folder."""
    for folder in reversed(list(folders_above(path))):
        try:
            if not stat.S_ISDIR(os.lstat(f"{root}/{folder}").st_mode):
                return folder
        except FileNotFoundError:
            break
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
