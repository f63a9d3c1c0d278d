"""The user's repository, as `apply` needs it: the files of one commit, and a new branch on top of it."""

import time
from collections.abc import Sequence
from pathlib import Path

from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.conversions import Conversions, attributes_on_disk
from okstra_workers.workspace.git import GitError, git, git_line, output_of, start_git
from okstra_workers.workspace.patches import FilePatch, quoted
from okstra_workers.workspace.plumbing import EMAIL, KINDS, NAME, Files, file_command
from okstra_workers.workspace.selection import printable
from okstra_workers.workspace.trees import Edits, File, folders_above
from okstra_workers.workspace.worktree import find_commit, is_repository, read_blobs

_UNWRITTEN_REF = b"refs/okstra-workers/apply"


class Base:
    """The commit that a branch starts from. Paths start at `folder`, which may lie below the top."""

    instead = "Apply it without --branch."
    """What to do about a patch that no commit can hold."""
    sealed = False
    """Whether the settings of this machine's user are left out of conversions."""

    def __init__(self, folder: Path, pinned: str | None, parts: Sequence[FilePatch]) -> None:
        self._folder = folder
        self._prefix = _prefix_of(folder)
        self._top = folder.parents[self._prefix.count("/") - 1] if self._prefix else folder
        found = find_commit(folder, pinned)
        if not (commit := found or find_commit(folder, "HEAD")):
            raise Conflict(f"The repository at {folder} has no commit yet. Make one, or leave out --branch.")
        self.commit, self.is_pinned = commit, bool(found)
        listing = git("-C", folder, "ls-tree", "-r", "-z", "--full-tree", commit).split("\0")[:-1]
        self._entries = {line.partition("\t")[2]: line.partition("\t")[0].split() for line in listing}
        self._files = self._fetch([path for part in parts for path in part.paths])
        self.conversions = Conversions(folder, self._attributes, sealed=self.sealed)

    def read(self, path: str) -> File | None:
        """As git stores it."""
        return self._files.get(path)

    def working_files(self, seen: Files) -> dict[str, File]:
        """As a checkout holds them. Where the run saw a form that is stored alike, that is the one."""
        again = self.conversions.as_stored({path: seen[path] for path in seen.keys() & self._files.keys()})
        alike = {
            path: File(self._files[path].kind, seen[path].content)
            for path, file in again.items()
            if file.content == self._files[path].content
        }
        others = {path: file for path, file in self._files.items() if path not in alike}
        return alike | self.conversions.as_checked_out(others)

    def conversions_after(self, edits: Edits) -> Conversions:
        """By the branch's attributes, and also those that the work tree has gained, such as a filter."""
        edited = {self._folder / path: file.content if file else b"" for path, file in edits.items()}

        def attributes(place: Path) -> bytes:
            stored = self._attributes(place)
            before, after = stored.splitlines(), edited.get(place, stored).splitlines()
            own = attributes_on_disk(place).splitlines()
            gained = [] if own == before else [line for line in own if line in after or line not in before]
            return b"\n".join([*after, *gained])

        return Conversions(self._folder, attributes, sealed=self.sealed)

    def check_new_branch(self, name: str) -> None:
        check_branch_name(name)
        ref = f"refs/heads/{name}"
        taken = git("-C", self._folder, "for-each-ref", "--format=%(refname)", "refs/heads").split("\n")
        for other in filter(None, [*taken, git_line("-C", self._folder, "symbolic-ref", "--quiet", "HEAD")]):
            if other == ref or other in folders_above(ref) or ref in folders_above(other):
                existing = other.removeprefix("refs/heads/")
                raise Conflict(f"The branch {existing} already exists. Give --branch another name.")

    def add_branch(self, name: str, edits: Edits, message: str) -> None:
        git("-C", self._folder, "branch", "--no-track", name, self._own_commit(edits, message))

    def extend_branch(self, name: str, edits: Edits, message: str) -> None:
        """This commit is its tip. Git refuses if the branch has moved since."""
        ref = f"refs/heads/{name}"
        if f"branch {ref}" in git("-C", self._folder, "worktree", "list", "--porcelain").split("\n"):
            raise Conflict(
                f"The branch {name} is checked out, so nothing was added to it. Switch to another, "
                "or leave out --branch."
            )
        git("-C", self._folder, "update-ref", ref, self._own_commit(edits, message), self.commit)

    def _own_commit(self, edits: Edits, message: str) -> str:
        return self.add_commit(edits, message, self._identity("AUTHOR"), self._identity("COMMITTER"))

    def add_commit(self, edits: Edits, message: str, author: str, committer: str) -> str:
        """The edits are to the working files. No ref leads to the commit."""
        self._check_room(edits)
        written = {path: file for path, file in edits.items() if file}
        stored = self.conversions_after(edits).as_stored(written, self._files)
        text = message.encode(errors="replace")
        stream = [
            b"commit %s\nmark :1\n" % _UNWRITTEN_REF,
            f"author {author}\ncommitter {committer}\n".encode(errors="surrogateescape"),
            b"data %d\n%s\nfrom %s\n" % (len(text), text, self.commit.encode()),
            *(b"D %s\n" % quoted(self._prefix + path) for path, file in edits.items() if not file),
            *(file_command(self._prefix + path, file) for path, file in stored.items()),
            # The ref is dropped again, so that `git branch` alone makes one, and refuses one that exists.
            b"\nget-mark :1\nreset %s\n" % _UNWRITTEN_REF,
        ]
        commit = output_of(start_git("-C", self._folder, "fast-import", "--quiet"), b"".join(stream))
        return commit.decode().strip()

    def _fetch(self, paths: Sequence[str]) -> dict[str, File]:
        for path in paths:
            for above in folders_above(self._prefix + path):
                if "commit" in self._entries.get(above, ()) or is_repository(self._top / above):
                    raise Conflict(
                        f"The patch changes files of the submodule {printable(above)}, which a branch of "
                        f"this repository cannot hold. {self.instead}"
                    )
        entries = {
            path: e for path in paths if (e := self._entries.get(self._prefix + path)) and e[1] == "blob"
        }
        contents = read_blobs(self._folder, [blob for _, _, blob in entries.values()])
        return {
            path: File(KINDS.get(mode.encode(), Kind.FILE), contents[blob])
            for path, (mode, _, blob) in entries.items()
            if blob in contents
        }

    def _attributes(self, place: Path) -> bytes:
        mode, _, blob = self._entries.get(place.relative_to(self._top).as_posix(), ("", "", ""))
        return read_blobs(self._folder, [blob]).get(blob, b"") if mode.startswith("100") else b""

    def _check_room(self, edits: Edits) -> None:
        """Git would let a file replace a whole folder, and the reverse, without a word."""
        kept = self._entries.keys() - {self._prefix + path for path in edits if path in self._files}
        folders = {above for path in kept for above in folders_above(path)}
        for path in (self._prefix + path for path, file in edits.items() if file):
            if path in folders or not kept.isdisjoint([path, *folders_above(path)]):
                raise Conflict(
                    f"The patch needs uncommitted changes: commit {self.commit[:12]} has something else in "
                    f"the place of {printable(path)}. Nothing was changed. {self.instead}"
                )

    def _identity(self, role: str) -> str:
        own = git_line("-C", self._folder, "-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT")
        return own or f"{NAME} <{EMAIL}> {time.time():.0f} +0000"


def check_branch_name(name: str) -> None:
    ref = f"refs/heads/{name}"
    if name.startswith("-") or name in ("HEAD", "@") or git_line("check-ref-format", ref) is None:
        raise InvalidInput(f"{printable(name)!r} cannot be a branch's name. Give one such as fix/locks.")


def _prefix_of(folder: Path) -> str:
    try:
        return git("-C", folder, "rev-parse", "--show-prefix").removesuffix("\n")
    except GitError as error:
        raise InvalidInput(
            f"--branch needs a git repository, and {folder} is not in one that git can read "
            f"({printable(str(error))}). Leave out --branch, or name the repository with --to."
        ) from None
