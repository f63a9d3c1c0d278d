"""Applies a run's patch to a user's folder, or commits it to a new branch: whole or not at all."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from okstra_workers.contracts.errors import Conflict, InvalidInput, OkstraError, PatchConflict
from okstra_workers.contracts.receipt import Receipt
from okstra_workers.workspace import branches
from okstra_workers.workspace.capture import CannotCapture, escaping, read_file, shown
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.merging import Merger
from okstra_workers.workspace.patches import BadPatch, FilePatch, split_patch
from okstra_workers.workspace.selection import printable, some
from okstra_workers.workspace.store import Store
from okstra_workers.workspace.swap import swap_in
from okstra_workers.workspace.trees import Edits, File, blocked_by, is_git_path, links_among

_UNCHANGED = "Nothing was changed."


@dataclass(frozen=True)
class Applied:
    paths: list[str]
    base: str | None = None
    """The commit that a new branch starts from."""
    notices: list[str] = field(default_factory=list)


def patch_of(receipt: Receipt, *, force: bool) -> str:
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


def choose_folder(receipt: Receipt, asked: Path | None) -> tuple[Path, str]:
    """The folder, and why that one."""
    pinned = receipt.workspace and receipt.workspace.path
    if asked:
        folder, reason = asked.expanduser(), "given by --to"
    elif pinned and os.path.isdir(pinned):  # noqa: PTH112 (this one never raises)
        folder, reason = Path(pinned), "the run's workspace"
    else:
        folder, reason = Path(), "the current folder"
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InvalidInput(f"{folder} is not a folder. Give --to the folder that holds the run's files.")
    if is_git_path(str(folder.resolve())):
        raise InvalidInput(f"{folder} is inside .git. Give --to the folder that holds the run's files.")
    return folder.resolve(), reason


def apply_to_folder(patch: str, folder: Path) -> Applied:
    with _explained():
        parts = split_patch(patch.encode())
        try:
            edits = _merge(parts, cache(partial(_on_disk, folder)), folder, str(folder))
        except PatchConflict as conflict:
            raise Conflict(
                f"The patch conflicts with {some(conflict.paths)} in {folder}. {_UNCHANGED} If the files "
                "have changed since the run, use --branch NAME and merge it. For another folder, use --to."
            ) from None
        swap_in(folder, edits)
    return Applied(shown(edits))


def apply_to_branch(patch: str, folder: Path, name: str, *, pinned: str | None, message: str) -> Applied:
    """Adds objects and one ref. The work tree, the index and HEAD are not touched."""
    with _explained():
        parts = split_patch(patch.encode())
        base = branches.Base(folder, pinned, parts)
        base.check_new_branch(name)
        place = f"commit {base.commit[:12]}"
        try:
            edits = _merge(parts, base.read, folder, place)
        except PatchConflict as conflict:
            raise Conflict(_why_no_branch(base, place, conflict.paths)) from None
        base.add_branch(name, edits, message)
    notices = []
    if pinned and not base.is_pinned:
        notices.append(f"The run's commit {pinned[:12]} is not in this repository, so HEAD was used.")
    if differing := _differing(parts, base.read):
        notices.append(
            f"The run saw other versions of {some(differing)} than {place} holds, as with uncommitted "
            "changes. The branch has the run's own changes only."
        )
    return Applied(shown(edits), base.commit, notices)


def commit_message(receipt: Receipt) -> str:
    subject = printable(" ".join(receipt.task.strip().partition("\n")[0].split()), 69)
    return f"{subject}\n\nMade by okstra-workers run {receipt.run_id} ({receipt.status}).\n"


def _merge(parts: Sequence[FilePatch], read: Callable[[str], File | None], folder: Path, place: str) -> Edits:
    already = Conflict(f"The patch is already applied to {place}. {_UNCHANGED}")
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(Path(scratch))
        merger = Merger(read, store)
        if differing := set(_differing(parts, read)):
            # Among repeated lines, a hunk could find a second place to go.
            files = {path: file for part in parts for path in part.paths if (file := read(path))}
            if store.apply(files, b"".join(part.text for part in parts), "--reverse") is not None:
                raise already
            for path, file in branches.originals(folder, [p for p in parts if p.old_path in differing]):
                merger.remember(path, file)
        merger.add(parts)
    if not (edits := merger.edits()):
        raise already
    if leaving := escaping(links_among(edits)):
        raise BadPatch(f"it makes links that lead outside the folder or into .git: {some(leaving)}")
    return edits


def _differing(parts: Sequence[FilePatch], read: Callable[[str], File | None]) -> list[str]:
    """The files that are not as the patch's maker saw them."""
    found = ((part, read(part.old_path)) for part in parts if not part.creates)
    return [part.old_path for part, file in found if not (file and part.was_made_against(file))]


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
def _explained() -> Iterator[None]:
    try:
        yield
    except BadPatch as error:
        raise InvalidInput(f"The patch is refused: {error}. {_UNCHANGED}") from None
    except GitError as error:
        raise OkstraError(f"Git failed: {printable(str(error))}. {_UNCHANGED}") from None
    except OSError as error:
        raise OkstraError(
            f"The patch could not be written: {error}. {_UNCHANGED} "
            "Check the folder's permissions, and that its disk has room."
        ) from None
