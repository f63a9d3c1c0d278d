"""Makes a run's patch into one commit in a scratch clone: whole or not at all, and with nothing else."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import Target
from okstra_workers.model.errors import Conflict, DeliveryRefused, PatchConflict
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.process.removal import temporary_folder
from okstra_workers.workspace import applying, branches
from okstra_workers.workspace.archive import Entry, Kind
from okstra_workers.workspace.capture import shown
from okstra_workers.workspace.clone import Clone
from okstra_workers.workspace.conversions import ATTRIBUTES, Conversions
from okstra_workers.workspace.copies import copied_from
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.objects import algorithm_of
from okstra_workers.workspace.originals import Source
from okstra_workers.workspace.patches import BadPatch, split_patch
from okstra_workers.workspace.plumbing import EMAIL, NAME, Files, Plumbing
from okstra_workers.workspace.selection import printable, some
from okstra_workers.workspace.trees import Edits, File, git_accepts
from okstra_workers.workspace.worktree import read_blobs

_BY_HAND = f"Use `{PROGRAM} apply`, and commit and push it yourself."
_IDENTITY = re.compile(r"([^<>\0\n]+) <([^<>\0\n]*)>")
_MARKER = re.compile(rb"(?m)^(?:[<>|]{7,} |={7,}\r?$)")


class PatchClashes(DeliveryRefused):
    """The patch conflicts with what has come onto the branch since its run began."""


class SnapshotGone(Exception):
    pass


@dataclass(frozen=True)
class Work:
    """A run's patch, and what it takes to put it on a commit."""

    patch: str
    source: Source
    target: Target
    earlier: Sequence[str] = ()
    """The patches of the runs that it revises."""
    has_earlier: bool = False
    """Whether the last of those is known to be on the branch."""
    merges: str | None = None
    """The run's files were its commit with this one merged in."""
    seen: Callable[[], Iterable[Entry]] = tuple
    """The files of its snapshot. Raises SnapshotGone."""


@dataclass(frozen=True)
class Made:
    commit: str
    paths: list[str]
    notices: list[str]


class _Parent(branches.Base):
    instead = _BY_HAND
    sealed = True


def commit_work(clone: Clone, work: Work, parent: str, message: str) -> Made | None:
    """None if the parent has all of it already."""
    with clone.explaining():
        clone.fetch(parent)
        with suppress(DeliveryRefused), clone.explaining():  # The snapshot may have the originals too.
            clone.fetch(work.source.commit or parent)
        if work.merges and not work.has_earlier:
            made: Made | None = _merge_commit(clone, work, work.merges, parent, message)
        else:
            made = _commit(clone, work, parent, message)
            made = made if clone.changed(parent, made.commit) else None
    if made:
        clone.keep(made.commit)
    return made


def _commit(clone: Clone, work: Work, parent: str, message: str) -> Made:
    prefix = work.target.folder
    if prefix and not git_accepts(prefix.removesuffix("/")):
        raise DeliveryRefused(f"{printable(prefix)!r} cannot be a folder of a repository.")
    (folder := clone.top / prefix).mkdir(parents=True, exist_ok=True)
    with _explained(work, parent), _line_endings(clone, work.target), temporary_folder(clone.top) as scratch:
        texts, store = [*work.earlier, work.patch], Plumbing(scratch)
        named = [part for text in texts for part in split_patch(text.encode(), may_reuse_names=True)]
        base = _Parent(folder, parent, named)
        # Before the merge too, which would take a cipher for a conflict.
        touched = {part.new_path: File(Kind.FILE, b"") for part in named if not part.deletes}
        filtered = _filtered(clone, work.target, base.conversions, touched)
        try:
            patches = applying.parts_of(texts, folder, work.source, store)
            on_disk = base.working_files({}).get
            edits, notices = applying.edits_on(
                base, patches, folder, on_disk, work.source, store, has_earlier=work.has_earlier
            )
        except (PatchConflict, applying.NoOriginals) as error:
            _refuse_filtered(filtered.intersection(error.paths))
            raise
        written = {path: file for path, file in edits.items() if file}
        _refuse_filtered(filtered & written.keys())
        _refuse_filtered(base.conversions_after(edits).filtered(written))
        applying.check_links(edits)
        _refuse_copies(clone, work, edits, {part.new_path for part in patches[-1] if part.creates})
        name, address = _author(work.target)
        identity = f"{name} <{address}> {time.time():.0f} +0000"
        commit = base.add_commit(edits, message, identity, identity)
    return Made(commit, shown(edits), notices if parent == work.source.commit else [])


