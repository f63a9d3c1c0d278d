"""Merges patches without the files that they change, from the lines that the patches themselves show.

A file that several patches touch is kept as a weave: every line that it ever had, in order, with the patches
that added and removed it. That gives the version that each patch was made on, and the sum of them all.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from okstra_workers.workspace.binary_patches import NOTHING, joined
from okstra_workers.workspace.patches import BadPatch, FilePatch, hunks_of, quoted, split_patch
from okstra_workers.workspace.trees import folders_above

_CONTEXT = 3
_LINK = b"120000"
_NEW_MODE = re.compile(rb"(?m)^(?:new mode|new file mode) (\d+)$")

Names = frozenset[str]


class Clash(Exception):
    def __init__(self, path: str = "") -> None:
        self.path = path


class _Line(NamedTuple):
    text: bytes | None = None
    """None until a patch shows it."""
    added_by: Names = frozenset()
    removed_by: Names = frozenset()

    def is_in(self, patches: Names) -> bool:
        is_added = not self.added_by or not self.added_by.isdisjoint(patches)
        return is_added and self.removed_by.isdisjoint(patches)

    def is_changed_beside(self, patches: Names) -> bool:
        return any(by and by.isdisjoint(patches) for by in (self.added_by, self.removed_by))


class _Placed(NamedTuple):
    name: str
    upstream: Names
    part: FilePatch


@dataclass(frozen=True)
class _File:
    parts: tuple[_Placed, ...]
    lines: list[_Line] | None = None
    """None for a single part, and where one is binary or the file is a link only at times."""
    binary: bytes = b""
    """The hunks of several parts, in the second case."""

    @property
    def path(self) -> str:
        moved = [each.part.new_path for each in self.parts if each.part.new_path != each.part.old_path]
        return moved[-1] if moved else self.parts[0].part.new_path

    @property
    def exists(self) -> bool:
        return not self.parts[-1].part.deletes


@dataclass
class Weaver:
    _files: list[_File] = field(default_factory=list)
    _by_path: dict[str, int] = field(default_factory=dict)
    """Also by the paths that a file has been moved from."""
    _folders: set[str] = field(default_factory=set)

    def add(self, name: str, patch: str, upstream: Collection[str]) -> None:
        """`upstream` names the patches that it was made on. Raises Clash or BadPatch, and changes nothing."""
        upstream = frozenset(upstream)
        changed: list[tuple[int | None, _File]] = []
        parts = split_patch(patch.encode())
        vacated = {part.old_path for part in parts if part.deletes or part.old_path != part.new_path}
        for part in parts:
            number, placed = self._number_of(part), _Placed(name, upstream, part)
            try:
                file = _File((placed,)) if number is None else _extended(self._files[number], placed)
                if file.exists and (part.creates or part.old_path != part.new_path):
                    self._check_place(file.path, number, vacated)
            except Clash:
                raise Clash(part.old_path) from None
            changed.append((number, file))
        for number, file in changed:
            place = len(self._files) if number is None else number
            self._files[place : place + 1] = [file]
            self._by_path |= dict.fromkeys(file.parts[-1].part.paths, place)
            self._folders.update(folders_above(file.path))

    def patch(self) -> str:
        return b"".join(map(_written, self._files)).decode()

    def paths(self) -> set[str]:
        changed = (file for file in self._files if _written(file))
        return {path for file in changed for path in (file.parts[0].part.old_path, file.path)}

    def _number_of(self, part: FilePatch) -> int | None:
        number = self._by_path.get(part.old_path)
        if number is not None and part.creates and self._files[number].path != part.old_path:
            return None  # The file that had this name has moved.
        return number

    def _check_place(self, path: str, own: int | None, vacated: Collection[str]) -> None:
        """Raises Clash if another file is there, or above it, or below."""
        near = [path, *folders_above(path)]
        if path in self._folders:
            near += [other for other in self._by_path if other.startswith(f"{path}/")]
        for other in near:
            number = self._by_path.get(other)
            file = None if number is None or number == own or other in vacated else self._files[number]
            if file and file.exists and file.path == other:
                raise Clash


def _is_plain(part: FilePatch) -> bool:
    """Neither binary, nor a file that becomes a link, which is two parts in one."""
    return not re.search(rb"\n(GIT binary patch\n|diff --git )", part.text)


def _extended(file: _File, placed: _Placed) -> _File:
    part, beside = placed.part, [each.part for each in file.parts if each.name not in placed.upstream]
    if any(other.text == part.text for other in beside) and file.lines is None and not _is_plain(part):
        return file
    parts = (*file.parts, placed)
    modes = {
        mode for each in parts for mode in [each.part.old_mode, *_NEW_MODE.findall(each.part.text)] if mode
    }
    if not all(_is_plain(each.part) for each in parts) or modes > {_LINK}:
        if beside:
            raise Clash
        return _File(parts, binary=joined([each.part for each in parts]))
    moves = {each.new_path for each in [*beside, part] if each.old_path != each.new_path}
    fates = {(each.creates, each.deletes) for each in [*beside, part]}
    if len(moves) > 1 or len(fates) > 1 or (part.deletes and moves):
        raise Clash
    return _File(parts, _woven(_woven([], file.parts[0]) if file.lines is None else file.lines, placed))


def _woven(earlier: list[_Line], placed: _Placed) -> list[_Line]:
    lines, hunks = list(earlier), list(hunks_of(placed.part.text))
    seen = [at for at, line in enumerate(lines) if line.is_in(placed.upstream)]
    blocks: list[tuple[int, int, list[bytes]]] = []
    for position, signed in hunks:
        number = position
        for is_context, group in groupby(signed, lambda pair: pair[0] == b" "):
            block, first = list(group), number
            for text in (text for sign, text in block if sign != b"+"):
                while len(seen) <= number:
                    seen.append(len(lines))
                    lines.append(_Line())
                if lines[seen[number]].text not in (None, text):
                    raise Clash
                lines[seen[number]] = lines[seen[number]]._replace(text=text)
                number += 1
            if not is_context:
                blocks.append((first, number, [text for sign, text in block if sign == b"+"]))
    if blocks and blocks[-1][0] > len(seen):
        raise BadPatch("a hunk has no context")
    end = len(lines)
    for first, after, added in reversed(blocks):
        start, stop = seen[first - 1] + 1 if first else 0, seen[after] if after < len(seen) else end
        # As in git's own merge, changes to neighbouring lines conflict.
        if any(line.removed_by for line in [*lines[max(start - 1, 0) : start], *lines[stop : stop + 1]]):
            raise Clash
        lines[start:stop] = _rewoven(lines[start:stop], added, placed)
    return lines


def _rewoven(stretch: Sequence[_Line], added: list[bytes], placed: _Placed) -> list[_Line]:
    """What lies between two lines that the patch keeps."""
    own, upstream = frozenset([placed.name]), placed.upstream
    lines = [
        line._replace(removed_by=line.removed_by | own) if line.is_in(upstream) else line for line in stretch
    ]
    if not any(line.is_changed_beside(upstream) for line in stretch):
        return [*lines, *(_Line(text, own) for text in added)]
    now = [line for line in stretch if not line.removed_by]
    if [line.text for line in now] != added or any(line.is_in(upstream) for line in now):
        raise Clash
    # Another patch has made the very same change.
    return [line if line.removed_by else line._replace(added_by=line.added_by | own) for line in lines]


def _signed(lines: Sequence[_Line]) -> Iterator[tuple[bytes, bytes | None]]:
    for is_kept, group in groupby(lines, lambda line: not (line.added_by or line.removed_by)):
        block = list(group)
        old = [line.text for line in block if not line.added_by]
        new = [line.text for line in block if not line.removed_by]
        if is_kept or old == new:
            yield from ((b" ", text) for text in old)
        else:
            yield from [*((b"-", text) for text in old), *((b"+", text) for text in new)]


def _body(lines: Sequence[_Line]) -> bytes:
    signed = list(_signed(lines))
    changed = [at for at, (sign, _) in enumerate(signed) if sign != b" "]
    near = {at + offset for at in changed for offset in range(-_CONTEXT, _CONTEXT + 1)}
    written, old, new = [], 0, 0
    for is_shown, group in groupby(
        enumerate(signed), lambda pair: pair[0] in near and pair[1][1] is not None
    ):
        hunk = [(sign, text or b"") for _, (sign, text) in group]
        olds, news = (sum(sign != other for sign, _ in hunk) for other in (b"+", b"-"))
        if is_shown and any(sign != b" " for sign, _ in hunk):
            written.append(b"@@ -%d,%d +%d,%d @@\n" % (old + bool(olds), olds, new + bool(news), news))
            for sign, text in hunk:
                written += [sign, text, b"" if text.endswith(b"\n") else b"\n\\ No newline at end of file\n"]
        old, new = old + olds, new + news
    return b"".join(written)


def _name(prefix: str, path: str) -> bytes:
    return (prefix + path).encode() if re.fullmatch(r"[!#-\[\]-~]+", path) else quoted(prefix + path)


def _ids(file: _File) -> bytes:
    """Of the blobs before and after. Zeros stand for a merge whose whole content nobody has seen."""
    edits = [each for each in file.parts if each.part.old_id]
    if not edits:
        return b""
    old, last = edits[0].part.old_id or "", edits[-1]
    has_seen_all = all(each.name in last.upstream for each in edits[:-1])
    return f"{old}..{last.part.new_id if has_seen_all else '0' * len(old)}".encode()


def _replaced(file: _File, old: tuple[str, bytes, bytes], new: tuple[str, bytes, bytes]) -> bytes:
    """A file that becomes a link, or the reverse. Each side is a path, a mode and a blob's id."""
    forward, *backward = file.binary.removeprefix(b"GIT binary patch\n").split(b"\n\n")[:-1]
    blocks = [[NOTHING, *backward], [forward, NOTHING]]
    zeros, written = b"0" * len(old[2]), []
    for (path, mode, blob), fate, own in zip((old, new), (b"deleted", b"new"), blocks, strict=True):
        ids = (zeros, blob) if fate == b"new" else (blob, zeros)
        written.append(b"diff --git %s %s\n" % (_name("a/", path), _name("b/", path)))
        written.append(b"%s file mode %s\nindex %s..%s\nGIT binary patch\n" % (fate, mode, *ids))
        written += [block + b"\n\n" for block in own]
    return b"".join(written)


