"""A patch as HTML, file by file. Its styles are in patch.css."""

import html
import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile

from markupsafe import Markup

from okstra_workers.model.paths import is_test
from okstra_workers.views import format
from okstra_workers.views.patch_files import (
    HUNK,
    PAGE_BYTES,
    UNSEEN,
    ChangedFile,
    Page,
    Patch,
    Place,
    Shown,
)

_UNSEEN = re.compile(f"[{UNSEEN}]+")
_WORD = re.compile(r"\w+|.")
_LONGEST_COMPARED = 500
_MOST_LISTED = 150
_OPEN_LIST = 15
_LONGEST_LISTED = 120
_TAGS = {"+": "ins", "-": "del"}


def patch_html(text: str, rest: str = "", most_bytes: int = PAGE_BYTES) -> Markup:
    """All of it, or with `rest` about `most_bytes` of HTML and a link to that address."""
    patch = Patch(text)
    page = patch.page(most_bytes=most_bytes if rest else math.inf)
    shown = page_html(patch, page)
    if page.following:
        more = Markup('<p class="patch-rest">This is the opening. <a href="{}">Read all of it</a>: {}.</p>')
        shown += more.format(rest, totals_html(patch))
    return shown


def page_html(
    patch: Patch, page: Page, link: Callable[[Place], str] | None = None, open_lines: float = math.inf
) -> Markup:
    """With `link`, which gives another page's address, a list of the files leads to their sections.

    Files past `open_lines` are folded.
    """
    sections = ""
    for shown in page.shown:
        lines = shown.file.body.count("\n", shown.first.start, shown.last.end)
        sections += _section(shown, is_listed=bool(link), is_open=lines <= open_lines)
        open_lines -= lines * (lines <= open_lines)
    return Markup(f'<div class="patch">{_list(patch, page, link) if link else ""}{sections}</div>')


def totals_html(patch: Patch) -> Markup:
    return Markup(f"{format.counted(patch.count, 'file')} {_counts(*patch.lines)}")


def _text(text: str) -> str:
    """Escaped, with what would be hidden spelt out."""
    return _UNSEEN.sub(lambda found: f"<i>{_spelt(found[0])}</i>", html.escape(text, quote=False))


def _spelt(unseen: str) -> str:
    # A byte of a path that is not UTF-8 arrives as half a surrogate pair.
    return ascii(unseen)[1:-1].replace(r"\udc", r"\x")


def _path(path: str) -> str:
    return _text(path).replace("\n", r"<i>\n</i>").replace("\t", r"<i>\t</i>")


def _counts(added: int, removed: int) -> str:
    plus = f'<b class="plus">+{added:,}</b>' if added else ""
    minus = f'<b class="minus">\N{MINUS SIGN}{removed:,}</b>' if removed else ""
    return '<span class="patch-counts">' + f"{plus} {minus}".strip() + "</span>"


def _about(file: ChangedFile) -> str:
    test = '<span class="test">test</span> ' * (is_test(file.path) or is_test(file.old_path))
    return f" {test}<small>{file.change}</small> {_counts(file.added, file.removed)}"


def _anchor(file: ChangedFile) -> str:
    """It stays the same as other files come and go."""
    return f"file-{zlib.crc32(ascii((file.path, file.change)).encode()):x}"


def _list(patch: Patch, page: Page, link: Callable[[Place], str]) -> str:
    """Of all files if they are few, and else of this page's."""
    here, is_whole = [shown.number for shown in page.shown], patch.end.file <= _MOST_LISTED
    listed = {number: patch.file(number) for number in (range(patch.end.file) if is_whole else here)}
    if len(listed) < 2:
        return ""
    items = "".join(
        f'<li><a href="{"" if number in here else html.escape(link(Place(number)))}#{_anchor(file)}">'
        f"{_short(file.path)}</a>{_about(file)}</li>"
        for number, file in listed.items()
    )
    title = "Files" if is_whole else "Files on this page"
    opened = " open" * (len(listed) <= _OPEN_LIST)
    return f'<details class="list"{opened}><summary>{title}</summary><ul>{items}</ul></details>'