def _merge_commit(clone: Clone, work: Work, merges: str, parent: str, message: str) -> Made | None:
    """The merge is made again as the run saw it, and the patch resolves it."""
    tip = work.source.commit or parent
    folder, conflicted = clone.checkout(tip, merges)
    raw = clone.local("commit-tree", "-m", "Merge", "-p", tip, clone.local("write-tree", at=folder))
    made = _commit(clone, work, raw, message)
    _refuse_unresolved(clone, conflicted, (tip, merges), raw, made.commit)
    tree, before = f"{made.commit}^{{tree}}", raw
    if parent != tip:  # A person has pushed meanwhile.
        clone.merge_base(parent, tip)
        (folder, clashes), (other, _) = clone.merged(parent, made.commit), clone.merged(parent, raw)
        if clashes:
            raise _clash(clashes)
        tree = clone.local("write-tree", at=folder)
        before = clone.local("write-tree", at=other)
    has_base = not clone.local("rev-list", "-1", f"{parent}..{merges}", "--")
    if has_base and not clone.changed(parent, tree):
        return None
    (text := clone.top / ".git/message").write_bytes(message.encode(errors="replace"))
    name, address = _author(work.target)
    identity = {f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")}
    identity |= {f"GIT_{role}_EMAIL": address for role in ("AUTHOR", "COMMITTER")}
    parents = ["-p", parent, *["-p", merges] * (not has_base)]
    commit = clone.local("commit-tree", "-F", text, *parents, tree, env=identity)
    clone.made_on[commit] = before
    return Made(commit, made.paths, [])


def _refuse_unresolved(clone: Clone, paths: list[str], sides: Sequence[str], raw: str, made: str) -> None:
    listings = [{path: blob for _, blob, path in clone.entries(each)} for each in (*sides, raw, made)]
    left = []
    for path in {*paths, *clone.changed(raw, made)}:
        ids = [listing.get(path, "") for listing in listings]
        blobs = read_blobs(clone.top, list(filter(None, ids)))
        ours, theirs, merged, result = (blobs.get(blob, b"") for blob in ids)
        if path not in paths:
            is_left = f">>>>>>> {sides[1]}".encode() in result
        elif ids[0] and ids[1] and merged == ours:  # Git marks no binary file or link, and keeps our side.
            is_left = result == merged
        else:
            is_left = _marks(result) > _marks(ours) + _marks(theirs) or sides[1].encode() + b"\n" in result
        left += [path] * is_left
    if left:
        raise DeliveryRefused(
            f"The conflict with the base is not resolved in {some(left)}, so nothing was pushed. "
            "Merge the base yourself, and push."
        )


def _marks(content: bytes) -> int:
    return len(_MARKER.findall(content))


def _filtered(clone: Clone, target: Target, committed: Conversions, files: Files) -> set[str]:
    def attributes(place: Path) -> bytes:
        folder = place.relative_to(clone.top).as_posix().removesuffix(ATTRIBUTES)
        return target.filters.get(folder, "").encode()

    own = Conversions(clone.top / target.folder, attributes, sealed=True)
    return committed.filtered(files) | (own.filtered(files) if target.filters else set())


def _refuse_filtered(paths: set[str]) -> None:
    if paths:
        raise DeliveryRefused(
            f"Git stores {some(list(paths))} through a filter, such as LFS or git-crypt, which only your own "
            f"repository can run. So nothing was pushed. Use `{PROGRAM} apply --branch NAME`, and push that."
        )


def _refuse_copies(clone: Clone, work: Work, edits: Edits, created: set[str]) -> None:
    """A merge keeps uncommitted changes out of the files that have them, but not out of a copy."""
    new = {path: file for path in created if (file := edits.get(path))}
    if not (new and (commit := work.source.commit)) or work.source.is_repo or work.merges:
        return
    entries = clone.entries(commit)
    stored = {path: blob for _, blob, path in entries}
    modules = tuple(f"{path}/" for mode, _, path in entries if mode == "160000")
    known, prefix, algorithm = set(stored.values()), work.target.folder, algorithm_of(commit)

    def committed(path: str) -> list[bytes]:
        return list(
            read_blobs(clone.top, [stored[prefix + path]] if prefix + path in stored else []).values()
        )

    def differs(entry: Entry) -> bool:
        is_known = File(entry.kind, entry.content).blob_id(algorithm) in known
        return not (is_known or (prefix + entry.path).startswith(modules))

    try:
        copies = copied_from(new, filter(differs, work.seen()), committed)
    except SnapshotGone:
        if not work.target.has_uncommitted:
            return
        raise DeliveryRefused(
            "The run saw uncommitted changes, and its snapshot is no longer kept. So it cannot be told "
            f"whether its new files hold copies of them. {_BY_HAND}"
        ) from None
    if copies:
        raise DeliveryRefused(
            f"The patch copies uncommitted work from {some(list(set(copies.values())))} into "
            f"{some(list(copies))}, and that is never pushed. Commit and push it, and run the job again. "
            f"Or use `{PROGRAM} apply`."
        )


def _author(target: Target) -> tuple[str, str]:
    found = _IDENTITY.fullmatch(target.author or "")
    return (found[1], found[2]) if found else (NAME, EMAIL)


def _clash(paths: list[str]) -> PatchClashes:
    return PatchClashes(
        f"The patch conflicts with what the branch now holds in {some(paths)}, so it was not pushed. "
        f"Run the job again on that branch, or merge it yourself after `{PROGRAM} apply --branch NAME`."
    )


@contextmanager
def _line_endings(clone: Clone, target: Target) -> Iterator[None]:
    """As the submitter's git stores them. A checkout must not depend on that."""
    clone.local("config", "core.autocrlf", "input" if target.autocrlf else "false")
    try:
        yield
    finally:
        clone.local("config", "core.autocrlf", "false")


@contextmanager
def _explained(work: Work, parent: str) -> Iterator[None]:
    try:
        yield
    except PatchConflict as conflict:
        if parent != work.source.commit:
            raise _clash(conflict.paths) from None
        raise DeliveryRefused(
            f"The patch needs your uncommitted changes to {some(conflict.paths)}, and those are never "
            f"pushed. Commit and push them, and run the job again. Or use `{PROGRAM} apply`."
        ) from None
    except applying.NoOriginals as unknown:
        raise DeliveryRefused(
            f"The run saw versions of {some(unknown.paths)} that the remote lacks, and its snapshot is no "
            f"longer kept. {_BY_HAND}"
        ) from None
    except Conflict as conflict:
        raise DeliveryRefused(str(conflict)) from None
    except BadPatch as error:
        raise DeliveryRefused(f"The patch is refused: {error}. Run the job again.") from None
    except GitError as error:
        if is_machine_fault(error):
            raise
        raise DeliveryRefused(f"Git could not make the commit: {printable(str(error))}. {_BY_HAND}") from None