def _written(file: _File) -> bytes:
    parts = [each.part for each in file.parts]
    if len(parts) == 1:
        return parts[0].text
    source, target, is_new = parts[0].old_path, file.path, parts[0].creates
    old_id, _, new_id = _ids(file).partition(b"..")
    body = _body(file.lines) if file.lines is not None else file.binary * (old_id != new_id)
    old_mode = next((part.old_mode for part in parts if part.old_mode), None) or b"100644"
    mode = [old_mode, *(mode for part in parts for mode in _NEW_MODE.findall(part.text))][-1]
    source, target = (target, target) if is_new else (source, target if file.exists else source)
    if is_new and not file.exists:
        return b""
    if _LINK in (old_mode, mode) and old_mode != mode and file.exists and not is_new:
        return _replaced(file, (source, old_mode, old_id), (target, mode, new_id))
    head = []
    if is_new or not file.exists:
        head = [b"new file mode " + mode if is_new else b"deleted file mode " + old_mode]
    elif mode != old_mode:
        head = [b"old mode " + old_mode, b"new mode " + mode]
    if source != target:
        head += [b"rename from " + _name("", source), b"rename to " + _name("", target)]
    if ids := (body or is_new or not file.exists) and _ids(file):
        head.append(
            b"index " + ids + (b" " + mode if mode == old_mode and file.exists and not is_new else b"")
        )
    if body and not file.binary:
        head.append(b"--- " + (b"/dev/null" if is_new else _name("a/", source)))
        head.append(b"+++ " + (_name("b/", target) if file.exists else b"/dev/null"))
    first = b"diff --git %s %s" % (_name("a/", source), _name("b/", target))
    return b"\n".join([first, *head, body]) if head else b""
