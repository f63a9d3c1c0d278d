"""The stored form of a workspace: a version line, then each entry's header, path and content.

It holds no times or owners, so the same files always give the same bytes.
"""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import BinaryIO, NamedTuple

MB = 1024 * 1024
MAX_FILE_BYTES = 16 * MB
MAX_CHUNK_BYTES = MB
_FORMAT, _VERSION = b"okstra.snapshot.", b"v1\n"
_HEADER = struct.Struct(">cHI")
"""Kind, length of the path, length of the content."""


class Kind(Enum):
    FILE = b"f"
    EXECUTABLE = b"x"
    LINK = b"l"


class Entry(NamedTuple):
    path: str
    kind: Kind
    content: bytes


class BadArchive(Exception):
    """Damaged, unsafe, or of an unknown version."""


def is_safe_path(path: str) -> bool:
    return (
        "\0" not in path and len(path) < 4096 and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))
    )


def pack(entries: Iterable[Entry], write: Callable[[bytes], object]) -> str:
    """Hands over the archive chunk by chunk, and returns its digest."""
    digest = hashlib.sha256()
    for chunk in _chunks(entries):
        digest.update(chunk)
        write(chunk)
    return f"sha256:{digest.hexdigest()}"


def digest_of_file(archive: BinaryIO) -> str:
    archive.seek(0)
    digest = hashlib.sha256()
    while block := archive.read(256 * 1024):
        digest.update(block)
    archive.seek(0)
    return f"sha256:{digest.hexdigest()}"


def _chunks(entries: Iterable[Entry]) -> Iterator[bytes]:
    pending = bytearray(_FORMAT + _VERSION)
    for entry in entries:
        path = entry.path.encode(errors="surrogateescape")
        pending += _HEADER.pack(entry.kind.value, len(path), len(entry.content)) + path
        pending += entry.content
        # Whether a chunk ends here depends on this entry alone, so an edit leaves most chunks as they were.
        ends_chunk = zlib.crc32(path) % (MAX_CHUNK_BYTES // 2) < len(path) + len(entry.content)
        while len(pending) >= MAX_CHUNK_BYTES or (pending and ends_chunk):
            yield bytes(pending[:MAX_CHUNK_BYTES])
            del pending[:MAX_CHUNK_BYTES]
    if pending:
        yield bytes(pending)


def unpack(archive: BinaryIO, root: Path) -> None:
    """Fills the new folder `root`. Links are made last, so nothing is ever written through one."""
    root.mkdir()
    folders = {""}
    links = []
    for path, kind, size in headers(archive):
        if (folder := path.rpartition("/")[0]) not in folders:
            (root / folder).mkdir(parents=True, exist_ok=True)
            folders.add(folder)
        if kind is Kind.LINK:
            links.append((path, _read(archive, size)))
        else:
            _write_file(archive, size, f"{root}/{path}", 0o755 if kind is Kind.EXECUTABLE else 0o644)
    _make_links(root.resolve(), links)


def headers(archive: BinaryIO) -> Iterator[tuple[str, Kind, int]]:
    """Each entry's path, kind and size. The caller reads or skips its content."""
    archive.seek(0)
    if archive.readline(64) != _FORMAT + _VERSION:
        raise BadArchive("its format is not one that this worker knows; upgrade okstra-workers here")
    while header := archive.read(_HEADER.size):
        try:
            code, path_length, size = _HEADER.unpack(header)
            kind = Kind(code)
        except (struct.error, ValueError):
            raise BadArchive("an entry is damaged") from None
        path = os.fsdecode(_read(archive, path_length))
        if not is_safe_path(path) or size > MAX_FILE_BYTES:
            raise BadArchive(f"it holds the unsafe entry {path!r}")
        yield path, kind, size


def _read(archive: BinaryIO, size: int) -> bytes:
    content = archive.read(size)
    if len(content) < size:
        raise BadArchive("it is cut short")
    return content


def _write_file(archive: BinaryIO, size: int, path: str, mode: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        for start in range(0, size, MB):
            file.write(_read(archive, min(MB, size - start)))


def _make_links(root: Path, links: list[tuple[str, bytes]]) -> None:
    for path, target in links:
        if b"\0" in target:
            raise BadArchive(f"it holds the unsafe link {path!r}")
        (root / path).symlink_to(os.fsdecode(target))
    for path, _ in links:
        if not Path(os.path.realpath(root / path)).is_relative_to(root):
            raise BadArchive(f"it holds the unsafe link {path!r}")
