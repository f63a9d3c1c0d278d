"""A patch as its files, and those in pieces that fill pages. It takes any text, also a damaged patch.

A file is parsed only when a page needs it, so a page starts at a place and has no number.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from okstra_workers.model.paths import paths_in
from okstra_workers.views import format

PAGE_BYTES = 200_000
HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")
UNSEEN = (
    r"\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0d\ufeff\uffa0\ufff9-\ufffb"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
"""Characters that a browser would hide, or that would reorder the text around them."""

_FILE = "diff --git "
_BODY = re.compile(r"\n(?:@@ |GIT binary patch|Binary files )")
_OLD_MODE = re.compile(r"\n(?:old mode|deleted file mode|index \S+) (\d{6})")
_NEW_MODE = re.compile(r"\n(?:new mode|new file mode|index \S+) (\d{6})")
_BINARY_SIZE = re.compile(r"GIT binary patch\nliteral (\d{1,12})")
_KINDS = {"100755": "executable", "120000": "symbolic link", "160000": "submodule"}
_LINES = re.compile(r"(?:.*\n){1,150}")
_ESCAPED = re.compile(f"[<>&'\"{UNSEEN}]")
_PIECE_CHARACTERS = 6_000
# What the HTML of each takes, at most.
_FILE_BYTES, _LINE_BYTES, _ESCAPE_BYTES = 2_000, 70, 13


class Piece(NamedTuple):
    """Whole lines, or a part of one long line."""

    start: int
    end: int
    old: int
    new: int
    """The numbers of the line that it starts in."""
    weight: int


@dataclass(frozen=True, eq=False)
class ChangedFile:
    path: str
    old_path: str
    change: str
    """In words. Empty for an edit of a plain file's lines."""
    added: int
    removed: int
    is_crlf: bool
    """Whether all its lines end so."""
    body: str

    @cached_property
    def pieces(self) -> list[Piece]:
        first, *rest = _pieces(self.body)
        return [first._replace(weight=first.weight + _FILE_BYTES + _weight(self.old_path + self.path)), *rest]


class Place(NamedTuple):
    file: int = 0
    piece: int = 0


class Shown(NamedTuple):
    """As much of a file as is on one page."""

    number: int
    file: ChangedFile
    first: Piece
    last: Piece


class Page(NamedTuple):
    shown: list[Shown]
    start: Place
    following: Place | None


class Patch:
    def __init__(self, text: str) -> None:
        self.text = text
        self._sections = text.split(f"\n{_FILE}") if text else []
        self._files: dict[int, ChangedFile] = {}
        self.end = Place(len(self._sections))

    @cached_property
    def _names(self) -> list[str]:
        """Each file's first line, which has its paths."""
        return [section[: section.find("\n")].removeprefix(_FILE) for section in self._sections]

    @property
    def count(self) -> int:
        return len(set(self._names))  # A file that becomes a link is there twice.

    @cached_property
    def lines(self) -> tuple[int, int]:
        """How many are added, and how many removed."""
        headings = sum("\n+++ " in section for section in self._sections)
        added, removed = (max(_signs(self.text, sign) - headings, 0) for sign in "+-")
        return added, removed

    def _section(self, number: int) -> str:
        ending = "\n" * (number < self.end.file - 1)
        return _FILE * bool(number) + self._sections[number] + ending

    def file(self, number: int) -> ChangedFile:
        if number not in self._files:
            self._files[number] = _file(self._section(number))
        return self._files[number]

    def matching(self, words: str) -> "Patch":
        """The files whose path holds these words, or did before a move, in any case."""
        words = words.casefold()
        likely = (
            self._section(n) for n, name in enumerate(self._names) if words in name.casefold() or '"' in name
        )
        return Patch("".join(text for text in likely if words in "\n".join(_paths(text)).casefold()))

    def page(self, start: Place = Place(), most_bytes: float = PAGE_BYTES) -> Page:  # noqa: B008
        """Work so far can shrink, so past the end it gives the last page."""
        if start >= self.end:
            start = self.before(self.end)
        places, following = self._filled(self._onward(start), most_bytes)
        shown = []
        for number, group in groupby(places, lambda place: place.file):
            file, own = self.file(number), list(group)
            shown.append(Shown(number, file, file.pieces[own[0].piece], file.pieces[own[-1].piece]))
        return Page(shown, places[0] if places else start, following)

    def before(self, place: Place) -> Place:
        """Where the page starts that ends there."""
        return min(self._filled(self._backward(place), PAGE_BYTES)[0], default=Place())

    def _onward(self, start: Place) -> Iterator[Place]:
        for number in range(start.file, self.end.file):
            count = len(self.file(number).pieces)
            first = min(start.piece, count - 1) if number == start.file else 0
            yield from (Place(number, piece) for piece in range(first, count))

    def _backward(self, end: Place) -> Iterator[Place]:
        for number in range(end.file, -1, -1):
            count = end.piece if number == end.file else len(self.file(number).pieces)
            yield from (Place(number, piece) for piece in reversed(range(count)))

    def _filled(self, places: Iterable[Place], room: float) -> tuple[list[Place], Place | None]:
        """As many as fit and at least one, and the first that does not."""
        taken: list[Place] = []
        for place in places:
            room -= self.file(place.file).pieces[place.piece].weight
            if taken and room < 0:
                return taken, place
            taken.append(place)
        return taken, None


