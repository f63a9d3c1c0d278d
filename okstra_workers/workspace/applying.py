"""Applies a run's patch to a user's folder, or commits it to a new branch: whole or not at all."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import Conflict, InvalidInput, OkstraError, PatchConflict
from okstra_workers.model.receipt import Receipt
from okstra_workers.workspace import branches, reconciling
from okstra_workers.workspace.capture import CannotCapture, escaping, read_file, shown
from okstra_workers.workspace.conversions import Conversions, attributes_on_disk
from okstra_workers.workspace.earlier_patches import (
    UnknownOriginals,
    Versions,
    first_originals,
    revised_from_earlier,
)
from okstra_workers.workspace.git import GitError, git_line
from okstra_workers.workspace.merging import sides_of
from okstra_workers.workspace.originals import Read, Source, find_originals
from okstra_workers.workspace.patches import BadPatch, FilePatch, reuses_names, split_patch
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.selection import printable, some
from okstra_workers.workspace.swap import swap_in
from okstra_workers.workspace.trees import Edits, File, blocked_by, links_among
from okstra_workers.workspace.worktree import find_commit

_UNCHANGED = "Nothing was changed."
_MADE_BY = "Made by okstra-workers run "

_After = Callable[[Edits], Conversions]
"""Gives the conversions that hold once the edits are made."""


@dataclass(frozen=True)
class Applied:
    paths: list[str]
    base: str | None = None
    """The commit that a new branch starts from."""
    notices: list[str] = field(default_factory=list)


class NoOriginals(Conflict):
    def __init__(self, message: str, paths: list[str]) -> None:
        super().__init__(message)
        self.paths = paths


class AlreadyApplied(Conflict):
    """The files are as the patch would leave them."""


def patch_of(receipt: Receipt, *, force: bool, revises_a_patch: bool = False) -> str:
    """Empty for a revision that has taken all of the earlier patch back."""
    if receipt.unfinished_patch:
        if force:
            return receipt.unfinished_patch
        raise Conflict(
            f"Run {receipt.run_id} did not pass: its status is {receipt.status}, and its patch is "
            f"unfinished. `{PROGRAM} diff {receipt.run_id}` shows it, and `revise` goes on from it. "
            "Add --force to apply it anyway."
        )
    if receipt.changed_files and not receipt.patch and receipt.notices and "audit" in receipt.notices[0]:
        raise Conflict(f"The patch of run {receipt.run_id} cannot be read. {receipt.notices[0]}")
    if not receipt.patch and not (revises_a_patch and receipt.status in ("passed", "unverified")):
        reason = "it changed no file" if receipt.finished_at else f"it is still {receipt.status}"
        if receipt.status in ("failed", "cancelled"):
            reason = f"it ended as {receipt.status} without one"
        raise Conflict(
            f"Run {receipt.run_id} has no patch: {reason}. Only a job with access: write makes one."
        )
    if receipt.status not in ("passed", "unverified") and not force:
        raise Conflict(
            f"Run {receipt.run_id} did not pass: its status is {receipt.status}. "
            "Add --force to apply its patch anyway."
        )
    return receipt.patch or ""


def apply_to_folder(patch: str, folder: Path, source: Source, earlier: Sequence[str] = ()) -> Applied:
    """`earlier` are the patches of the runs that this one revises."""
    with _explained(), _store() as store:
        patches = parts_of([*earlier, patch], folder, source, store)
        parts, read = patches[-1], cache(partial(_on_disk, folder))
        conversions, after = Conversions(folder), partial(_conversions_after, folder=folder)
        try:
            found = None
            if earlier:
                originals = _first_seen(patches, folder, [read], source, store)
                versions = _versions(patches, originals, source, read, conversions, after, store)
                found = revised_from_earlier(versions, read, conversions, store)
            if found is None:
                changed = _changed(parts, folder, read, source, store)
                if source.is_repo:
                    changed = reconciling.in_working_form(parts, changed, read, conversions)
                found = _whole(parts, changed, source, read, conversions, after, store), []
        except PatchConflict as conflict:
            raise Conflict(
                f"The patch conflicts with {some(conflict.paths)} in {folder}. {_UNCHANGED} If the files "
                "have changed since the run, use --branch NAME and merge it. For another folder, use --to."
            ) from None
        edits, notices = found
        swap_in(folder, _checked(edits, parts, str(folder)))
    return Applied(shown(edits), notices=notices)


def apply_to_branch(
    patch: str,
    folder: Path,
    source: Source,
    earlier: Sequence[str] = (),
    *,
    name: str,
    message: str,
    tip: str | None = None,
) -> Applied:
    """Adds objects and one ref. The work tree, the index and HEAD are not touched.

    With `tip`, the branch is there already, and gets one more commit.
    """
    with _explained(), _store() as store:
        patches = parts_of([*earlier, patch], folder, source, store)
        parts = patches[-1]
        base = branches.Base(folder, tip or source.commit, [part for each in patches for part in each])
        if not tip:
            base.check_new_branch(name)
        place = f"commit {base.commit[:12]}"
        try:
            edits, notices = edits_on(base, patches, folder, cache(partial(_on_disk, folder)), source, store)
        except PatchConflict as conflict:
            if tip:
                raise Conflict(
                    f"The patch conflicts with {some(conflict.paths)} on the branch {name}, which has other "
                    f"items' commits and no uncommitted changes. {_UNCHANGED} Apply this item's run alone."
                ) from None
            raise Conflict(_why_no_branch(base, place, conflict.paths)) from None
        (base.extend_branch if tip else base.add_branch)(name, _checked(edits, parts, place), message)
    if tip:
        return Applied(shown(edits), tip)
    if source.commit and not base.is_pinned:
        notices.insert(
            0, f"The run's commit {source.commit[:12]} is not in this repository, so HEAD was used."
        )
    return Applied(shown(edits), base.commit, notices)


def edits_on(
    base: branches.Base,
    patches: Sequence[Sequence[FilePatch]],
    folder: Path,
    on_disk: Read,
    source: Source,
    store: Plumbing,
) -> tuple[Edits, list[str]]:
    """What the last patch does to a commit's working files, and notices. Raises PatchConflict."""
    found = None
    if len(patches) > 1:
        conversions, after = base.conversions, base.conversions_after
        originals = _first_seen(patches, folder, [base.working_files({}).get, on_disk], source, store)
        versions = _versions(patches, originals, source, lambda _: None, conversions, after, store)
        ours = base.working_files({path: old for path, old in versions.original.items() if old})
        found = revised_from_earlier(versions, ours.get, conversions, store)
    return found or _whole_on_branch(patches[-1], folder, on_disk, base, source, store)


