"""Joins successive patches to one file in git's binary form, without the file that the first was made on."""

import base64
import re
import zlib
from bisect import bisect, bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from okstra_workers.workspace.patches import BadPatch, FilePatch, hunks_of

_BLOCK = re.compile(rb"(?m)^(literal|delta) (\d{1,10})\n((?:.+\n)+)")
_LENGTHS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_LONGEST_COPY, _LONGEST_INSERT = 0xFFFF, 0x7F

NOTHING = b"literal 0\nHcmV?d00001"

Pieces = list[bytes | range]
"""A file. A range stands for those bytes of the version that nobody has shown."""


def joined(parts: Sequence[FilePatch]) -> bytes:
    """The hunks of one patch that does what they do in turn. Git can do without the one that undoes it."""
    if (forward := _block(parts, backwards=False)) is None:
        raise BadPatch("it changes by lines a file that another packet changed by bytes, or the reverse")
    return b"GIT binary patch\n" + forward + (_block(parts[::-1], backwards=True) or b"")


def _block(parts: Sequence[FilePatch], *, backwards: bool) -> bytes | None:
    pieces: Pieces | None = None
    size = 0
    for number, part in enumerate(parts):
        # A file that becomes a link is written as a deletion and a creation.
        section = re.split(rb"(?m)^(?=diff --git )", part.text)[1 if backwards else -1]
        blocks = _BLOCK.findall(section.partition(b"\nGIT binary patch\n")[2])
        if blocks and len(blocks) > backwards:
            kind, data = _decoded(*blocks[backwards])
            if kind == b"literal":
                pieces = [data]
            elif pieces is not None or not any(each.old_id for each in parts[:number]):
                size = _numbers(iter(data))[0] if pieces is None else size
                pieces = _after_delta([range(size)] if pieces is None else pieces, data)
        elif re.search(rb"(?m)^(new|deleted) file mode ", section):
            is_made = (b"\nnew file mode " in section) != backwards
            pieces = _after_hunks([], section, backwards=backwards) if is_made else []
        elif part.old_id:
            pieces = None if pieces is None else _after_hunks(pieces, section, backwards=backwards)
    if pieces is None:
        return None
    if (content := _content(pieces)) is not None:
        return _encoded(b"literal", content)
    return _encoded(b"delta", b"".join(_delta(size, pieces)))


def _content(pieces: Pieces) -> bytes | None:
    known = [piece for piece in pieces if isinstance(piece, bytes)]
    return b"".join(known) if len(known) == len(pieces) else None


def _after_hunks(pieces: Pieces, section: bytes, *, backwards: bool) -> Pieces | None:
    if (content := _content(pieces)) is None:
        return None
    lines, shift = re.findall(rb"[^\n]*\n|[^\n]+", content), 0
    for start, hunk in hunks_of(section):
        old, new = ([text for sign, text in hunk if sign != other] for other in (b"+", b"-"))
        if backwards:  # The hunks above are undone by now, so this one is where it first was.
            lines[start : start + len(new)] = old
        else:
            lines[start + shift : start + shift + len(old)] = new
            shift += len(new) - len(old)
    return [b"".join(lines)]


def _numbers(delta: Iterator[int]) -> list[int]:
    """The sizes before and after, with which a delta starts."""
    sizes = [0, 0]
    for which in (0, 1):
        for place, byte in enumerate(delta):
            sizes[which] |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
    return sizes


def _after_delta(before: Pieces, data: bytes) -> Pieces:
    delta, starts = iter(data), [0, *accumulate(map(len, before))]
    _numbers(delta)
    after: Pieces = []
    for code in delta:
        if code < 0x80:
            after.append(bytes(islice(delta, code)))
            continue
        fields = bytes(next(delta, 0) if code >> bit & 1 else 0 for bit in range(7))
        start = int.from_bytes(fields[:4], "little")
        stop = start + (int.from_bytes(fields[4:], "little") or 0x10000)
        for at in range(bisect(starts, start) - 1, min(bisect_left(starts, stop), len(before))):
            after.append(before[at][max(start - starts[at], 0) : stop - starts[at]])
    return after


def _delta(size: int, pieces: Pieces) -> Iterator[bytes]:
    for number in (size, sum(map(len, pieces))):
        groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
        yield bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
    for piece in pieces:
        step = _LONGEST_INSERT if isinstance(piece, bytes) else _LONGEST_COPY
        for cut in (piece[at : at + step] for at in range(0, len(piece), step)):
            if isinstance(cut, bytes):
                yield bytes([len(cut)]) + cut
            else:
                yield b"\xbf" + cut.start.to_bytes(4, "little") + len(cut).to_bytes(2, "little")


def _decoded(kind: bytes, size: bytes, lines: bytes) -> tuple[bytes, bytes]:
    try:
        packed = b"".join(
            base64.b85decode(line[1:])[: _LENGTHS.index(line[0]) + 1] for line in lines.splitlines()
        )
        return kind, zlib.decompressobj().decompress(packed, int(size) + 1)
    except (ValueError, zlib.error):
        raise BadPatch("it is damaged") from None


def _encoded(kind: bytes, data: bytes) -> bytes:
    packed, most = zlib.compress(data), len(_LENGTHS)
    cuts = (packed[at : at + most] for at in range(0, len(packed), most))
    lines = (b"%c%s\n" % (_LENGTHS[len(cut) - 1], base64.b85encode(cut, pad=True)) for cut in cuts)
    return b"%s %d\n%s\n" % (kind, len(data), b"".join(lines))
