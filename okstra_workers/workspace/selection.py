"""Decides which files a workspace holds, alike for folders and repositories, and words the notices."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.pins import ATTACHMENTS_FOLDER, is_attachment_path
from okstra_workers.views import format
from okstra_workers.workspace import secrets
from okstra_workers.workspace.archive import MAX_FILE_BYTES, MB, Entry, Kind, is_safe_path
from okstra_workers.workspace.patterns import Patterns, expression_of, levels
from okstra_workers.workspace.withholding import is_withheld

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_NAMES_IN_A_NOTICE = 5
_MAX_LINK_HOPS = 40


class Reason(Enum):
    SECRET = "secrets"
    LFS = "Git LFS objects"
    OVERSIZED = f"oversized files (over {MAX_FILE_BYTES // MB} MB)"
    LINK = "links that lead outside it or loop"
    SPECIAL = "sockets, pipes and devices"
    UNREADABLE = "unreadable files and folders"
    UNSAFE_NAME = "paths that are unsafe to create"
    SUBMODULE_ABSENT = "submodules that are not checked out (run `git submodule update --init`)"
    SUBMODULE_UNFETCHED = "submodules that could not be fetched"
    SUBMODULE_FORBIDDEN = "submodules whose URL is not in api.allowed_repos"
    IGNORED = "files that the archive's .gitignore lists"
    RESERVED = f"files in {ATTACHMENTS_FOLDER}, which is kept for attachments"


@dataclass(frozen=True, slots=True)
class Candidate:
    path: str
    kind: Kind
    size: int
    read: Callable[[int], bytes]
    """Gives at most that many bytes of the content, or of a link's target."""


class _Unmatched:
    """The globs that no path has matched so far."""

    def __init__(self, globs: Sequence[str]) -> None:
        # A batch's {{name}} is filled in later.
        wanted = (glob for glob in globs if not glob.startswith("!") and "{{" not in glob)
        self.globs = {glob: Patterns([_anchored(glob)]) for glob in wanted}

    def see(self, path: str, is_folder: bool) -> None:
        for glob, pattern in list(self.globs.items()):
            if any(pattern.decide(*level) for level in levels(path, is_folder)):
                del self.globs[glob]


class Selection:
    def __init__(
        self, include: list[str], exclude: list[str], protected: Sequence[str] = (), *, withholds: bool = True
    ) -> None:
        self._withholds = withholds
        self.withheld: list[str] = []
        _check_globs({"include": include, "exclude": exclude})
        self._include = Patterns(map(_anchored, include)) if include else None
        self._exclude = Patterns(map(_anchored, exclude))
        self._idle_excludes, self._idle_guards = _Unmatched(exclude), _Unmatched(protected)
        self._kept: list[Candidate] = []
        self._links: dict[str, str] = {}
        self._left_out: dict[Reason, list[str]] = defaultdict(list)
        self.remarks: list[str] = []

    def excludes(self, path: str, is_folder: bool) -> bool:
        if is_excluded := any(self._exclude.decide(*level) for level in levels(path, is_folder)):
            self._idle_excludes.see(path, is_folder)
        return is_excluded

    def wants(self, path: str) -> bool:
        if self.excludes(path, False):
            return False
        if self._include is None:
            return True
        decisions = (self._include.decide(*level) for level in levels(path, False))
        return next((decision for decision in decisions if decision is not None), False)

    def leave_out(self, reason: Reason, what: str) -> None:
        self._left_out[reason].append(what)

    def offer(self, candidate: Candidate) -> None:
        self._idle_guards.see(candidate.path, False)
        try:
            if reason := _objection(candidate):
                self.leave_out(reason, candidate.path)
                return
            if candidate.kind is Kind.LINK:
                self._links[candidate.path] = candidate.read(candidate.size).decode(errors="surrogateescape")
        except OSError:
            self.leave_out(Reason.UNREADABLE, candidate.path)
        else:
            self._kept.append(candidate)

    def check_size(self, max_mb: float) -> None:
        if self._include and not self._kept and not self._left_out:
            raise InvalidInput("workspace.include matches no file. Its globs start at the workspace's top.")
        total = sum(candidate.size for candidate in self._kept)
        if total > max_mb * MB:
            raise InvalidInput(
                f"The workspace holds {format.size(total)}, over the limit of {max_mb:g} MB. "
                f"Its largest parts are {self.largest_parts()}. "
                "Narrow it with workspace.exclude or workspace.include, or raise limits.max_workspace_mb."
            )

    def largest_parts(self) -> str:
        return _largest_parts(self._kept)

    def entries(self) -> Iterator[Entry]:
        """Reads what was kept, one file at a time, in an order that depends on the paths alone."""
        for candidate in sorted(self._kept, key=lambda kept: kept.path.encode(errors="surrogateescape")):
            if candidate.kind is Kind.LINK and not stays_inside(candidate.path, self._links):
                self.leave_out(Reason.LINK, candidate.path)
                continue
            try:
                content = candidate.read(MAX_FILE_BYTES + 1)
            except OSError:
                self.leave_out(Reason.UNREADABLE, candidate.path)
                continue
            if len(content) > MAX_FILE_BYTES:
                self.leave_out(Reason.OVERSIZED, candidate.path)
            elif self._withholds and is_withheld(candidate.path, content):
                self.withheld.append(candidate.path)
                self.leave_out(Reason.SECRET, candidate.path)
            else:
                yield Entry(candidate.path, candidate.kind, content)

    def notices(self) -> list[str]:
        notices = [notice_of(reason, self._left_out[reason]) for reason in Reason if reason in self._left_out]
        notices += [
            f"These globs of {field} match no file that the run would get: {some(list(idle.globs))}."
            for field, idle in (("protectedPaths", self._idle_guards), ("exclude", self._idle_excludes))
            if idle.globs
        ]
        empty = [] if self._kept else ["The workspace holds no files."]
        return [*notices, *map(printable, self.remarks[:_NAMES_IN_A_NOTICE]), *empty]


