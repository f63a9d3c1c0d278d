"""The user's repository, as `apply` needs it: the files of one commit, and a new branch on top of it."""

import io
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from okstra_workers.contracts.errors import Conflict, InvalidInput
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.git import GitError, git, git_line, output_of, start_git
from okstra_workers.workspace.patches import FilePatch, quoted
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.store import EMAIL, KINDS, NAME, file_command
from okstra_workers.workspace.trees import Edits, File, folders_above

_UNWRITTEN_REF = b"refs/okstra-workers/apply"


class Base:
    """The commit that a branch starts from. Paths start at `folder`, which may lie below the top."""

    def __init__(self, folder: Path, pinned: str | None, parts: Sequence[FilePatch]) -> None:
        self._folder = folder
        self._prefix = _prefix_of(folder)
        found = pinned and _commit(folder, pinned)
        if not (commit := found or _commit(folder, "HEAD")):
            raise Conflict(f"The repository at {folder} has no commit yet. Make one, or leave out --branch.")
        self.commit, self.is_pinned = commit, bool(found)
        listing = git("-C", folder, "ls-tree", "-r", "-z", "--full-tree", commit).split("\0")[:-1]
        self._entries = {line.partition("\t")[2]: line.partition("\t")[0].split() for line in listing}
        self._files = self._fetch([path for part in parts for path in part.paths])
        self._converted = {part.new_path for part in parts if self._take_as_crlf(part)}

    def read(self, path: str) -> File | None:
        return self._files.get(path)

    def check_new_branch(self, name: str) -> None:
        ref = f"refs/heads/{name}"
        if name.startswith("-") or name in ("HEAD", "@") or git_line("check-ref-format", ref) is None:
            raise InvalidInput(f"{printable(name)!r} cannot be a branch's name. Give one such as fix/locks.")
        taken = git("-C", self._folder, "for-each-ref", "--format=%(refname)", "refs/heads").split("\n")
        for other in filter(None, [*taken, git_line("-C", self._folder, "symbolic-ref", "--quiet", "HEAD")]):
            if other == ref or other in folders_above(ref) or ref in folders_above(other):
                existing = other.removeprefix("refs/heads/")
                raise Conflict(f"The branch {existing} already exists. Give --branch another name.")

    def add_branch(self, name: str, edits: Edits, message: str) -> None:
        self._check_room(edits)
        text = message.encode(errors="replace")
        stream = [
            b"commit %s\nmark :1\n" % _UNWRITTEN_REF,
            f"author {self._identity('AUTHOR')}\ncommitter {self._identity('COMMITTER')}\n".encode(
                errors="surrogateescape"
            ),
            b"data %d\n%s\nfrom %s\n" % (len(text), text, self.commit.encode()),
            *(b"D %s\n" % quoted(self._prefix + path) for path, file in edits.items() if not file),
            *(file_command(self._prefix + p, self._as_stored(p, file)) for p, file in edits.items() if file),
            # The ref is dropped again, so that `git branch` alone makes one, and refuses one that exists.
            b"\nget-mark :1\nreset %s\n" % _UNWRITTEN_REF,
        ]
        commit = output_of(start_git("-C", self._folder, "fast-import", "--quiet"), b"".join(stream))
        git("-C", self._folder, "branch", "--no-track", name, commit.decode().strip())

    def _fetch(self, paths: Sequence[str]) -> dict[str, File]:
        for path in paths:
            for above in folders_above(self._prefix + path):
                if above in self._entries and self._entries[above][1] == "commit":
                    raise Conflict(
                        f"The patch changes files of the submodule {printable(above)}, which a branch of "
                        "this repository cannot hold. Apply it without --branch."
                    )
        entries = {
            path: e for path in paths if (e := self._entries.get(self._prefix + path)) and e[1] == "blob"
        }
        contents = _blobs(self._folder, [blob for _, _, blob in entries.values()])
        return {
            path: File(KINDS.get(mode.encode(), Kind.FILE), contents[blob])
            for path, (mode, _, blob) in entries.items()
            if blob in contents
        }

    def _take_as_crlf(self, part: FilePatch) -> bool:
        """Where git converts line endings, the run saw CRLF in a file that is stored with LF."""
        stored = self._files.get(part.old_path)
        if not stored or b"\r" in stored.content or part.was_made_against(stored):
            return False
        seen = File(stored.kind, stored.content.replace(b"\n", b"\r\n"))
        if not part.was_made_against(seen):
            return False
        self._files[part.old_path] = seen
        return True

    def _as_stored(self, path: str, file: File) -> File:
        return File(file.kind, file.content.replace(b"\r\n", b"\n")) if path in self._converted else file

    def _check_room(self, edits: Edits) -> None:
        """Git would let a file replace a whole folder, and the reverse, without a word."""
        kept = self._entries.keys() - {self._prefix + path for path in edits if path in self._files}
        folders = {above for path in kept for above in folders_above(path)}
        for path in (self._prefix + path for path, file in edits.items() if file):
            if path in folders or not kept.isdisjoint([path, *folders_above(path)]):
                raise Conflict(
                    f"The patch needs uncommitted changes: commit {self.commit[:12]} has something else in "
                    f"the place of {printable(path)}. Nothing was changed. Apply it without --branch."
                )

    def _identity(self, role: str) -> str:
        own = git_line("-C", self._folder, "-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT")
        return own or f"{NAME} <{EMAIL}> {time.time():.0f} +0000"


def originals(folder: Path, parts: Sequence[FilePatch]) -> Iterator[tuple[str, File]]:
    """The versions that the patch was made against, where a repository here still has them."""
    try:
        contents = _blobs(folder, [part.old_id for part in parts if part.old_id])
    except (GitError, OSError):
        return
    for part in parts:
        if part.old_id in contents:
            yield part.old_path, File(Kind.FILE, contents[part.old_id])


def _blobs(folder: Path, ids: Sequence[str]) -> dict[str, bytes]:
    asked = "".join(f"{blob}\n" for blob in ids).encode()
    answers = io.BytesIO(output_of(start_git("-C", folder, "cat-file", "--batch"), asked))
    contents = {}
    for blob in ids:
        _, kind, *size = answers.readline().split()
        content = answers.read(int(size[0]) + 1)[:-1] if size else b""
        if kind == b"blob":
            contents[blob] = content
    return contents


def _prefix_of(folder: Path) -> str:
    try:
        return git("-C", folder, "rev-parse", "--show-prefix").removesuffix("\n")
    except GitError as error:
        raise InvalidInput(
            f"--branch needs a git repository, and {folder} is not in one that git can read "
            f"({printable(str(error))}). Leave out --branch, or name the repository with --to."
        ) from None


def _commit(folder: Path, name: str) -> str | None:
    return git_line(
        "-C", folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"
    )
