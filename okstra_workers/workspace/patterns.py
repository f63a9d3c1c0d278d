"""Patterns in the syntax of .gitignore, applied as git does: to one level of a path at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from okstra_workers.jobs.glob_matching import without_backtracking

# pathspec lets a pattern match all that is below a folder, which makes `!folder` bring back too much.
_OR_ANYTHING_BELOW = "(?:(?P<ps_d>/)|$)"
_WILD = re.compile(r"[*?/]")


def expression_of(glob: str) -> str | None:
    """A regular expression for the paths that `glob` itself names. Raises ValueError for a broken glob."""
    if len(glob) > 4096:  # No path is longer, and translating it takes quadratic time.
        raise ValueError("too long")
    translated, _ = GitIgnoreSpecPattern.pattern_to_regex(glob.rstrip("\r").removesuffix("/"))
    if translated is None:
        return None
    expression = without_backtracking(translated).replace(_OR_ANYTHING_BELOW, r"\Z")
    try:
        re.compile(expression)
    except re.error as error:
        raise ValueError(error.msg) from error
    return expression


class Patterns:
    """The lines of one file, which lies in the folder `base` (empty, or ending in a slash)."""

    def __init__(self, lines: Iterable[str], base: str = "") -> None:
        self._base = base
        self._rules: list[tuple[re.Pattern[str], bool, bool]] = []
        texts = set()
        for line in lines:
            glob = line if line.endswith("\\ ") else line.rstrip(" \r")
            try:
                expression = expression_of(glob)
            except ValueError:
                continue  # As in git, a broken line matches nothing.
            if expression:
                self._rules.append((re.compile(expression, re.S), glob.endswith("/"), glob[0] != "!"))
                texts.add(_plain_text(glob))
        self._rules.reverse()
        # Most paths match no line, and one search for the lines' plain text tells that of nearly all.
        self._any_text = re.compile("|".join(map(re.escape, texts)))

    def decide(self, path: str, is_folder: bool) -> bool | None:
        """What the last matching line says, or None where no line matches."""
        relative = path[len(self._base) :]
        if not self._any_text.search(relative):
            return None
        for expression, folders_only, matches in self._rules:
            if (is_folder or not folders_only) and expression.search(relative):
                return matches
        return None


def _plain_text(glob: str) -> str:
    """Something that is in each path that it matches."""
    plain = re.split(r"[\[\\]", glob.removeprefix("!"))[0]
    return max((part.strip() for part in _WILD.split(plain)), key=len)


def matches(layers: Sequence[Patterns], path: str, is_folder: bool) -> bool:
    """Later layers overrule earlier ones."""
    for layer in reversed(layers):
        if (decision := layer.decide(path, is_folder)) is not None:
            return decision
    return False


def levels(path: str, is_folder: bool) -> Iterator[tuple[str, bool]]:
    """The path, then each folder above it."""
    while path:
        yield path, is_folder
        path, is_folder = path.rpartition("/")[0], True


def lfs_patterns(gitattributes: Iterable[str], base: str) -> Patterns:
    globs = []
    for glob, *attributes in filter(None, map(str.split, gitattributes)):
        filters = [word for word in attributes if word.lstrip("-!").partition("=")[0] == "filter"]
        if filters and not glob.startswith(("#", "!", "[attr]")):
            globs.append(glob if filters[-1] == "filter=lfs" else f"!{glob}")
    return Patterns(globs, base)


def literal(path: str) -> str:
    """The pattern that matches this path alone."""
    return "/" + re.sub(r"([\\*?\[\] ])", r"\\\1", path)
