"""A revision's patch is whole, but the user's files may already have that of a run which it continues."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from okstra_workers.model.errors import Conflict
from okstra_workers.workspace import reconciling
from okstra_workers.workspace.conversions import Conversions
from okstra_workers.workspace.originals import Read, Source, find_originals
from okstra_workers.workspace.patches import FilePatch
from okstra_workers.workspace.plumbing import KINDS, Plumbing
from okstra_workers.workspace.selection import some
from okstra_workers.workspace.trees import Edits, File


class UnknownOriginals(Exception):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(some(paths))
        self.paths = paths


def first_originals(
    patches: Sequence[Sequence[FilePatch]],
    folder: Path,
    reads: Sequence[Read],
    source: Source,
    store: Plumbing,
) -> Edits:
    """Each path that the patches touch, as it was before the first of them."""
    firsts: dict[str, FilePatch | None] = {}
    for parts in patches:
        for part in (part for part in parts if not part.creates):
            first = firsts.setdefault(part.old_path, part)
            if first and first.old_id is None:  # A mere move does not name its content.
                firsts[part.old_path] = part
        for part in parts:
            firsts.setdefault(part.new_path, None)
    filled = {
        part.new_path for parts in patches for part in parts if part.old_path != part.new_path or part.creates
    }
    found: dict[str, File] = {}
    for read, part in product(reads, filter(None, firsts.values())):
        # A file that was merely moved is at its new place, where another has taken its old one.
        is_displaced = part.old_id is None and part.old_path in filled and not firsts[part.new_path]
        if is_displaced and (moved := read(part.new_path)):
            found.setdefault(part.old_path, moved)
    for read, parts in product(reads, patches):  # Only the one that the files have can be taken off them.
        wanted = [
            part
            for part in parts
            if (first := firsts[part.old_path]) and first.old_id == part.old_id and part.old_path not in found
            if not part.creates
            if part.old_id or read(part.old_path) or read(part.new_path)
        ]
        found |= find_originals(wanted, folder, read, source, store)
    if unknown := [path for path, part in firsts.items() if part and path not in found]:
        raise UnknownOriginals(unknown)
    return {
        path: File(KINDS.get(part.old_mode or b"", found[path].kind), found[path].content) if part else None
        for path, part in firsts.items()
    }


@dataclass(frozen=True)
class Versions:
    """Each has every path that any of the patches touches."""

    original: Edits
    earlier: Sequence[Edits]
    revised: Edits

    @classmethod
    def of(
        cls,
        patches: Sequence[tuple[Sequence[FilePatch], reconciling.Changed]],
        as_written: Callable[[Edits, Sequence[FilePatch]], Edits],
    ) -> "Versions":
        """The revision's comes last. `as_written` gives new files the form in which `apply` writes them."""
        original: dict[str, File | None] = {}
        for parts, changed in patches:
            original = {part.new_path: None for part in parts} | original
            original |= {path: old for path, (old, _) in changed.items() if old}
        made = []
        for parts, changed in patches:
            gone: Edits = {part.old_path: None for part in parts}
            edits = {**gone, **{part.new_path: changed[part.old_path][1] for part in parts}}
            made.append({**original, **as_written(edits, parts)})
        return cls(original, made[:-1], made[-1])


def revised_from_earlier(
    versions: Versions, read: Read, conversions: Conversions, store: Plumbing
) -> tuple[Edits, list[str]] | None:
    """The edits and notices. None where the files have nothing of an earlier patch. Raises PatchConflict."""
    original, tree = versions.original, _Tree(versions.original, read, store)

    def edits_from(base: Edits) -> Edits:
        sides = {path: (base[path], new) for path, new in versions.revised.items() if base[path] != new}
        parts = [
            FilePatch(path, path, b"", not old, not new, None, None, None)
            for path, (old, new) in sides.items()
        ]
        return reconciling.merged(parts, sides, read, conversions, store)

    if not (applied := list(filter(tree.was_given, versions.earlier))):
        # `git checkout` and `git stash` take a patch out, but leave its new files.
        left = {
            path: min(made, key=lambda file: _distance(read(path), file))
            for path, old in original.items()
            if not old and (made := [each[path] for each in versions.earlier if tree.has_some(each, path)])
        }
        return (edits_from({**original, **left}), []) if left else None
    base = min(applied, key=tree.distance_to)
    edits = edits_from(base)
    undone = [
        path
        for path, new in versions.revised.items()
        if new not in (original[path], read(path)) and tree.lacks_some(base, path)
    ]
    if not undone:
        return edits, []
    if tree.distance_to(base) >= tree.distance_to(original):
        raise Conflict(
            f"Your files have a small part of an earlier patch of this run, and lack its changes to "
            f"{some(undone)}. It cannot be told whether you took those out. Nothing was changed. Undo that "
            "part and apply again, or use --branch NAME and merge it."
        )
    return edits, [f"You have undone changes of the earlier patch in {some(undone)}. They stay undone."]


@dataclass(frozen=True)
class _Tree:
    """The user's files, held against what a patch makes of the originals."""

    original: Edits
    read: Read
    store: Plumbing

    def distance_to(self, version: Edits) -> int:
        return sum(_distance(self.read(path), file) for path, file in version.items())

    def was_given(self, version: Edits) -> bool:
        changed = [path for path, file in version.items() if file != self.original[path]]
        telling = [path for path in changed if self.original[path]] or changed
        return any(self.has_some(version, path) for path in telling)

    def has_some(self, version: Edits, path: str) -> bool:
        old, new, ours = self.original[path], version[path], self.read(path)
        if old in (new, ours):
            return False
        if _distance(ours, new) < _distance(ours, old):
            return True
        both = self._with_all(version, path)
        return bool(ours and both) and _distance(ours, both) < _distance(old, new)

    def lacks_some(self, version: Edits, path: str) -> bool:
        old, new, ours = self.original[path], version[path], self.read(path)
        return new not in (old, ours) and (ours == old or self._with_all(version, path) not in (None, ours))

    def _with_all(self, version: Edits, path: str) -> File | None:
        """Our file with the patch's changes, where they merge."""
        old, new, ours = self.original[path], version[path], self.read(path)
        content = self.store.merge(old.content, ours.content, new.content) if old and new and ours else None
        if not (old and new and ours) or content is None:
            return None
        return File(ours.kind if new.kind is old.kind else new.kind, content)


def _distance(one: File | None, other: File | None) -> int:
    """About how many lines a diff of them has."""
    if one == other:
        return 0
    ones, others = (Counter(file.content.splitlines() if file else ()) for file in (one, other))
    return 1 + (ones - others).total() + (others - ones).total()
