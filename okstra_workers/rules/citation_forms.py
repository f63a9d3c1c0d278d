"""Citations that are not written as `path:line`, and places that only look like citations."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from okstra_workers.model.checks import Citation
from okstra_workers.rules.structured import InvalidReply, values_in

_NUMBERS = r"(\d{1,18}+)(?: ?(-|\u2013|to|through|and) ?(\d{1,18}+))?"
_PATH = r"(?:[\w@+.-]{1,200}+/){0,30}+[\w@+.-]{1,200}+"
_LINES_AFTER = re.compile(rf"""(?<=\w)(?:\\?["'`*]){{0,3}}[,:]? \(?(?:at |on )?(?:[Ll]ines? |L){_NUMBERS}""")
_LINES_BEFORE = re.compile(rf"""\b[Ll]ines? {_NUMBERS} (?:of|in) (?:the file )?["'`*]{{0,3}}({_PATH})""")
_HUNK = r"\d{1,18}(?:,\d{1,18})?"
_GIVEN = re.compile(
    rf"^(?P<side>---|\+\+\+) (?P<file>[^\t\n]+)|^@@ -(?P<hunk>{_HUNK} \+{_HUNK}) @@"
    rf"|(?<![\w@+.-])(?P<path>{_PATH})(?::|#L)(?P<first>\d{{1,18}})(?:-(?P<last>\d{{1,18}}))?",
    re.MULTILINE,
)
_PATH_KEYS = ("path", "file", "filepath", "filename")
_LINE_KEYS = ("line", "linenumber", "lineno", "startline", "linestart")
_END_KEYS = ("endline", "lineend")

_FILLER = r"(?:an?|the|new|file|module|script|test|tests|helper|package|called|named)"
_NEW_THING = r"(?:new(?: \w+){1,3}|an?(?: \w+)? (?:file|module))[,:]?(?: (?:at|in|as|called|named))?"
_PROPOSED = re.compile(
    rf"""(?i)\b(?:(?:creat(?:e|ing)|add(?:ing)?|introduc(?:e|ing))(?: {_FILLER})*+|{_NEW_THING}|new):? """
    rf"""[("'`*]{{0,3}}({_PATH})"""
)
_MARKED_NEW = re.compile(r"(?i)\((?:new|proposed|to create)\b|\b(?:be created|does not exist yet)")
_PATH_BEFORE_MARK = re.compile(
    rf"""({_PATH})(?::[\d-]++)?["'`*]{{0,3}}[ ,]*(?:(?:which|should|must|to|needs|would) )*\Z"""
)

# As Python, pytest, Node, Java, Ruby and Go print a frame.
_FRAME_BEFORE = re.compile(r"(?:^|\\n)\s*at (?:[^()\n]*\()?(?:node:)?\Z|\bnode:\Z", re.MULTILINE)
_FRAME_AFTER = re.compile(r"[,:] ?in [\w<`'\"]|: \w+(?:Error|Exception|Warning)\b| \+0x")
_OUTSIDE = re.compile(r"(?:^|/)(?:lib(?:64)?/python[\d.]*|pkg/mod|\.cargo/registry|vendor/bundle)/")
_GO_LIBRARY = {"runtime", "testing", "net", "reflect", "sync", "encoding", "database", "os", "io", "fmt"}
_ANY_PROJECTS = {
    "src",
    "lib",
    "app",
    "test",
    "tests",
    "docs",
    "scripts",
    "utils",
    "pkg",
    "api",
    "core",
    "bin",
}


def _span(first: str, joint: str | None, last: str | None) -> str:
    return f":{first}" + (f"{',' if joint == 'and' else '-'}{last}" if last else "")


def with_colons(text: str) -> str:
    """Turns "a.py, line 3" and "line 3 of a.py" into "a.py:3"."""

    def turned(found: re.Match[str]) -> str:
        path = found[4].rstrip(".")
        is_path = "." in path or "/" in path or path.endswith("file")
        return path + _span(*found.groups()[:3]) + " " if is_path else found[0]

    return _LINES_AFTER.sub(lambda found: _span(*found.groups()), _LINES_BEFORE.sub(turned, text))


def as_citations(reply: str) -> str:
    """A line of `path:line` for each object in typed output that has both as fields."""
    with suppress(InvalidReply, RecursionError):
        return "".join(
            f"\n{json.dumps(place, ensure_ascii=False)}" for place in _places(values_in(reply)[:1])
        )
    return ""


def _places(value: Any, path: str | None = None) -> Iterator[str]:
    """A file's findings may stand in a list below its path."""
    if isinstance(value, dict):
        fields = {re.sub("[_-]", "", key.lower()): item for key, item in value.items()}
        own, line, end = (
            next((fields[key] for key in keys if isinstance(fields.get(key), str | int)), None)
            for keys in (_PATH_KEYS, _LINE_KEYS, _END_KEYS)
        )
        path = own if isinstance(own, str) else path
        line = line or (
            fields["lines"] if isinstance(fields.get("lines"), str) else None
        )  # A number is a count.
        if path and line:
            yield f"{path}:{line}" + (f"-{end}" if end else "")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _places(item, path)


def proposed_files(text: str) -> set[str]:
    """Those that the text says should be made."""
    marked = (
        _PATH_BEFORE_MARK.search(text[max(m.start() - 300, 0) : m.start()])
        for m in _MARKED_NEW.finditer(text)
    )
    paths = [*_PROPOSED.findall(text), *(found[1] for found in marked if found)]
    return {path.rstrip(".").removeprefix("./") for path in paths}


class GivenLines(NamedTuple):
    path: str
    first: int
    last: int

    def covers(self, citation: Citation) -> bool:
        """Either may name the file with more of its folders."""
        own, other = f"/{self.path}", f"/{citation.path.removeprefix('./')}"
        is_same = own.endswith(other) or other.endswith(own)
        return is_same and self.first <= citation.line and citation.end_line <= self.last


def places_in(text: str) -> Iterator[GivenLines]:
    """Those that a log names, and the lines that a diff shows, on either side."""
    paths = ["", ""]
    for found in _GIVEN.finditer(with_colons(text)):
        if found["side"]:
            paths[found["side"] == "+++"] = re.sub(r"\A[ab]/", "", found["file"].strip('"\r '))
        elif found["hunk"]:
            for path, span in zip(paths, found["hunk"].split(" +"), strict=True):
                start, _, length = span.partition(",")
                yield GivenLines(path, int(start), int(start) + int(length or 1) - 1)
        else:
            yield GivenLines(
                found["path"].removeprefix("./"), int(found["first"]), int(found["last"] or found["first"])
            )


def is_frame(before: str, after: str) -> bool:
    """Whether a place, with this text around it, is a line of a traceback."""
    return bool(_FRAME_BEFORE.search(before[-300:]) or _FRAME_AFTER.match(after))


def is_of_a_dependency(path: str, manifests: str) -> bool:
    """For a path whose first folder the workspace lacks. `manifests` is the text of those that it has."""
    top, inner, _ = path.partition("/")
    if _OUTSIDE.search(path):
        return True
    if not inner or top in _ANY_PROJECTS or not (name := top.strip("_.")):
        return False
    library = {".py": sys.stdlib_module_names, ".go": _GO_LIBRARY}.get(path[-3:], ())
    named = re.sub(r"\\?[-_]", "[-_]", re.escape(name))
    return top in library or bool(re.search(rf"(?i)(?<![\w-])(?:py)?{named}(?![\w-])", manifests))
