"""Applies a run's patch to a user's folder, or commits it to a new branch: whole or not at all."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from okstra_workers.model.errors import Conflict, InvalidInput, OkstraError, PatchConflict
from okstra_workers.model.receipt import Receipt
from okstra_workers.workspace import branches, reconciling
from okstra_workers.workspace.capture import CannotCapture, escaping, read_file, shown
from okstra_workers.workspace.conversions import Conversions, attributes_on_disk
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.merging import sides_of
from okstra_workers.workspace.originals import Read, Source, find_originals
from okstra_workers.workspace.patches import BadPatch, FilePatch, split_patch
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.selection import printable, some
from okstra_workers.workspace.swap import swap_in
from okstra_workers.workspace.trees import Edits, File, blocked_by, links_among

_UNCHANGED = "Nothing was changed."


@dataclass(frozen=True)
class Applied:
    paths: list[str]
    base: str | None = None
    """The commit that a new branch starts from."""
    notices: list[str] = field(default_factory=list)


def patch_of(receipt: Receipt, *, force: bool) -> str:
    if receipt.changed_files and not receipt.patch and receipt.notices and "audit" in receipt.notices[0]:
        raise Conflict(f"The patch of run {receipt.run_id} cannot be read. {receipt.notices[0]}")
    if not receipt.patch:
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
    return receipt.patch


def apply_to_folder(patch: str, folder: Path, source: Source) -> Applied:
    with _explained(), _store() as store:
        parts, read = split_patch(patch.encode()), cache(partial(_on_disk, folder))
        changed, conversions = _changed(parts, folder, read, source, store), Conversions(folder)
        if source.is_repo:
            changed = reconciling.in_working_form(parts, changed, read, conversions)
        try:
            edits = _checked(reconciling.merged(parts, changed, read, conversions, store), str(folder))
        except PatchConflict as conflict:
            raise Conflict(
                f"The patch conflicts with {some(conflict.paths)} in {folder}. {_UNCHANGED} If the files "
                "have changed since the run, use --branch NAME and merge it. For another folder, use --to."
            ) from None
        if source.is_repo:
            edits = reconciling.new_files_in_working_form(edits, parts, _conversions_after(edits, folder))
        swap_in(folder, edits)
    return Applied(shown(edits))


def apply_to_branch(patch: str, folder: Path, source: Source, *, name: str, message: str) -> Applied:
    """Adds objects and one ref. The work tree, the index and HEAD are not touched."""
    with _explained(), _store() as store:
        parts = split_patch(patch.encode())
        base = branches.Base(folder, source.commit, parts)
        base.check_new_branch(name)
        place = f"commit {base.commit[:12]}"
        changed = _changed(parts, folder, cache(partial(_on_disk, folder)), source, store)
        if source.is_repo:
            changed = reconciling.in_working_form(parts, changed, lambda _: None, base.conversions)
        seen = {part.old_path: old for part in parts if part.old_id and (old := changed[part.old_path][0])}
        ours = base.working_files(seen)
        try:
            edits = _checked(reconciling.merged(parts, changed, ours.get, base.conversions, store), place)
        except PatchConflict as conflict:
            raise Conflict(_why_no_branch(base, place, conflict.paths)) from None
        if source.is_repo:
            edits = reconciling.new_files_in_working_form(edits, parts, base.conversions_after(edits))
        base.add_branch(name, edits, message)
    notices = []
    if source.commit and not base.is_pinned:
        notices.append(f"The run's commit {source.commit[:12]} is not in this repository, so HEAD was used.")
    if differing := [p for p, old in seen.items() if p not in ours or ours[p].content != old.content]:
        notices.append(
            f"The run saw other versions of {some(differing)} than {place} holds, as with uncommitted "
            "changes. The branch has the run's own changes only."
        )
    return Applied(shown(edits), base.commit, notices)


def commit_message(receipt: Receipt) -> str:
    subject = printable(" ".join(receipt.task.strip().partition("\n")[0].split()), 69)
    return f"{subject}\n\nMade by okstra-workers run {receipt.run_id} ({receipt.status}).\n"


def _changed(
    parts: Sequence[FilePatch], folder: Path, on_disk: Read, source: Source, store: Plumbing
) -> reconciling.Changed:
    changed = sides_of(parts, find_originals(parts, folder, on_disk, source, store), store)
    if unknown := [part.old_path for part in parts if part.old_path not in changed]:
        cause = (
            f"no repository here has its commit {source.commit:.12}. Fetch that, and apply again"
            if source.is_repo and source.commit
            else "its snapshot is no longer kept. Restore what it saw, or run the job again"
        )
        raise Conflict(
            f"The run saw other versions of {some(unknown)} than {folder} holds. A merge needs those, "
            f"and {cause}. {_UNCHANGED}"
        )
    return changed


def _checked(edits: Edits, place: str) -> Edits:
    if not edits:
        raise Conflict(f"The patch is already applied to {place}. {_UNCHANGED}")
    if leaving := escaping(links_among(edits)):
        raise BadPatch(f"it makes links that lead outside the folder or into .git: {some(leaving)}")
    return edits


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
