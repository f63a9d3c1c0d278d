"""Globs as people type them, rewritten in the syntax of .gitignore. A second reading changes nothing."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from glob import escape, iglob
from itertools import islice

from okstra_workers.model.faults import quoted
from okstra_workers.model.limits import MAX_GLOB_CHARACTERS, MAX_GLOBS

TOO_MANY = f"stands for over {MAX_GLOBS:,} globs; name folders, or use a * for some"
_MOST_FROM_BRACES = 64
_MOST_CHARACTERS = 65_536
_INSIDE = "must be relative to the workspace's top and stay inside it, such as src/**"
_WINDOWS_SEPARATOR = re.compile(r"\\([\w.*]|$)")
_LIST_IN_TEXT = re.compile(r"""\[(?=.*[,/"'])([^\[\]]*)\]""")
_TOKEN = re.compile(r"\\.|\[[^\[\]/\s]{1,200}\]|.", re.S)
_SPACE = re.compile(r"(?:(?<![\\\s])|(?<=\\\s))\s++(?![^{}\[\]]{0,200}+[}\]])")
_ENDS_A_GLOB = re.compile(r"\*|/$|\.[A-Za-z]\w*$|}$")
_ALTERNATIVES = re.compile(r"(?<!\\)\{((?=[^{}]*?(?<!\\),)[^{}]*+|(?<=\*\.\{)\w+)\}")
_ROUTE_NAME = re.compile(r"(?<![^/!])\[{1,2}(\.{3})?[a-z]\w+\]{1,2}(?![^/.])")
_WILDCARD = re.compile(r"(?<!\\)[*?\[]")
_ELSEWHERE = re.compile(r"~[\w.-]*/|[A-Za-z]:/|//|\w+://|\$\{?[A-Z_]+\}?/|%\w+%|\$\(")
_ON_A_MACHINE = re.compile(r"/(home|Users|root|private/(tmp|var))/|/(tmp|var|srv|opt|mnt|Volumes)/[^/]+/[^/]")
_ANOTHER_SYNTAX = re.compile(r"^\^|[^$]\$$|(?<!\\)\||[!@+]\(")


@dataclass(frozen=True)
class Top:
    """The workspace's top, where that is a folder."""

    path: str | None = None
    is_here: bool = False
    """Only then is the disk asked: a remote caller must learn nothing of it."""

    def holds(self, glob: str) -> bool:
        """Whether the part before any `**` matches something, from the top."""
        if not (self.is_here and self.path):
            return False
        head = re.sub(r"\\(.)", lambda pair: escape(pair[1]), glob.lstrip("!/").partition("**")[0])
        return bool(head) and any(iglob(head, root_dir=self.path, include_hidden=True))  # noqa: PTH207


NOWHERE = Top()


@lru_cache(maxsize=1024)
def plain_globs(text: str) -> tuple[str, ...]:
    """For matching. What cannot be read is taken as it stands, as in a job that is already stored."""
    try:
        return tuple(read_globs(text, is_listed=True))
    except ValueError:
        return (text,)


def escaped(path: str) -> str:
    """A path as part of a glob. A backslash before some characters would be read as Windows' separator."""
    marked = re.sub(r"[\\\n\r*]", "\0", path)
    return re.sub(r"""[\[\]{},;|()$^"'?!#~% ]""", r"\\\g<0>", marked).replace("\0", "?")


def read_globs(text: str, top: Top = NOWHERE, *, is_listed: bool = False) -> list[str]:
    """Raises ValueError. In one of several entries of a list, a space is taken as part of a name."""
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"is longer than {_MOST_CHARACTERS:,} characters; write a list")
    if top.path and "/" in top.path[1:] and "\\" not in text:
        text = text.replace(f"{top.path}/", f"{escaped(top.path)}/")  # its own spaces separate nothing
    lines = [line.strip() for line in text.strip().split("\n")]
    lines = [line for line in lines if len(lines) == 1 or not line.startswith("#")]
    found = (
        glob
        for line in lines
        for piece in _pieces(line, top)
        for word in _words(piece, top, is_listed)
        for alternative in _without_braces(word)
        for glob in _with_route_names(_checked(alternative, top))
    )
    if len(globs := list(islice(found, MAX_GLOBS + 1))) > MAX_GLOBS:
        raise ValueError(TOO_MANY)
    if not globs:
        raise ValueError(f"{quoted(text)} holds no glob; remove it")
    return each_once(globs)


def each_once(globs: list[str]) -> list[str]:
    """The last of equals stays, since the last match decides."""
    return list(dict.fromkeys(reversed(globs)))[::-1]


def _pieces(line: str, top: Top) -> list[str]:
    if _WINDOWS_SEPARATOR.search(line) and not re.search(r"\\\.\w+\$", line):
        line = re.sub(r"\\+", "/", line)
    if re.search(r"[\[{,; ]", line) and not re.search(r"[*\\]", line) and _names_a_file(line, top):
        return [re.sub(r"[\[\]{},;|( ]", r"\\\g<0>", line)]
    if listed := _LIST_IN_TEXT.fullmatch(line):
        line = listed[1]
    pieces, depth = [""], 0
    for token in _TOKEN.findall(line):
        depth += (token == "{") - (token == "}")
        if token in ",;" and depth <= 0:
            pieces.append("")
        else:
            pieces[-1] += token
    if depth > 0:
        raise ValueError(f"{quoted(line)} has a {{ that is not closed; close it, and put the glob in quotes")
    return [piece.strip() for piece in pieces if piece.strip()]


def _names_a_file(text: str, top: Top) -> bool:
    name = text.removeprefix("!")
    if not (top.is_here and top.path):
        return False
    places = (f"{top.path}/{name}", *([os.path.expanduser(name)] if name[:1] in "/~" else []))  # noqa: PTH111
    return any(map(os.path.lexists, places))


def _words(piece: str, top: Top, is_listed: bool) -> list[str]:
    if re.fullmatch(r"""(\s*("[^"]+"|'[^']+'))+""", piece):
        in_quotes = re.findall(r""""[^"]+"|'[^']+'""", piece)
        return [_SPACE.sub(_escaped, word[1:-1].strip()) for word in in_quotes]
    words, whole = _SPACE.split(piece), _SPACE.sub(_escaped, piece)
    folder = _WILDCARD.split(piece)[0].rpartition("/")[0]
    if (
        len(words) == 1
        or top.holds(whole)
        or (folder.count(" ") == piece.count(" ") and _names_a_file(folder, top))
    ):
        return [whole]
    if all(_ENDS_A_GLOB.search(word) or top.holds(word) for word in words[:-1]):
        return words
    if is_listed:
        return [whole]
    raise ValueError(
        f"{quoted(piece)} may be one name or several; put commas between several, "
        "or a backslash before each space of one"
    )


def _escaped(space: re.Match[str]) -> str:
    return "".join(f"\\{character}" for character in space[0])


def _without_braces(glob: str) -> list[str]:
    if len(glob) > MAX_GLOB_CHARACTERS:
        raise ValueError(f"{quoted(glob)} is longer than {MAX_GLOB_CHARACTERS:,} characters; shorten it")
    ahead = [glob]
    done: list[str] = []
    while ahead:
        if len(ahead) + len(done) > _MOST_FROM_BRACES:
            raise ValueError(f"{quoted(glob)} stands for over {_MOST_FROM_BRACES} globs; use a * for some")
        if group := _ALTERNATIVES.search(text := ahead.pop()):
            choices = re.split(r"(?<!\\),", group[1])[::-1]
            ahead += [text[: group.start()] + choice.strip() + text[group.end() :] for choice in choices]
        elif text:
            done.append(text)
    return done


def _with_route_names(glob: str) -> Iterator[str]:
    """In `app/[id]/page.tsx` the brackets may be a name's own."""
    if (named := _ROUTE_NAME.sub(lambda name: re.sub(r"[\[\]]", r"\\\g<0>", name[0]), glob)) != glob:
        yield named
    yield glob


def _checked(typed: str, top: Top) -> str:
    sign, glob = ("!", typed[1:]) if typed.startswith("!") else ("", typed)
    try:
        if _ANOTHER_SYNTAX.search(re.sub(r"\\.", "", typed)):
            raise ValueError("is not a pattern; write it as in .gitignore, with {a,b} for a choice")
        glob = re.sub(r"/(\.?/)+", "/", _from_the_top(glob, top))
        glob = re.sub(r"(?<![^/])\*\*(?=[^/*])", "**/*", glob.removesuffix("/.") or "/")  # as in **.py
        glob = "*" if glob in (".", "./", "/") else glob
        if not _is_pattern(sign + glob):
            raise ValueError("is not a pattern; write it as in .gitignore")
    except ValueError as error:
        raise ValueError(f"{quoted(typed)} {error}") from None
    return sign + glob


def _from_the_top(glob: str, top: Top) -> str:
    """A leading slash stands for the top, unless the glob is a path of the machine."""
    if top.is_here and glob.startswith("~") and "/" in glob:
        glob = re.sub(r"^[^/]*", lambda home: _home(home[0]), glob)
    if ".." in glob.split("/") or _ELSEWHERE.match(glob):
        raise ValueError(_INSIDE)
    first, _, rest = glob.lstrip("/").partition("/")
    if not glob.startswith("/"):
        if top.path and first == top.path.rpartition("/")[2] and not top.holds(first) and top.holds(rest):
            raise ValueError(f"starts with the workspace's own name; write {quoted('./' + rest)}")
        return glob
    inside = _below(glob, top)
    if top.holds(_WILDCARD.split(glob)[0]) or (inside is None and top.holds(first)):
        return glob if inside is None and not _ON_A_MACHINE.match(glob) else f".{glob}"
    if inside is not None:
        return f"./{inside}"
    is_on_disk = top.is_here and rest and not _WILDCARD.match(rest) and os.path.lexists(f"/{first}")
    if is_on_disk or _ON_A_MACHINE.match(glob):
        raise ValueError(f"{_INSIDE}; if it does start at the top, write ./ for the first /")
    return glob


def _home(name: str) -> str:
    folder = os.path.expanduser(name)  # noqa: PTH111 (Path's raises on ~nobody)
    return name if folder == name else escaped(folder)


def _below(glob: str, top: Top) -> str | None:
    """What follows the top's own path. On this machine, links may lead there."""
    if not top.path:
        return None
    resolve = os.path.realpath if top.is_here else os.path.normpath
    parts = glob.split("/")
    for count in range(2, min(len(parts), 64) + 1):
        if resolve(re.sub(r"\\(.)", r"\1", "/".join(parts[:count]))) == resolve(top.path):
            return "/".join(parts[count:])
    return None


@lru_cache(maxsize=1024)
def _is_pattern(glob: str) -> bool:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        expression, _ = GitIgnoreSpecPattern.pattern_to_regex(glob)
        with warnings.catch_warnings(action="ignore"):
            return bool(expression and re.compile(expression))
    except (ValueError, re.error):
        return False
