"""Git's trees and packs, written from ids that we have already.

Git would hash and compress each file again, which takes longer than all the rest of a checkout.
"""

import hashlib
import os
import struct
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from okstra_workers.workspace.archive import MB, Kind

MODES = {Kind.FILE: b"100644", Kind.EXECUTABLE: b"100755", Kind.LINK: b"120000"}
FOLDER_MODE = b"40000"
_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3}
_NAMES = sys.getfilesystemencoding()

GitObject = tuple[bytes, bytes, bytes]
"""Its id, type and content."""


def algorithm_of(commit: str | None) -> str:
    return "sha256" if len(commit or "") == 64 else "sha1"


def id_of(sort: bytes, content: bytes, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm, b"%s %d\0" % (sort, len(content)), usedforsecurity=False)
    digest.update(content)
    return digest.digest()


def trees_of(files: Iterable[tuple[str, Kind, bytes]], algorithm: str) -> dict[str, GitObject]:
    """From each file's path, kind and id, the tree of each folder. The top's name is empty."""
    held: dict[str, dict[bytes, bytes]] = defaultdict(dict, {"": {}})
    for path, kind, blob in files:
        folder, _, name = path.rpartition("/")
        stored = name.encode(_NAMES, "surrogateescape")
        held[folder][stored] = b"%s %s\0%s" % (MODES[kind], stored, blob)
    for folder in list(held):
        while (folder := folder.rpartition("/")[0]) not in held:
            held[folder] = {}
    trees = {}
    for folder in sorted(held, key=len, reverse=True):
        entries, (above, _, name) = held.pop(folder), folder.rpartition("/")
        content = b"".join(map(entries.__getitem__, sorted(entries)))
        trees[folder] = (tree := id_of(b"tree", content, algorithm)), b"tree", content
        held[above][os.fsencode(name) + b"/"] = b"%s %s\0%s" % (FOLDER_MODE, os.fsencode(name), tree)
    return trees


def write_pack(stem: Path, count: int, objects: Iterable[GitObject], algorithm: str) -> None:
    """Writes `count` different objects, of under 2 GB in all, as `stem`.pack and .idx. It compresses none."""
    digest, listed = hashlib.new(algorithm, usedforsecurity=False), []
    with stem.with_suffix(".pack").open("xb", buffering=MB) as pack:
        digest.update(start := struct.pack(">4sII", b"PACK", 2, count))
        offset = pack.write(start)
        for name, sort, content in objects:
            stored = _header(_TYPES[sort], len(content)) + zlib.compress(content, 0, 9)
            digest.update(stored)
            listed.append((name, zlib.crc32(stored), offset))
            offset += pack.write(stored)
        pack.write(digest.digest())
    listed.sort()
    starting = Counter(name[0] for name, _, _ in listed)
    index = b"".join(
        [
            struct.pack(">4s257I", b"\xfftOc", 2, *accumulate(starting[byte] for byte in range(256))),
            *(name for name, _, _ in listed),
            struct.pack(f">{2 * count}I", *(each[1] for each in listed), *(each[2] for each in listed)),
            digest.digest(),
        ]
    )
    stem.with_suffix(".idx").write_bytes(with_checksum(index, algorithm))


def _header(sort: int, size: int) -> bytes:
    header = [sort << 4 | size & 15]
    size >>= 4
    while size:
        header[-1] |= 128
        header.append(size & 127)
        size >>= 7
    return bytes(header)


def with_checksum(data: bytes, algorithm: str) -> bytes:
    return data + hashlib.new(algorithm, data, usedforsecurity=False).digest()