def parts_of(patches: Sequence[str], folder: Path, source: Source, store: Plumbing) -> list[list[FilePatch]]:
    """Each names a path once. One that did not is made again, from the files that it changes."""
    split = [split_patch(patch.encode(), may_reuse_names=True) for patch in patches]
    if not any(map(reuses_names, split)):
        return split
    originals = _first_seen(split, folder, [cache(partial(_on_disk, folder))], source, store)

    def again(patch: str) -> list[FilePatch]:
        before = {path: file for path, file in originals.items() if file}
        if (after := store.apply(before, patch.encode())) is None:
            raise BadPatch("it is damaged")
        return split_patch(store.diff(before, after).encode())

    return [
        again(patch) if reuses_names(parts) else parts for patch, parts in zip(patches, split, strict=True)
    ]


def _whole(
    parts: Sequence[FilePatch],
    changed: reconciling.Changed,
    source: Source,
    read: Read,
    conversions: Conversions,
    after: _After,
    store: Plumbing,
) -> Edits:
    edits = reconciling.merged(parts, changed, read, conversions, store)
    return reconciling.new_files_in_working_form(edits, parts, after(edits)) if source.is_repo else edits


def _whole_on_branch(
    parts: Sequence[FilePatch],
    folder: Path,
    on_disk: Read,
    base: branches.Base,
    source: Source,
    store: Plumbing,
) -> tuple[Edits, list[str]]:
    changed = _changed(parts, folder, on_disk, source, store)
    if source.is_repo:
        changed = reconciling.in_working_form(parts, changed, lambda _: None, base.conversions)
    seen = {part.old_path: old for part in parts if part.old_id and (old := changed[part.old_path][0])}
    ours = base.working_files(seen)
    edits = _whole(parts, changed, source, ours.get, base.conversions, base.conversions_after, store)
    if not (differing := [p for p, old in seen.items() if p not in ours or ours[p].content != old.content]):
        return edits, []
    return edits, [
        f"The run saw other versions of {some(differing)} than commit {base.commit[:12]} holds, as with "
        "uncommitted changes. The branch has the run's own changes only."
    ]


def _versions(
    patches: Sequence[Sequence[FilePatch]],
    originals: Edits,
    source: Source,
    read: Read,
    conversions: Conversions,
    after: _After,
    store: Plumbing,
) -> Versions:
    def sides(parts: Sequence[FilePatch]) -> reconciling.Changed:
        changed = sides_of(parts, {path: old for path, old in originals.items() if old}, store)
        return reconciling.in_working_form(parts, changed, read, conversions) if source.is_repo else changed

    def as_written(edits: Edits, parts: Sequence[FilePatch]) -> Edits:
        return reconciling.new_files_in_working_form(edits, parts, after(edits)) if source.is_repo else edits

    return Versions.of([(parts, sides(parts)) for parts in patches], as_written)