def _short(path: str) -> str:
    """Its end, which tells the most. The file's own heading has all of it."""
    length = _LONGEST_LISTED
    while len((shown := _path(path[-length:])).encode()) > 2 * _LONGEST_LISTED:
        length //= 2
    return "…" * (len(path) > length) + shown


def _section(shown: Shown, *, is_listed: bool, is_open: bool) -> str:
    file = shown.file
    title = " → ".join(map(_path, dict.fromkeys([file.old_path, file.path]))) or "No file is named"
    rows = list(_rows(shown))
    _mark_words(rows)
    digits = max(2, len(str(max((max(row.old, row.new) for row in rows), default=0))))
    lines = "".join(_row(row, digits) for row in rows)
    body = f'<pre class="digits-{digits}">{lines}</pre>' if lines else ""
    if shown.first is not file.pieces[0]:
        body = f"<p>Continued from the page before.</p>{body}"
    if shown.last is not file.pieces[-1]:
        body += "<p>This file goes on.</p>"
    anchor = f' id="{_anchor(file)}"' if is_listed else ""
    heading = f"<code>{title}</code>{_about(file)}"
    if not body:
        return f'<div class="file"{anchor}><header>{heading}</header></div>'
    return f'<details class="file"{anchor}{" open" * is_open}><summary>{heading}</summary>{body}</details>'


@dataclass
class _Row:
    sign: str
    text: str
    old: int = 0
    new: int = 0
    changed: tuple[int, int] = (0, 0)
    """The stretch of its text that differs from the line that it replaces, or that replaces it."""


def _rows(shown: Shown) -> Iterator[_Row]:
    text, start, old, new = shown.file.body, shown.first.start, shown.first.old, shown.first.new
    if not (lines := text[start : shown.last.end]):
        return
    if (line_start := text.rfind("\n", 0, start) + 1) < start:
        lines = text[line_start] + lines
    for line in lines.removesuffix("\n").split("\n"):
        sign, rest = line[:1], line[1:].removesuffix("\r") if shown.file.is_crlf else line[1:]
        if hunk := HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            yield _Row("@", line)
        elif sign in ("+", "-", " "):
            yield _Row(sign, rest, old * (sign != "+"), new * (sign != "-"))
            old, new = old + (sign != "+"), new + (sign != "-")
        else:
            yield _Row("\\", line.removeprefix("\\ "))


def _mark_words(rows: Sequence[_Row]) -> None:
    """Where lines are replaced one for one: what lies between each pair's shared start and end."""
    blocks = [list(block) for _, block in groupby((r for r in rows if r.sign != "\\"), lambda row: row.sign)]
    for removed, added in pairwise(blocks):
        if (removed[0].sign, added[0].sign, len(removed)) != ("-", "+", len(added)):
            continue
        for pair in zip(removed, added, strict=True):
            if max(len(row.text) for row in pair) > _LONGEST_COMPARED:
                continue
            old, new = (row.text for row in pair)
            before = _shared(old, new)
            after = _shared(old[len(before) :][::-1], new[len(before) :][::-1])
            # Lines that share little are new lines, and a mark over most of each says nothing.
            if 3 * len((before + after).strip()) >= min(len(row.text.strip()) for row in pair):
                for row in pair:
                    row.changed = len(before), len(row.text) - len(after)


def _shared(one: str, other: str) -> str:
    """The whole words that both start with."""
    pairs = zip(_WORD.findall(one), _WORD.findall(other), strict=False)
    return "".join(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _row(row: _Row, digits: int) -> str:
    """Its numbers and its sign are drawn by a style, so that a copy has only the code."""
    if row.sign in "@\\":
        return f'<span class="{"hunk" if row.sign == "@" else "aside"}">{_text(row.text)}\n</span>'
    (start, end), text, tag = row.changed, row.text, _TAGS.get(row.sign, "span")
    if start < end:
        code = f"{_text(text[:start])}<mark>{_text(text[start:end])}</mark>{_text(text[end:])}"
    else:
        code = _text(text)
    return f'<{tag} data-n="{row.old or "":>{digits}} {row.new or "":>{digits}} {row.sign}">{code}\n</{tag}>'
