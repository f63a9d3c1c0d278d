"""Git's trees, packs and index, written from ids that we have already.

Git would hash and compress each file again, which takes longer than all the rest of a checkout.
"""

import hashlib
import os
import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path

from okstra_workers.workspace.archive import MB, Kind

MODES = {Kind.FILE: b"100644", Kind.EXECUTABLE: b"100755", Kind.LINK: b"120000"}
FOLDER_MODE = b"40000"
_TYPES = {b"commit": 1, b"tree": 2, b"blob": 3}
_INDEX_START = b"DIRC\0\0\0\2"
_STAT = struct.Struct(">10I")
_WORD = 0xFFFFFFFF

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
    held: dict[bytes, list[tuple[bytes, bytes]]] = defaultdict(list, {b"": []})
    for path, kind, blob in files:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        held[folder].append((name, b"%s %s\0%s" % (MODES[kind], name, blob)))
    for folder in list(held):
        while (folder := folder.rpartition(b"/")[0]) not in held:
            held[folder] = []
    trees = {}
    for folder in sorted(held, key=len, reverse=True):
        content = b"".join([entry for _, entry in sorted(held.pop(folder))])
        trees[os.fsdecode(folder)] = (tree := id_of(b"tree", content, algorithm)), b"tree", content
        above, _, name = folder.rpartition(b"/")
        held[above].append((name + b"/", b"%s %s\0%s" % (FOLDER_MODE, name, tree)))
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
    stem.with_suffix(".idx").write_bytes(_with_checksum(index, algorithm))


def stamp_index(index: Path, algorithm: str, stat_of: Callable[[str, bytes], tuple[int, ...] | None]) -> bool:
    """Tells git which files are as the index has them. Returns whether all are.

    For a path that has the content of that id, `stat_of` gives its mode, inode, size, mtime and ctime.
    """
    id_bytes, own = hashlib.new(algorithm, usedforsecurity=False).digest_size, index.stat()
    data = bytearray(source := index.read_bytes()[:-id_bytes])
    if not data.startswith(_INDEX_START):
        return False
    at, are_all, machine = 12, True, own.st_dev & _WORD
    for _ in range(int.from_bytes(data[8:12])):
        end = source.index(0, name := at + _STAT.size + id_bytes + 2)
        mode = int.from_bytes(source[at + 24 : at + 28])
        found = stat_of(os.fsdecode(source[name:end]), source[at + _STAT.size : name - 2])
        if found and found[0] & 0o170100 == (mode | 0o100 * (mode == 0o120000)) & 0o170100:
            times = (*divmod(found[4], 10**9), *divmod(found[3], 10**9))
            _STAT.pack_into(
                data, at, *times, machine, found[1] & _WORD, mode, own.st_uid, own.st_gid, found[2]
            )
        else:
            are_all = False
        at += (end - at + 8) & ~7
    index.write_bytes(_with_checksum(bytes(data), algorithm))
    return are_all


def _header(sort: int, size: int) -> bytes:
    header = [sort << 4 | size & 15]
    size >>= 4
    while size:
        header[-1] |= 128
        header.append(size & 127)
        size >>= 7
    return bytes(header)


def _with_checksum(data: bytes, algorithm: str) -> bytes:
    return data + hashlib.new(algorithm, data, usedforsecurity=False).digest()
