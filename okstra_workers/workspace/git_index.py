"""Git's index, given the stamps that we have already. Git would read each file again to make them."""

import hashlib
import struct
import sys
from collections.abc import Mapping
from pathlib import Path

from okstra_workers.workspace.objects import MODES, with_checksum
from okstra_workers.workspace.survey import Stamp, fields_of
from okstra_workers.workspace.trees import Place

_INDEX_START = b"DIRC\0\0\0\2"
_INDEX_MODES = {kind: int(mode, 8) for kind, mode in MODES.items()}
_STAT = struct.Struct(">10I")
_NAMES = sys.getfilesystemencoding()
_WORD = 0xFFFFFFFF


def stamp_index(
    index: Path, algorithm: str, places: Mapping[str, Place], stamps: Mapping[str, Stamp]
) -> bool:
    """Tells git which files are as the index has them, among those with stamps. Returns whether all are."""
    id_bytes, own = hashlib.new(algorithm, usedforsecurity=False).digest_size, index.stat()
    data = bytearray(source := index.read_bytes()[:-id_bytes])
    if not data.startswith(_INDEX_START):
        return False
    head, user, group = struct.Struct(f">24xI12x{id_bytes}s2x"), own.st_uid, own.st_gid
    at, are_all, disk = 12, True, own.st_dev & _WORD
    for _ in range(int.from_bytes(data[8:12])):
        (mode, blob), end = head.unpack_from(source, at), source.index(0, at + head.size)
        stamp = stamps.get(path := source[at + head.size : end].decode(_NAMES, "surrogateescape"))
        if stamp and (place := places[path]).id == blob and _INDEX_MODES[place.kind] == mode:
            _, inode, size, mtime, ctime = fields_of(stamp)
            times = divmod(ctime, 10**9) + divmod(mtime, 10**9)
            _STAT.pack_into(data, at, *times, disk, inode & _WORD, mode, user, group, size)
        else:
            are_all = False
        at += (end - at + 8) & ~7
    index.write_bytes(with_checksum(bytes(data), algorithm))
    return are_all