def notice_of(reason: Reason, paths: list[str]) -> str:
    return f"Left out of the workspace, {reason.value}: {some(paths)}."


def printable(text: str, limit: int = 400) -> str:
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return shown if len(shown) <= limit else f"{shown[:limit]}..."


def _objection(candidate: Candidate) -> Reason | None:
    if not is_safe_path(candidate.path):
        return Reason.UNSAFE_NAME
    if is_attachment_path(candidate.path):
        return Reason.RESERVED
    if secrets.is_secret_name(candidate.path):
        return Reason.SECRET
    if candidate.size > MAX_FILE_BYTES:
        return Reason.OVERSIZED
    head = candidate.read(secrets.HEAD_BYTES)
    if head.startswith(_LFS_POINTER) and b"\noid sha256:" in head and len(head) < 1024:
        return Reason.LFS
    return Reason.SECRET if secrets.holds_secret(candidate.path, head) else None


def stays_inside(link: str, links: Mapping[str, str]) -> bool:
    """Follows the link as the kernel will, since `..` after another link is not what it seems."""
    reached: list[str] = []
    ahead = link.split("/")[::-1]
    hops = 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not reached:
                return False
            reached.pop()
        elif part not in ("", "."):
            target = links.get("/".join([*reached, part]))
            if target is None:
                reached.append(part)
                continue
            hops += 1
            if hops > _MAX_LINK_HOPS or not target or target.startswith("/") or "\0" in target:
                return False
            ahead.extend(target.split("/")[::-1])
    return True


def _anchored(glob: str) -> str:
    """People write `./src`, which in gitignore's syntax matches nothing."""
    if glob in (".", "./"):
        return "*"
    return glob.replace("./", "/", 1) if glob.startswith(("./", "!./")) else glob


def _check_globs(fields: Mapping[str, list[str]]) -> None:
    problems = []
    for field, globs in fields.items():
        for index, glob in enumerate(globs):
            try:
                expression_of(glob)
            except ValueError:
                message = f"{glob!r} is not a pattern; write it as in .gitignore"
                problems.append(Problem(f"workspace.{field}[{index}]", message))
    if problems:
        raise InvalidInput("The workspace has a wrong glob.", problems)


def some(names: list[str]) -> str:
    shown = ", ".join(printable(name, 300) for name in sorted(names)[:_NAMES_IN_A_NOTICE])
    more = len(names) - _NAMES_IN_A_NOTICE
    return f"{shown} and {more} more" if more > 0 else shown


def _largest_parts(candidates: Iterable[Candidate]) -> str:
    sizes: Counter[str] = Counter()
    for candidate in candidates:
        top, slash, _ = candidate.path.partition("/")
        sizes[top + slash] += candidate.size
    return ", ".join(f"{printable(part)} ({format.size(size)})" for part, size in sizes.most_common(5))