def _head(section: str) -> str:
    if not section.startswith(_FILE):
        return ""
    return section[: found.start() + 1] if (found := _BODY.search(section)) else section


def _paths(section: str) -> tuple[str, str]:
    return paths_in(_head(section).encode(errors="replace"))


def _file(section: str) -> ChangedFile:
    head, (old_path, path) = _head(section), _paths(section)
    body = section[len(head) :]
    words = list(_changes(head, is_moved=old_path != path, is_empty=not body))
    if head and body.startswith(("GIT ", "Binary ")):
        size = found[1] if (found := _BINARY_SIZE.match(body)) else "0"
        words += ["binary or not UTF-8", *[_size(int(size))] * (size != "0")]
        body = ""
    added, removed = _signs(body, "+"), _signs(body, "-")
    is_crlf = 0 < body.count("\r\n") == added + removed + _signs(body, " ")
    words += ["CRLF line ends"] * is_crlf
    return ChangedFile(path, old_path, ", ".join(words), added, removed, is_crlf, body)


def _changes(head: str, *, is_moved: bool, is_empty: bool) -> Iterator[str]:
    old, new = (found[1] if (found := mode.search(head)) else "" for mode in (_OLD_MODE, _NEW_MODE))
    if is_moved:
        yield "renamed"
    if bool(old) != bool(new):
        kind = _KINDS.get(old or new, "file")
        yield f"{'new' if new else 'deleted'} {'empty ' * is_empty}{kind}"
    elif old != new:
        yield f"now {_KINDS[new]}" if new in _KINDS else f"no longer {_KINDS.get(old, f'mode {old}')}"
    elif new in _KINDS and new != "100755":
        yield _KINDS[new]


def _size(number: int) -> str:
    return format.counted(number, "byte") if number < 1024 else format.size(number)


def _signs(text: str, sign: str) -> int:
    """How many lines start with it."""
    return text.count(f"\n{sign}") + text.startswith(sign)


def _pieces(text: str) -> Iterator[Piece]:
    start, end, old, new = 0, len(text), 0, 0
    while True:
        limit = min(start + _PIECE_CHARACTERS, end)
        stop = lines.end() if (lines := _LINES.match(text, start, limit)) else limit
        yield Piece(start, stop, old, new, _weight(text[start:stop]))
        if stop == end:
            return
        if lines:  # Otherwise the next piece starts in the same line.
            first = text.rfind("\n", 0, start) + 1
            heading = max(first, text.rfind("\n@@ ", first, stop) + 1)
            if hunk := HUNK.match(text, heading):
                first, old, new = heading, int(hunk[1]), int(hunk[2])
            same, removed, added = (_signs(text[first:stop], sign) for sign in " -+")
            old, new = old + same + removed, new + same + added
        start = stop


def _weight(text: str) -> int:
    escapes = len(_ESCAPED.findall(text))
    return len(text.encode(errors="replace")) + _LINE_BYTES * text.count("\n") + _ESCAPE_BYTES * escapes
