"""Earlier work on its way into another checkout: what of a patch may stay, and what still fits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from okstra_workers.model.errors import PatchConflict
from okstra_workers.workspace.capture import WritableCheckout, describe, escaping, shown
from okstra_workers.workspace.merging import Merger, merge_patches, sides_of
from okstra_workers.workspace.patches import BadPatch, FilePatch, split_patch
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import Edits, Tree

Forbidden = Callable[[Sequence[str]], Collection[str]]
"""Picks, of some paths as they are `shown`, those that may not be changed."""


class CannotRestore(Exception):
    """The patch is damaged, or was made on other files. The checkout is unchanged."""


@dataclass(frozen=True)
class Restored:
    patch: str = ""
    """As a capture of the checkout would now give it."""
    paths: Sequence[str] = ()
    taken_out: Sequence[str] = ()
    unmerged: str = ""


def without(patch: str, paths: Collection[str]) -> tuple[str, list[str]]:
    """The rest of the patch, and its paths. A rename goes whole, so that no file is only deleted."""
    parts = _without(split_patch(patch.encode()), paths)
    return _text_of(parts), _paths_of(parts)


def restore(
    checkout: WritableCheckout,
    patch: str,
    made_on: Sequence[str] | None = None,
    forbidden: Forbidden = lambda _: (),
) -> Restored:
    """`made_on` are the patches that were under it, if not the checkout's."""
    tree = checkout.tree
    with checkout.plumbing() as store:
        try:
            base = tree if made_on is None else tree.but(merge_patches(tree.but({}).read, made_on, store))
            edits, taken_out, unmerged = _fitted(patch, base, tree, forbidden, store)
        except (BadPatch, PatchConflict) as error:
            raise CannotRestore(str(error)) from error
        made = describe(tree, edits, store)
        checkout.make(edits)
    return Restored(made.patch, made.paths, taken_out, unmerged)


def _fitted(
    patch: str, made_on: Tree, tree: Tree, forbidden: Forbidden, store: Plumbing
) -> tuple[Edits, list[str], str]:
    """Gives its edits to `tree`, the paths that were taken out, and the part that conflicts."""
    whole = split_patch(patch.encode())
    parts, unmerged = _without(whole, forbidden(_paths_of(whole))), []
    originals = {part.old_path: old for part in parts if (old := made_on.read(part.old_path))}
    sides = sides_of(parts, originals, store)
    if len(sides) < len(parts):
        raise BadPatch("it changes a file that is not there")
    while True:
        merger = Merger(tree.read, store)
        try:
            merger.add(parts, sides)
        except PatchConflict as conflict:
            clashing = set(conflict.paths)
            dropped = [part for part in parts if clashing.intersection(map(printable, part.paths))] or parts
            unmerged += dropped
        else:
            leaving = set(escaping(tree.links(edits := merger.edits())))
            if not (dropped := [part for part in parts if part.paths & leaving]):
                taken_out = set(_paths_of(whole)).difference(_paths_of([*parts, *unmerged]))
                return edits, sorted(taken_out), _text_of(unmerged)
        gone = {part.old_path for part in dropped}
        parts = [part for part in parts if part.old_path not in gone]


def _without(parts: Sequence[FilePatch], paths: Collection[str]) -> list[FilePatch]:
    barred = set(paths)
    return [part for part in parts if barred.isdisjoint(shown(part.paths))]


def _paths_of(parts: Sequence[FilePatch]) -> list[str]:
    return shown(path for part in parts for path in part.paths)


def _text_of(parts: Sequence[FilePatch]) -> str:
    return b"".join(part.text for part in parts).decode()
