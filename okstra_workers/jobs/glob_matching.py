"""pathspec's regular expression for a glob, rewritten so that no glob and no path can make it take ages.

Of several stars, only the last must try every place. For the others, the first that fits is as good as any.
"""

import re
from collections.abc import Iterable

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

_STAR = "[^/]*"
_ANY_FOLDERS = {"^(?:.+/)?": "^(?:.+?/)??", "(?:/.+)?": "(?:/.+?)??"}
"""What `**` becomes, at the start and further on, each with its lazy form."""
_WHOLE = (*_ANY_FOLDERS, _STAR, "(?:(?P<ps_d>/)|$)", "(?P<ps_d>/)")
_TOKEN = re.compile("|".join([*map(re.escape, _WHOLE), r"\[\^?+\]?+[^\]]*+\]", r"\\.", "."]), re.DOTALL)


def without_backtracking(expression: str) -> str:
    """It matches the same paths, in a time of at most the path's length by the glob's."""
    done: list[str] = []
    star = folders = None
    for token in _TOKEN.findall(expression):
        if token == _STAR and star is not None:
            done[star] = "(?>[^/]*?"
            done.append(")")
        if token in _ANY_FOLDERS and folders is not None:
            done[folders] = f"(?>{_ANY_FOLDERS[done[folders]]}"
            done.append("(?=/))")
        if token in _ANY_FOLDERS:
            folders = len(done)
        if token in (_STAR, "/", *_ANY_FOLDERS):
            star = len(done) if token == _STAR else None
        done.append(token)
    return "".join(done)


def spec_of(globs: Iterable[str]) -> GitIgnoreSpec:
    translated = map(GitIgnoreSpecPattern.pattern_to_regex, globs)
    patterns = [
        GitIgnoreSpecPattern(re.compile(without_backtracking(expression)), include)
        for expression, include in translated
        if expression
    ]
    return GitIgnoreSpec(patterns, backend="simple")
