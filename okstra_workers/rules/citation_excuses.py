"""Places that a text has reason to name, although the workspace does not have them."""

import re
import sys
from collections.abc import Iterator, Set
from itertools import islice
from typing import NamedTuple

from okstra_workers.model.checks import Citation
from okstra_workers.model.limits import MAX_CITATIONS
from okstra_workers.rules.citation_forms import PATH, with_colons

_HUNK = r"\d{1,18}(?:,\d{1,18})?"
_GIVEN = re.compile(
    rf"^(?P<side>---|\+\+\+) (?P<file>[^\t\n]+)|^@@ -(?P<hunk>{_HUNK} \+{_HUNK}) @@"
    rf"|(?<![\w@+.-])(?P<path>{PATH})(?::|#L)(?P<first>\d{{1,18}})(?:-(?P<last>\d{{1,18}}))?",
    re.MULTILINE,
)

# Only what is still to be done: "I added a.py:3" is a claim.
_FILLER = r"(?: (?:an?|the|file|module|script|tests?|helper|package|called|named)(?![\w/.]))*+"
_NEW_THING = r"(?: new(?: \w+){0,3}?[,:]?(?: (?:at|in|as|called|named))?)?"
_MAKE = rf"(?:creat(?:e|ing)|add(?:ing)?|introduc(?:e|ing)|writ(?:e|ing)){_FILLER}{_NEW_THING}"
_MOVE = (
    rf"(?:mov(?:e|ing)|extract(?:ing)?|split(?:ting)?)(?: \S{{1,80}}){{0,6}}? (?:in)?to{_FILLER}{_NEW_THING}"
)
_SUGGEST = r"(?:suggest|propose|recommend|need|needs|in|^[-* ]*) ?(?:an? )?new (?:file|module)"
_PROPOSED = re.compile(
    rf"""(?im)(?:\b(?:{_MAKE}|{_MOVE})|{_SUGGEST})[,:]? [("'`*]{{0,3}}(?=[\w@+/-]{{0,300}}\.\w)({PATH})"""
)
_MARKED_NEW = re.compile(r"(?i)\((?:new|proposed|to create)\b|\b(?:be created|does not exist yet)")
_BEFORE_MARK = re.compile(
    rf"""({PATH})(?::[\d-]++)?["'`*]{{0,3}}[ ,]*(?:(?:which|should|must|to|needs|would) )*\Z"""
)

# As Python, Node and Java begin a frame, and as pytest, Ruby and Go end one.
_FRAME_BEFORE = re.compile(r"""(?:^|\\n)\s*at (?:[^()\n]*\()?\Z|\bnode:\Z|\bFile \\?"\Z""", re.MULTILINE)
_FRAME_AFTER = re.compile(
    r"(?:: ?in [\w<>`'.]+|: \w+(?:Error|Exception)| \+0x\w+)(?:$|\\n)|: \w+Warning:", re.MULTILINE
)
_OUTSIDE = re.compile(r"(?:^|/)(?:lib(?:64)?/python[\d.]*|pkg/mod|\.cargo/registry|vendor/bundle)/")
_GO_LIBRARY = {"runtime", "testing", "net", "reflect", "sync", "encoding", "database", "os", "io", "fmt"}
_ANY_PROJECTS = re.compile("src|lib|app|tests?|docs|scripts|utils|pkg|api|core|bin")
_LOOK_BACK = 300


def proposed_files(text: str) -> set[str]:
    """Those that the text says should be made."""
    marks = islice(_MARKED_NEW.finditer(text), MAX_CITATIONS)
    leads = (text[max(mark.start() - _LOOK_BACK, 0) : mark.start()] for mark in marks)
    marked = [found[1] for found in map(_BEFORE_MARK.search, leads) if found]
    return {path.rstrip(".").removeprefix("./") for path in [*_PROPOSED.findall(text), *marked]}


class GivenLines(NamedTuple):
    path: str
    first: int
    last: int

    def is_of(self, path: str) -> bool:
        """Either may name the file with more of its folders."""
        own, other = f"/{self.path}", f"/{path.removeprefix('./')}"
        return own.endswith(other) or other.endswith(own)

    def covers(self, citation: Citation) -> bool:
        return self.first <= citation.line and citation.end_line <= self.last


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
    return bool(_FRAME_BEFORE.search(before[-_LOOK_BACK:]) or _FRAME_AFTER.match(after))


def names_in(text: str) -> set[str]:
    """Its words, in the one spelling of a package's name."""
    return set(re.findall(r"[\w-]+", text.lower().replace("_", "-")))


def is_of_a_dependency(path: str, manifests: Set[str]) -> bool:
    """For a path whose first folder the workspace lacks. `manifests` are the names in those that it has."""
    top, inner, _ = path.partition("/")
    if _OUTSIDE.search(path):
        return True
    if not inner or _ANY_PROJECTS.fullmatch(top) or not (name := top.strip("_.")):
        return False
    library = {".py": sys.stdlib_module_names, ".go": _GO_LIBRARY}.get(path[-3:], ())
    spellings = (names_in(prefix + name) for prefix in ("", "py", "python-"))
    return top in library or (bool(names_in(name)) and any(words <= manifests for words in spellings))