def as_first_seen(patches: Sequence[str], folder: Path, commit: str | None) -> Edits:
    """Each path that the patches touch, as it was before the first of them. Raises UnknownOriginals."""
    with _explained(), _store() as store:
        parts = [split_patch(patch.encode(), may_reuse_names=True) for patch in patches]
        return first_originals(parts, folder, [cache(partial(_on_disk, folder))], Source(commit), store)


def _first_seen(
    patches: Sequence[Sequence[FilePatch]],
    folder: Path,
    reads: Sequence[Read],
    source: Source,
    store: Plumbing,
) -> Edits:
    try:
        return first_originals(patches, folder, reads, source, store)
    except UnknownOriginals as unknown:
        raise _without_originals(unknown.paths, folder, source) from None


def commit_message(receipt: Receipt) -> str:
    subject = printable(" ".join(receipt.task.strip().partition("\n")[0].split()), 69)
    return f"{subject}\n\n{_MADE_BY}{receipt.run_id} ({receipt.status}).\n"


def items_on(folder: Path, branch: str, batch_id: str) -> tuple[str | None, set[str]]:
    """The branch's tip and the batch's items on it. None for a branch that `apply` did not make for it."""
    if not (tip := find_commit(folder, f"refs/heads/{branch}")):
        return None, set()
    start = f"{_MADE_BY}{batch_id}."
    log = git_line("-C", folder, "log", "--format=%B", "--fixed-strings", f"--grep={start}", tip, "--") or ""
    items = {line.removeprefix(_MADE_BY).split()[0] for line in log.split("\n") if line.startswith(start)}
    return (tip if items else None), items


def _changed(
    parts: Sequence[FilePatch], folder: Path, on_disk: Read, source: Source, store: Plumbing
) -> reconciling.Changed:
    changed = sides_of(parts, find_originals(parts, folder, on_disk, source, store), store)
    if unknown := [part.old_path for part in parts if part.old_path not in changed]:
        raise _without_originals(unknown, folder, source)
    return changed


def _without_originals(paths: list[str], folder: Path, source: Source) -> Conflict:
    cause = (
        f"no repository here has its commit {source.commit:.12}. Fetch that, and apply again"
        if source.is_repo and source.commit
        else "its snapshot is no longer kept. Restore what it saw, or run the job again"
    )
    return NoOriginals(
        f"The run saw other versions of {some(paths)} than {folder} holds. A merge needs those, "
        f"and {cause}. {_UNCHANGED}",
        paths,
    )


def _checked(edits: Edits, parts: Sequence[FilePatch], place: str) -> Edits:
    if not (edits or parts):
        raise AlreadyApplied(
            f"This revision takes the earlier patch back, and {place} does not have it. {_UNCHANGED}"
        )
    if not edits:
        raise AlreadyApplied(f"The patch is already applied to {place}. {_UNCHANGED}")
    check_links(edits)
    return edits


def check_links(edits: Edits) -> None:
    if leaving := escaping(links_among(edits)):
        raise BadPatch(f"it makes links that lead outside the folder or into .git: {some(leaving)}")


def _conversions_after(edits: Edits, folder: Path) -> Conversions:
    edited = {folder / path: file.content if file else b"" for path, file in edits.items()}
    return Conversions(folder, lambda place: edited.get(place, attributes_on_disk(place)))


def _on_disk(folder: Path, path: str) -> File | None:
    place = folder / path
    if blocked_by(folder, path) or not (place.is_symlink() or (place.exists() and not place.is_dir())):
        return None
    try:
        return read_file(folder, path)
    except CannotCapture as error:
        raise Conflict(f"{printable(str(place))} {error}. {_UNCHANGED}") from None


def _why_no_branch(base: branches.Base, place: str, paths: list[str]) -> str:
    if base.is_pinned:
        return (
            f"The patch needs uncommitted changes to {some(paths)}: the run saw them, and its {place} does "
            f"not hold them. {_UNCHANGED} Apply it without --branch, in the folder that has those changes."
        )
    return (
        f"The patch conflicts with {some(paths)} at HEAD. {_UNCHANGED} If it needs uncommitted changes, "
        "commit them first, or apply it without --branch."
    )


@contextmanager
def _store() -> Iterator[Plumbing]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Plumbing(Path(scratch))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BadPatch as error:
        raise InvalidInput(f"The patch is refused: {error}. {_UNCHANGED}") from None
    except GitError as error:
        raise OkstraError(f"Git failed: {printable(str(error), 600)}. {_UNCHANGED}") from None
    except OSError as error:
        raise OkstraError(
            f"The patch could not be written: {error}. {_UNCHANGED} "
            "Check the folder's permissions, and that its disk has room."
        ) from None
