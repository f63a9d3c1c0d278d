"""What git does to a file on its way into a user's repository and out: filters, line endings, ident
and encoding.

Git itself does it, with the repository's settings, in a work tree, an index and an object store of ours.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from okstra_workers.process.removal import temporary_folder
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.git import (
    GitError,
    git,
    git_line,
    output_of,
    own_environment,
    sealed_environment,
    start_git,
)
from okstra_workers.workspace.plumbing import Files
from okstra_workers.workspace.trees import File, folders_above, make_folders
from okstra_workers.workspace.worktree import by_repository, read_blobs

ATTRIBUTES = ".gitattributes"
_NO_VALUE = (b"unspecified", b"unset", b"set")
_PLAIN_INDEX = ("core.sparseCheckout", "core.splitIndex", "core.ignoreStat", "core.ignoreCase")
# A filter finds its scripts and keys in the real work tree, and no script of the patch is run.
_AT_HOME = (
    'cd "$OKSTRA_TOP" || exit; export LC_ALL="$OKSTRA_LC_ALL"; '
    "unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY; "
)

ReadAttributes = Callable[[Path], bytes]
"""What the `.gitattributes` at this place is to hold."""


def attributes_on_disk(place: Path) -> bytes:
    return place.read_bytes() if place.is_file() and not place.is_symlink() else b""


class Conversions:
    """Paths start at `folder`. Links, and files outside any repository, are left as they are."""

    def __init__(
        self, folder: Path, attributes: ReadAttributes = attributes_on_disk, *, sealed: bool = False
    ) -> None:
        """If `sealed`, no setting of the user or the machine counts, and so no filter."""
        self._folder = folder
        self._attributes = attributes
        self._sealed = sealed

    def filtered(self, files: Files) -> set[str]:
        """Those for which an attribute names a filter."""
        return self._having(files, "filter", lambda value: value not in _NO_VALUE)

    def converted(self, paths: Iterable[str]) -> set[str]:
        """Those whose attributes give them another form in every clone."""
        files = dict.fromkeys(paths, File(Kind.FILE, b""))
        found = self._having(files, "eol", b"crlf".__eq__) | self._having(files, "ident", b"set".__eq__)
        return found | self._having(files, "working-tree-encoding", lambda value: value not in _NO_VALUE)

    def _having(self, files: Files, attribute: str, counts: Callable[[bytes], bool]) -> set[str]:
        found = set()
        for repo, names in self._repos(files):
            said = repo.git("check-attr", "-z", "--stdin", attribute, given=_listed(names)).split(b"\0")
            found |= {path for path, value in zip(names.values(), said[2::3], strict=True) if counts(value)}
        return found

    def as_stored(self, files: Files, replacing: Files | None = None) -> dict[str, File]:
        """What `git add` makes of them, over these stored versions. Without any, `safecrlf` is off."""
        converted, earlier = dict(files), replacing or {}
        for repo, names in self._repos(files):
            repo.stage({name: earlier[path] for name, path in names.items() if path in earlier})
            for name, path in names.items():
                (repo.tree / name).write_bytes(files[path].content)
            settings = repo.filters("clean") + ["-c", "core.safecrlf=false"] * (replacing is None)
            repo.git(*settings, "update-index", "--add", "-z", "--stdin", given=_listed(names))
            for name, content in repo.staged().items():
                converted[names[name]] = File(files[names[name]].kind, content)
        return converted

    def as_checked_out(self, files: Files) -> dict[str, File]:
        converted = dict(files)
        for repo, names in self._repos(files):
            repo.stage({name: files[path] for name, path in names.items()})
            repo.git(*repo.filters("smudge"), "checkout-index", "--all", "--force")
            for name, path in names.items():
                converted[path] = File(files[path].kind, (repo.tree / name).read_bytes())
        return converted

    def _repos(self, files: Files) -> Iterator[tuple["_ScratchRepo", dict[str, str]]]:
        """Each with the paths that it is for, by their names from the top of their repository."""
        regular = [path for path, file in files.items() if file.kind is not Kind.LINK]
        for top, names in by_repository(self._folder, regular).items():
            # In a repository of their own, versions of `.gitattributes` do not rule the other files.
            groups: dict[bool, dict[str, str]] = defaultdict(dict)
            for name, path in names.items():
                groups[Path(name).name == ATTRIBUTES][name] = path
            for group in groups.values():
                with _scratch_repo(top, group, self._attributes, self._sealed) as repo:
                    yield repo, group


class _ScratchRepo:
    def __init__(self, top: Path, scratch: Path, sealed: bool) -> None:
        self.tree = scratch / "tree"
        self._top, self._scratch, self._sealed = top, scratch, sealed
        (scratch / "objects").mkdir()
        self._env = (sealed_environment() if sealed else own_environment()) | {
            "GIT_DIR": git("-C", top, "rev-parse", "--absolute-git-dir").removesuffix("\n"),
            "GIT_WORK_TREE": str(self.tree),
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
            "OKSTRA_TOP": str(top),
            "OKSTRA_LC_ALL": os.environ.get("LC_ALL", ""),
        }

    def git(self, *args: str, given: bytes = b"") -> bytes:
        settings = (word for name in _PLAIN_INDEX for word in ("-c", f"{name}=false"))
        try:
            return output_of(start_git("-C", self.tree, *settings, *args, env=self._env), given)
        except GitError as error:
            raise GitError(str(error).replace(_AT_HOME, "")) from None

    def filters(self, direction: str) -> list[str]:
        """Each is required: else, where one fails, git goes on with the text that it was to hide."""
        if self._sealed:
            return []
        pattern = rf"^filter\..*\.({direction}|process)$"
        listing = git_line("-C", self._top, "config", "-z", "--get-regexp", pattern) or ""
        settings = []
        for key, command in dict(item.partition("\n")[::2] for item in listing.split("\0")).items():
            if command:
                settings += ["-c", f"{key}={_AT_HOME}{command}", "-c", f"{key.rpartition('.')[0]}.required"]
        return settings

    def stage(self, files: Files) -> None:
        if not files:
            return
        for number, file in enumerate(files.values()):
            (self._scratch / str(number)).write_bytes(file.content)
        places = "".join(f"../{number}\n" for number in range(len(files))).encode()
        ids = self.git("hash-object", "-w", "--no-filters", "--stdin-paths", given=places).decode().split()
        entries = (f"100644 {blob}\t{name}" for blob, name in zip(ids, files, strict=True))
        self.git("update-index", "-z", "--index-info", given=_listed(entries))

    def staged(self) -> dict[str, bytes]:
        listing = os.fsdecode(self.git("ls-files", "--stage", "-z")).split("\0")[:-1]
        ids = {line.partition("\t")[2]: line.split()[1] for line in listing}
        contents = read_blobs(self.tree, list(ids.values()), self._env)
        return {name: contents[blob] for name, blob in ids.items()}


@contextmanager
def _scratch_repo(
    top: Path, names: Iterable[str], attributes: ReadAttributes, sealed: bool
) -> Iterator[_ScratchRepo]:
    with temporary_folder(top / ".git" if sealed else None) as scratch:
        repo = _ScratchRepo(top, scratch, sealed)
        for folder in {"", *(above for name in names for above in folders_above(name))}:
            make_folders(repo.tree / folder)
            (repo.tree / folder / ATTRIBUTES).write_bytes(attributes(top / folder / ATTRIBUTES))
        yield repo


def _listed(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)
