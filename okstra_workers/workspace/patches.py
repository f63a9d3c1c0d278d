"""Splits a patch in git's format into its files, and those into their hunks."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from okstra_workers.model.paths import paths_in
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import File, git_accepts

_MOST_LINES = 5_000_000
_HUNK = re.compile(rb"(?m)^@@ -(\d{1,9})(,\d+)? \+\S+ @@.*\n")
_HUNK_LINE = re.compile(rb"([ +-])([^\n]*)\n(\\[^\n]*\n)?")


class BadPatch(Exception):
    """Damaged or unsafe."""


@dataclass(frozen=True)
class FilePatch:
    old_path: str
    new_path: str
    text: bytes
    creates: bool
    deletes: bool
    old_id: str | None
    """The blob that it was made against. None where the content does not change."""
    new_id: str | None
    old_mode: bytes | None

    @property
    def paths(self) -> set[str]:
        return {self.old_path, self.new_path}

    def was_made_against(self, file: File) -> bool:
        return self.old_id is None or file.blob_id().startswith(self.old_id)


def split_patch(patch: bytes, *, may_reuse_names: bool = False) -> list[FilePatch]:
    """In unfinished work, a file may have taken the name of one that has moved or gone."""
    before, *sections = re.split(rb"(?m)^(?=diff --git )", patch)
    if before.strip():
        raise BadPatch("it is not in git's format")
    parts: list[FilePatch] = []
    for part in map(_parse, sections):
        if parts and parts[-1].deletes and part.creates and parts[-1].old_path == part.new_path:
            # A file that becomes a link is written as a deletion and a creation.
            parts[-1] = replace(parts[-1], text=parts[-1].text + part.text, deletes=False, new_id=part.new_id)
        else:
            parts.append(part)
    old = [part.old_path for part in parts if not part.creates]
    new = [part.new_path for part in parts if not part.deletes]
    if len(set(old)) < len(old) or len(set(new)) < len(new) or (reuses_names(parts) and not may_reuse_names):
        raise BadPatch("it names a file twice")
    return parts


def reuses_names(parts: Sequence[FilePatch]) -> bool:
    paths = [path for part in parts for path in part.paths]
    return len(set(paths)) < len(paths)


def hunks_of(part: bytes) -> Iterator[tuple[int, list[tuple[bytes, bytes]]]]:
    """Each with how many lines come before it, and its own with their signs."""
    _, *fields = _HUNK.split(part)
    for start, count, body in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        lines = [(sign, text + (b"" if last else b"\n")) for sign, text, last in _HUNK_LINE.findall(body)]
        if int(start) > _MOST_LINES:
            raise BadPatch("it changes too long a file")
        yield int(start) - (count != b",0"), lines


def quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % odd[0][0], os.fsencode(path))


def _parse(text: bytes) -> FilePatch:
    head = re.split(rb"\n(?:@@ |GIT binary patch)", text, maxsplit=1)[0]

    def field(pattern: bytes) -> bytes | None:
        found = re.search(rb"(?m)^" + pattern, head)
        return found[1] if found else None

    old_path, new_path = paths_in(head)
    for path in (old_path, new_path):
        if not git_accepts(path):
            raise BadPatch(f"it names {printable(path)}, which is outside the folder or in .git")
    old_id, new_id = field(rb"index (\w+)\.\."), field(rb"index \w+\.\.(\w+)")
    return FilePatch(
        old_path,
        new_path,
        text,
        creates=bool(field(rb"(new file mode)")),
        deletes=bool(field(rb"(deleted file mode)")),
        old_id=old_id.decode() if old_id else None,
        new_id=new_id.decode() if new_id else None,
        old_mode=field(rb"(?:old mode|deleted file mode|index \S+) (\d+)"),
    )
