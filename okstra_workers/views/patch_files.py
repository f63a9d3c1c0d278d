"""A patch as its files, and those in pieces that fill pages. It takes any text, also a damaged patch."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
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

_FILE = re.compile(r"\ndiff --git ")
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
_WORTH_KEEPING = 50_000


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
    pieces: list[Piece]


class Shown(NamedTuple):
    """As much of a file as is on one page."""

    file: ChangedFile
    first: Piece
    last: Piece


Page = list[Shown]


class Patch:
    def __init__(self, text: str) -> None:
        self.text = text
        starts = [0, *(found.start() + 1 for found in _FILE.finditer(text)), len(text)]
        self.files = [_file(text, start, end) for start, end in pairwise(starts) if start < end]
        # A file that becomes a link is there twice.
        self.count = len({file.path for file in self.files})
        self.added = sum(file.added for file in self.files)
        self.removed = sum(file.removed for file in self.files)

    @cached_property
    def pages(self) -> list[Page]:
        return list(pages_of(self.files))

    def matching(self, words: str) -> list[ChangedFile]:
        """The files whose path holds these words, or did before a move, in any case."""
        words = words.casefold()
        return [file for file in self.files if words in f"{file.old_path}\n{file.path}".casefold()]


_kept = lru_cache(maxsize=6)(Patch)


def read_patch(text: str) -> Patch:
    """A large one is read once, not for each of its pages."""
    return _kept(text) if len(text) > _WORTH_KEEPING else Patch(text)


def pages_of(files: Iterable[ChangedFile], most_bytes: float = PAGE_BYTES) -> Iterator[Page]:
    page: Page = []
    weight = 0
    for file in files:
        for piece in file.pieces:
            if page and weight + piece.weight > most_bytes:
                yield page
                page, weight = [], 0
            first = page.pop().first if page and page[-1].file is file else piece
            page.append(Shown(file, first, piece))
            weight += piece.weight
    if page:
        yield page


def _file(text: str, start: int, end: int) -> ChangedFile:
    body = start
    if text.startswith("diff --git ", start):
        body = found.start() + 1 if (found := _BODY.search(text, start, end)) else end
    head = text[start:body]
    old_path, path = paths_in(head.encode(errors="replace"))
    words = list(_changes(head, is_moved=old_path != path, is_empty=body == end))
    if head and text.startswith(("GIT ", "Binary "), body, end):
        size = found[1] if (found := _BINARY_SIZE.match(text, body, end)) else "0"
        words += ["binary or not UTF-8", *[_size(int(size))] * (size != "0")]
        body = end
    added, removed = _signs(text, body, end, "+"), _signs(text, body, end, "-")
    returns = text.count("\r\n", body, end)
    is_crlf = 0 < returns == added + removed + _signs(text, body, end, " ")
    words += ["CRLF line ends"] * is_crlf
    pieces = list(_pieces(text, body, end))
    pieces[0] = pieces[0]._replace(weight=pieces[0].weight + _FILE_BYTES + _weight(old_path + path))
    return ChangedFile(path, old_path, ", ".join(words), added, removed, is_crlf, pieces)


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


def _signs(text: str, start: int, end: int, sign: str) -> int:
    """How many lines start with it."""
    return text.count(f"\n{sign}", start, end) + text.startswith(sign, start, end)


def _pieces(text: str, start: int, end: int) -> Iterator[Piece]:
    old = new = 0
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
            same = _signs(text, first, stop, " ")
            old, new = (
                old + same + _signs(text, first, stop, "-"),
                new + same + _signs(text, first, stop, "+"),
            )
        start = stop


def _weight(text: str) -> int:
    escapes = len(_ESCAPED.findall(text))
    return len(text.encode(errors="replace")) + _LINE_BYTES * text.count("\n") + _ESCAPE_BYTES * escapes
