"""What git knows about a local folder, and the ignore rules in force there. Nothing here writes."""

import io
import os
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from okstra_workers.model.errors import InvalidInput
from okstra_workers.text import encoding_of
from okstra_workers.workspace.archive import MAX_FILE_BYTES
from okstra_workers.workspace.git import GitError, git, git_line, new_store, output_of, start_git
from okstra_workers.workspace.patterns import Patterns, lfs_patterns, matches

MAX_RULES = 20_000
"""Each line is tried on each path."""
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Scope:
    """The rules at one folder of a walk. Paths start at the top of the repository, or of the walk."""

    prefix: str = ""
    commit: str | None = None
    tracked: set[str] = field(default_factory=set)
    """Files, and the folders above them."""
    submodules: set[str] = field(default_factory=set)
    skipped: set[str] = field(default_factory=set)
    """Tracked files that need not be on disk, as in a sparse checkout."""
    ignore: tuple[Patterns, ...] = ()
    lfs: tuple[Patterns, ...] = ()
    only_tracked: bool = False
    """In an ignored folder, which is entered only for the files that were added by force."""
    rules: int = 0

    def with_rules_of(self, folder: Path) -> "Scope":
        return self.with_rules(_lines(folder / ".gitignore"), _lines(folder / ".gitattributes"))

    def with_rules(self, ignore: list[str], attributes: list[str]) -> "Scope":
        """Raises InvalidInput."""
        if (rules := self.rules + len(ignore) + len(attributes)) > MAX_RULES:
            raise InvalidInput(
                f"The .gitignore and .gitattributes files in force at {self.prefix[:300] or './'!r} have "
                f"over {MAX_RULES:,} lines, which is the limit. Use folders and * for some."
            )
        scope = replace(self, rules=rules)
        if ignore:
            scope = replace(scope, ignore=(*self.ignore, Patterns(ignore, self.prefix)))
        if attributes:
            scope = replace(scope, lfs=(*self.lfs, lfs_patterns(attributes, self.prefix)))
        return scope

    def inside(self, name: str) -> "Scope":
        ignored = self.only_tracked or matches(self.ignore, self.prefix + name, True)
        return replace(self, prefix=f"{self.prefix}{name}/", only_tracked=ignored)

    def ignores(self, name: str, is_folder: bool) -> bool:
        path = self.prefix + name
        return path not in self.tracked and (self.only_tracked or matches(self.ignore, path, is_folder))

    def is_lfs(self, name: str) -> bool:
        return bool(self.lfs) and matches(self.lfs, self.prefix + name, False)

    def is_submodule(self, name: str) -> bool:
        return self.prefix + name in self.submodules


def is_repository(folder: Path) -> bool:
    marker = folder / ".git"
    return os.path.isfile(marker) or os.path.lexists(marker / "HEAD")  # noqa: PTH113 (this one never raises)


def by_repository(folder: Path, paths: Iterable[str]) -> dict[Path, dict[str, str]]:
    """For the top of each repository that holds some of the folder's paths: those, by their names in it."""
    groups: dict[Path, dict[str, str]] = defaultdict(dict)
    for path in paths:
        if top := next(filter(is_repository, (folder / path).parents), None):
            groups[top][(folder / path).relative_to(top).as_posix()] = path
    return groups


def find_commit(folder: Path, name: str | None) -> str | None:
    query = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return git_line("-C", folder, *query) if name else None


def read_blobs(folder: Path, names: Sequence[str], env: Mapping[str, str] | None = None) -> dict[str, bytes]:
    """Those that the repository has."""
    asked = os.fsencode("".join(f"{name}\n" for name in names))
    answers = io.BytesIO(output_of(start_git("-C", folder, "cat-file", "--batch", env=env), asked))
    contents = {}
    for name in names:
        *_, kind, size = answers.readline().split()
        content = answers.read(int(size) + 1)[:-1] if size.isdigit() else None
        if kind == b"blob" and content is not None:
            contents[name] = content
    return contents


def staged_content(file: Path) -> bytes | None:
    with suppress(GitError):
        return output_of(start_git("-C", file.parent, "cat-file", "blob", f":0:./{file.name}"))
    return None


def scope_of(folder: Path) -> Scope:
    """Raises GitError where git cannot read the repository that holds the folder."""
    top = next(filter(is_repository, (folder, *folder.parents)), None)
    if top is None:
        return Scope()
    scope = _repository_scope(top)
    for name in folder.relative_to(top).parts:
        scope = scope.with_rules_of(top / scope.prefix)
        if scope.ignores(name, True):
            return Scope()  # The user asked for this folder, and it is no part of the repository around it.
        scope = scope.inside(name)
    return scope


def _repository_scope(top: Path) -> Scope:
    local_excludes = git("-C", top, "rev-parse", "--git-path", "info/exclude").removesuffix("\n")
    user_excludes = git_line("-C", top, "config", "--path", "core.excludesFile") or (
        Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git" / "ignore"
    )
    scope = Scope(
        commit=git_line("-C", top, "rev-parse", "--verify", "--quiet", "HEAD"),
        ignore=tuple(Patterns(_lines(top / file)) for file in (user_excludes, local_excludes)),
    )
    for record in _index_listing(top).split("\0")[:-1]:
        path = record.partition("\t")[2]
        level = path
        while level and level not in scope.tracked:
            scope.tracked.add(level)
            level = level.rpartition("/")[0]
        if record.startswith(_SUBMODULE_MODE, 2):
            scope.submodules.add(path)
        if record.startswith("S"):
            scope.skipped.add(path)
    return scope


def _index_listing(top: Path) -> str:
    git_dir = Path(git("-C", top, "rev-parse", "--absolute-git-dir").removesuffix("\n"))
    shared_parts = list(git_dir.glob("sharedindex.*"))
    if not shared_parts:
        return git("-C", top, "ls-files", "--stage", "-t", "-z")
    # Merely reading a split index makes git touch it, so git is given a copy.
    with tempfile.TemporaryDirectory() as copy:
        new_store(copy, git("-C", top, "rev-parse", "--show-object-format").strip())
        for part in (git_dir / "index", *shared_parts):
            with suppress(OSError):
                shutil.copy(part, copy)
        return git(f"--git-dir={copy}", "ls-files", "--stage", "-t", "-z")


def _lines(file: Path) -> list[str]:
    try:
        if not stat.S_ISREG(file.stat().st_mode):
            return []
        with file.open("rb") as stream:
            return lines_in(stream.read(MAX_FILE_BYTES))
    except OSError:
        return []


def lines_in(content: bytes) -> list[str]:
    # PowerShell's `>` writes UTF-16. Only the start is asked, as another shell may have appended to it.
    encoding = encoding_of(content[:4])
    text = content.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    text = text.removeprefix("\ufeff")
    return text.split("\n") if text else []
