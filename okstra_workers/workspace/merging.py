"""Merges patches three-way, file by file. Each was made against the base plus some of those before it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from okstra_workers.model.errors import PatchConflict
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.patches import BadPatch, FilePatch, split_patch
from okstra_workers.workspace.plumbing import KINDS, Files, Plumbing
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import Edits, File, folders_above

MAX_TRIAL_MERGES = 300
"""In search of the version that a patch was made against. Past that, the patch conflicts."""

Sides = tuple[File | None, File | None]
"""A file before and after a patch."""


class _Clash(Exception):
    pass


@dataclass
class _History:
    versions: list[File] = field(default_factory=list)
    """Oldest first."""
    edits: list[tuple[File, File]] = field(default_factory=list)


def merge_patches(read: Callable[[str], File | None], patches: Sequence[str], store: Plumbing) -> Edits:
    merger = Merger(read, store)
    for patch in patches:
        merger.add(split_patch(patch.encode()))
    return merger.edits()


def sides_of(parts: Sequence[FilePatch], originals: Files, store: Plumbing) -> dict[str, Sides]:
    """By old path, for each part that makes a new file or whose original is given."""
    found = {part.old_path: part for part in parts if part.creates or part.old_path in originals}
    before = {path: _as_patched(part, originals[path]) for path, part in found.items() if not part.creates}
    after = store.apply(before, b"".join(part.text for part in found.values())) if found else {}
    if after is None or after.keys() != {part.new_path for part in found.values() if not part.deletes}:
        raise BadPatch("it is damaged")
    return {path: (before.get(path), after.get(part.new_path)) for path, part in found.items()}


class Merger:
    def __init__(self, read: Callable[[str], File | None], store: Plumbing) -> None:
        self._read = read
        self._store = store
        self._now: dict[str, File | None] = {}
        self._moved: dict[str, str] = {}
        self._histories: dict[str, _History] = {}
        self._touched_by: dict[str, set[int]] = defaultdict(set)
        self._count = 0

    def edits(self) -> Edits:
        return {path: file for path, file in self._now.items() if file != self._read(path)}

    def add(self, parts: Sequence[FilePatch], sides: Mapping[str, Sides] | None = None) -> None:
        """Without `sides`, each part's original is looked for among the versions that earlier ones made."""
        if sides is None:
            originals = {p.old_path: old for p in parts if not p.creates and (old := self._ancestor(p))}
            sides = sides_of(parts, originals, self._store)
        clashes: set[str] = set()
        for part in parts:
            try:
                if part.old_path not in sides:
                    raise _Clash
                self._merge_part(part, *sides[part.old_path])
            except _Clash:
                clashes |= {*part.paths, self._place_of(part.old_path)}
        if clashes := clashes or self._files_where_folders_are():
            earlier = {number for path in clashes for number in self._touched_by[path]}
            raise PatchConflict(self._count, sorted(earlier), sorted(map(printable, clashes)))
        for part in parts:
            for path in {*part.paths, self._place_of(part.old_path)}:
                self._touched_by[path].add(self._count)
        self._count += 1

    def _ancestor(self, part: FilePatch) -> File | None:
        history = self._history(part.old_path)
        for versions in (reversed(history.versions), islice(self._blends(history), MAX_TRIAL_MERGES)):
            for version in versions:
                if version and part.was_made_against(version):
                    return version
        return None

    def _blends(self, history: _History) -> Iterator[File | None]:
        """The file after each choice among its earlier edits, the fewest first."""
        pending = [(version, 0) for version in history.versions[:1]]
        for version, start in pending:
            for number, (old, new) in enumerate(history.edits[start:], start + 1):
                try:
                    blend = self._three_way(old, version, new)
                except _Clash:
                    blend = None
                if blend:
                    pending.append((blend, number))
                yield blend

    def _merge_part(self, part: FilePatch, old: File | None, new: File | None) -> None:
        source = self._place_of(part.old_path) if old else part.old_path
        renames = part.old_path != part.new_path
        target = part.new_path if renames else source
        if source != part.old_path and (part.deletes or target != source):
            raise _Clash
        ours = self._current(source)
        if target != source and self._current(target):
            merged = self._three_way(None, self._current(target), self._three_way(old, ours or old, new))
        else:
            merged = self._three_way(old, ours, new)
        history = self._histories[target] = self._history(source)
        history.versions += filter(None, [new, merged])
        if old and new:
            history.edits.append((old, new))
        if target != source:
            self._now[source] = None
            self._moved[source] = target
        self._now[target] = merged
        self._moved.pop(target, None)

    def _three_way(self, old: File | None, ours: File | None, theirs: File | None) -> File | None:
        if ours in (old, theirs):
            return theirs
        if not (old and ours and theirs) or Kind.LINK in (old.kind, ours.kind, theirs.kind):
            if ours and theirs == old:
                return ours
            raise _Clash
        if ours.content in (old.content, theirs.content):
            content: bytes | None = theirs.content
        elif theirs.content == old.content:
            content = ours.content
        else:
            content = self._store.merge(old.content, ours.content, theirs.content)
        if content is None:
            raise _Clash
        return File(ours.kind if theirs.kind is old.kind else theirs.kind, content)

    def _files_where_folders_are(self) -> set[str]:
        pairs = ((path, above) for path, file in self._now.items() if file for above in folders_above(path))
        return {path for pair in pairs if self._now.get(pair[1]) for path in pair}

    def _current(self, path: str) -> File | None:
        return self._now[path] if path in self._now else self._read(path)

    def _place_of(self, path: str) -> str:
        while path in self._moved:
            path = self._moved[path]
        return path

    def _history(self, path: str) -> _History:
        if path not in self._histories:
            base = self._read(path)
            self._histories[path] = _History([base] if base else [])
        return self._histories[path]


def _as_patched(part: FilePatch, version: File) -> File:
    """With the mode that the patch's maker saw, which a blob's id does not tell."""
    return File(KINDS.get(part.old_mode or b"", version.kind), version.content)
