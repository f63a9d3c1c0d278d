"""A run's changes merged three-way with a user's files, in whichever form git has given either."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from okstra_workers.model.errors import Conflict, PatchConflict
from okstra_workers.workspace.conversions import Conversions
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.merging import Merger, Sides
from okstra_workers.workspace.originals import Read
from okstra_workers.workspace.patches import FilePatch
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.selection import printable, some
from okstra_workers.workspace.trees import Edits, File

Changed = Mapping[str, Sides]
"""By each part's old path."""


def in_working_form(
    parts: Sequence[FilePatch], changed: Changed, read: Read, conversions: Conversions
) -> Changed:
    """Changes that were made to files as git stores them, as changes to a checkout."""
    edited = {part.old_path: changed[part.old_path] for part in parts if part.old_id and not part.creates}
    seen = {path: old for path, (old, _) in edited.items() if old}
    made = {path: new for path, (_, new) in edited.items() if new}
    filtered = conversions.filtered(seen)
    # Where the filter would change the stored form again, that form is a cipher or the like, and not text.
    again = conversions.as_stored({path: seen[path] for path in filtered & made.keys()})
    if opaque := [path for path, file in again.items() if file != seen[path]]:
        raise Conflict(
            f"The run changed {some(opaque)} without seeing the real content: a `repo` workspace has what "
            "git stores, and here a filter encodes that. Nothing was changed. Run the job on your checkout, "
            "with workspace.path."
        )
    other = [path for path, old in seen.items() if path in filtered or read(path) != old]
    before = conversions.as_checked_out({path: seen[path] for path in other})
    after = conversions.as_checked_out({path: made[path] for path in other if path in made})
    return {**changed, **{path: (before[path], after.get(path)) for path in other}}


def new_files_in_working_form(edits: Edits, parts: Sequence[FilePatch], conversions: Conversions) -> Edits:
    """What a model writes has been through no filter, so it must not go back through one."""
    new = {part.new_path: file for part in parts if part.creates and (file := edits.get(part.new_path))}
    return {**edits, **conversions.as_checked_out(_unfiltered(new, conversions))}


def merged(
    parts: Sequence[FilePatch], changed: Changed, read: Read, conversions: Conversions, store: Plumbing
) -> Edits:
    """Raises PatchConflict."""

    def merge(sides: Changed) -> Edits:
        merger = Merger(read, store)
        merger.add(parts, sides)
        return merger.edits()

    try:
        return merge(changed)
    except PatchConflict as conflict:
        clashing = {path: sides for path, sides in changed.items() if printable(path) in conflict.paths}
        with suppress(GitError):
            return merge({**changed, **_normalised(clashing, read, conversions, store)})
        raise


def _normalised(changed: Changed, read: Read, conversions: Conversions, store: Plumbing) -> Changed:
    """Those that merge once git has evened out line endings, ident and encoding, as changes to ours.

    A filter's output is not merged: it may be a cipher, or lack what only the user's file holds.
    """
    ours = _unfiltered({path: file for path in changed if (file := read(path))}, conversions)
    mine = conversions.as_stored(ours)
    seen, made = (
        conversions.as_stored({path: file for path in ours if (file := changed[path][side])})
        for side in (0, 1)
    )
    settled: dict[str, Sides] = {}
    joined: dict[str, File] = {}
    for path, file in mine.items():
        if path not in made:
            settled |= {path: (ours[path], None)} if file == seen[path] else {}
        elif path not in seen:
            settled |= {path: (None, ours[path])} if file == made[path] else {}
        elif (content := store.merge(seen[path].content, file.content, made[path].content)) is not None:
            joined[path] = File(made[path].kind, content)
    for path, file in conversions.as_checked_out(joined).items():
        content = ours[path].content if joined[path].content == mine[path].content else file.content
        settled[path] = File(seen[path].kind, ours[path].content), File(file.kind, content)
    return settled


def _unfiltered(files: Mapping[str, File], conversions: Conversions) -> dict[str, File]:
    filtered = conversions.filtered(files)
    return {path: file for path, file in files.items() if path not in filtered}
