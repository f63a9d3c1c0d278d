"""The files as a run saw them. Its patch names each by a blob's id, which proves a copy from anywhere."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.conversions import Conversions
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.patches import FilePatch
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.trees import File
from okstra_workers.workspace.worktree import by_repository, read_blobs

Read = Callable[[str], File | None]
_Copies = Mapping[str, File | None]


@dataclass(frozen=True)
class Source:
    """What is known of a run's workspace."""

    commit: str | None = None
    is_repo: bool = False
    """If so, the run saw files as git stores them, and not as it checks them out."""
    snapshot: Callable[[], Mapping[str, bytes]] = dict
    """The originals that the ledger still has, by their blobs' ids."""


def find_originals(
    parts: Sequence[FilePatch], folder: Path, on_disk: Read, source: Source, store: Plumbing
) -> dict[str, File]:
    """By each part's old path, where one can be had. The nearest places are asked first."""
    places: list[Callable[[Sequence[FilePatch]], _Copies]] = [
        lambda wanted: {part.old_path: on_disk(part.old_path) for part in wanted},
        lambda wanted: _taken_back(wanted, on_disk, store),
        lambda wanted: _in_repositories(wanted, folder),
        lambda wanted: _by_id(wanted, source.snapshot()),
        lambda wanted: _checked_out(wanted, folder, source.commit),
    ]
    # A move or a change of mode is the same for any content.
    found = {
        part.old_path: on_disk(part.old_path) or on_disk(part.new_path) or File(Kind.FILE, b"")
        for part in parts
        if part.old_id is None and not part.creates
    }
    for place in places:
        if wanted := [part for part in parts if not part.creates and part.old_path not in found]:
            with suppress(GitError):
                found |= _proved(wanted, place(wanted))
    return found


def _proved(parts: Sequence[FilePatch], copies: _Copies) -> Iterator[tuple[str, File]]:
    for part in parts:
        if (copy := copies.get(part.old_path)) and part.was_made_against(copy):
            yield part.old_path, copy


def _taken_back(parts: Sequence[FilePatch], on_disk: Read, store: Plumbing) -> _Copies:
    """A deletion holds its whole file, and a file that is as the run left it can be patched backwards."""
    left = {
        part.new_path: file
        for part in parts
        if (file := on_disk(part.new_path)) and file.blob_id() == part.new_id
    }
    patch = b"".join(part.text for part in parts if part.deletes or part.new_path in left)
    return (patch and store.apply(left, patch, "--reverse")) or {}


def _by_id(parts: Sequence[FilePatch], contents: Mapping[str, bytes]) -> _Copies:
    ids = {part.old_path: part.old_id or "" for part in parts}
    return {path: File(Kind.FILE, contents[blob]) for path, blob in ids.items() if blob in contents}


def _in_repositories(parts: Sequence[FilePatch], folder: Path) -> _Copies:
    ids = {part.old_path: part.old_id or "" for part in parts}
    contents: dict[str, bytes] = {}
    for top, names in by_repository(folder, ids).items():
        contents |= read_blobs(top, [ids[path] for path in names.values()])
    return _by_id(parts, contents)


def _checked_out(parts: Sequence[FilePatch], folder: Path, commit: str | None) -> _Copies:
    """The run's commit, in the form in which a folder holds it."""
    names = {f"{commit}:./{part.old_path}": part.old_path for part in parts if "\n" not in part.old_path}
    stored = read_blobs(folder, list(names)) if commit else {}
    return Conversions(folder).as_checked_out({names[n]: File(Kind.FILE, text) for n, text in stored.items()})
