"""Makes a run's patch into one commit in a scratch clone: whole or not at all, and with nothing else."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import Target
from okstra_workers.model.errors import Conflict, DeliveryRefused, PatchConflict
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.process.removal import temporary_folder
from okstra_workers.workspace import applying, branches
from okstra_workers.workspace.archive import BadArchive, Entry, Kind
from okstra_workers.workspace.capture import shown
from okstra_workers.workspace.clone import Clone
from okstra_workers.workspace.conversions import ATTRIBUTES, Conversions
from okstra_workers.workspace.copies import copied_from, quoted_in
from okstra_workers.workspace.excerpts import Excerpts
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.objects import algorithm_of
from okstra_workers.workspace.originals import Read, Source
from okstra_workers.workspace.patches import BadPatch, split_patch
from okstra_workers.workspace.plumbing import EMAIL, KINDS, NAME, Files, Plumbing
from okstra_workers.workspace.selection import printable, some
from okstra_workers.workspace.trees import File, ReadChunk, git_accepts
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
    pushed: str | None = None
    """The patch that it revises, if the branch has that one. Both are against the same files."""
    merges: str | None = None
    """The run's files were its commit with this one merged in."""
    chunks: Sequence[str] = ()
    """Of its snapshot."""
    read_chunk: ReadChunk = lambda _: b""
    """Raises SnapshotGone."""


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
        clone.fetch(work.source.commit or parent)
        made: Made | None
        if work.merges and not work.pushed:
            made = _merge_commit(clone, work, work.merges, parent, message)
        else:
            made = _commit(clone, _what_is_new(clone, work, parent) if work.pushed else work, parent, message)
            made = made if clone.changed(parent, made.commit) else None
    if made:
        clone.keep(made.commit)
    return made


def _what_is_new(clone: Clone, work: Work, parent: str) -> Work:
    """The difference of two commits. That of the two patches could put an uncommitted line back."""
    start = work.source.commit or parent
    start, conflicted = _merged_again(clone, start, work.merges) if work.merges else (start, [])
    old, new = (
        _commit(clone, replace(work, patch=each), start, "") for each in (work.pushed or "", work.patch)
    )
    if work.merges:
        _refuse_unresolved(clone, conflicted, (f"{start}^", work.merges), start, new.commit)
    paths = set(clone.changed(old.commit, new.commit))

    def files(commit: str) -> dict[str, File]:
        entries = [entry for entry in clone.entries(commit) if entry[2] in paths]
        blobs = read_blobs(clone.top, [blob for _, blob, _ in entries])
        return {path: File(KINDS.get(mode.encode(), Kind.FILE), blobs[blob]) for mode, blob, path in entries}

    with temporary_folder(clone.top) as scratch:
        patch = Plumbing(scratch).diff(before := files(old.commit), files(new.commit))
    source = Source(old.commit, True, lambda: {file.blob_id(): file.content for file in before.values()})
    return Work(patch, source, Target(url=work.target.url, author=work.target.author))


def _commit(clone: Clone, work: Work, parent: str, message: str) -> Made:
    prefix = work.target.folder
    if prefix and not git_accepts(prefix.removesuffix("/")):
        raise DeliveryRefused(f"{printable(prefix)!r} cannot be a folder of a repository.")
    (folder := clone.top / prefix).mkdir(parents=True, exist_ok=True)
    with _explained(work, parent), _line_endings(clone, work.target), temporary_folder(clone.top) as scratch:
        named, store = split_patch(work.patch.encode(), may_reuse_names=True), Plumbing(scratch)
        base = _Parent(folder, parent, named)
        # Before the merge too, which would take a cipher for a conflict.
        touched = {part.new_path: File(Kind.FILE, b"") for part in named if not part.deletes}
        filtered = _filtered(clone, work.target, base.conversions, touched)
        try:
            patches = applying.parts_of([work.patch], folder, work.source, store)
            on_disk = base.working_files({}).get
            edits, notices = applying.edits_on(base, patches, folder, on_disk, work.source, store)
        except (PatchConflict, applying.NoOriginals) as error:
            _refuse_filtered(filtered.intersection(error.paths))
            raise
        written = {path: file for path, file in edits.items() if file}
        _refuse_filtered(filtered & written.keys())
        _refuse_filtered(base.conversions_after(edits).filtered(written))
        applying.check_links(edits)
        _refuse_copies(clone, work, written, base.read)
        name, address = _author(work.target)
        identity = f"{name} <{address}> {time.time():.0f} +0000"
        commit = base.add_commit(edits, message, identity, identity)
    return Made(commit, shown(edits), notices if parent == work.source.commit else [])


def _merged_again(clone: Clone, tip: str, merges: str) -> tuple[str, list[str]]:
    """A commit of the files as the run saw them, markers and all, and the paths that conflict."""
    folder, conflicted = clone.checkout(tip, merges)
    return clone.local(
        "commit-tree", "-m", "Merge", "-p", tip, clone.local("write-tree", at=folder)
    ), conflicted


def _merge_commit(clone: Clone, work: Work, merges: str, parent: str, message: str) -> Made | None:
    tip = work.source.commit or parent
    raw, conflicted = _merged_again(clone, tip, merges)
    made = _commit(clone, work, raw, message)
    _refuse_unresolved(clone, conflicted, (tip, merges), raw, made.commit)
    tree, before = f"{made.commit}^{{tree}}", raw
    if parent != tip:  # A person has pushed meanwhile.
        if clone.merge_base(parent, tip) != tip:  # A merge would bring back what they took out.
            raise PatchClashes(
                "The branch has been rewritten since its base was merged in, so that merge was not pushed."
            )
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


def uncommitted_in(text: str, clone: Clone, work: Work) -> set[str]:
    """The uncommitted lines that the text quotes, and that the patch does not add."""
    with clone.explaining(), suppress(SnapshotGone, BadArchive):
        added = {line[1:].strip() for line in work.patch.splitlines() if line.startswith("+")}
        return quoted_in(text, *_uncommitted(clone, work)) - added
    return set()


def _uncommitted(clone: Clone, work: Work) -> tuple[Iterator[Entry], Callable[[str], list[bytes]]]:
    """The files that the run saw and its commit lacks, and what the commit has in a file's place."""
    if not (commit := work.source.commit) or work.source.is_repo or work.merges:
        return iter(()), lambda _: []
    clone.fetch(commit)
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

    snapshot, key = Excerpts(work.chunks, work.read_chunk), (commit, prefix, *work.chunks)
    if key not in clone.uncommitted:
        clone.uncommitted[key] = [entry.path for entry in filter(differs, snapshot.entries())]
    return snapshot.find(clone.uncommitted[key]), committed


def _refuse_copies(clone: Clone, work: Work, written: Files, read: Read) -> None:
    """A merge keeps uncommitted changes out of the files that have them, but not out of a copy."""
    try:
        copies = copied_from(written, read, *_uncommitted(clone, work)) if written else {}
    except (SnapshotGone, BadArchive):
        if not work.target.has_uncommitted or all(map(read, written)):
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
