"""Anybody's text, made to do nothing on a forge but be read.

Forges' parsers differ at the edges. So the Markdown is written anew in forms on which they agree: a fence
stands at the margin and is closed, a code span keeps to one line, and nothing else can open what a blank
line does not end. Only then is it safe to leave code as it was.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from okstra_workers.views.cells import as_text
from okstra_workers.views.private import without_private
from okstra_workers.views.signals import BREAK, silenced

CUT = "*(Cut short.)*"
_LONGEST = 100_000
_LONGEST_SECRET = 4000
_UNSEEN = re.compile("[\u061c\u200b\u200e\u200f\u2060\ufeff\U000e0000-\U000e007f]")
_FENCE = re.compile(
    r"(?P<indent>[ \t]*+(?:(?:[-*+]|\d{1,9}[.)]) ++)?)(?P<fence>`{3,}+(?!.*`)|~{3,}+)(?P<info>.*)"
)
# A forge draws these, or offers to commit them.
_ACTIVE_LANGUAGES = re.compile(r"(?i)mermaid|math|geojson|topojson|stl|suggestion")
_SPAN = re.compile(r"\\[\\`]|(?P<ticks>`{1,20}+)(?!`)(?P<code>.{1,1000}?)(?<!`)(?P=ticks)(?!`)|`+")
_TABLE_RULE = re.compile(r"[\s>|:]*+-[\s|:-]*+")
_CONTAINERS = r"(?:[ \t>]|[-*+:][ \t]|\d{1,9}[.)][ \t])*+"
_HEADING = re.compile(rf"^({_CONTAINERS})#{{1,3}}(?=\s|$)")
_UNDERLINE = re.compile(r"[ \t>]*+(?:-++|=++)[ \t]*+")
_LINK = re.compile(r"(?<![\w\]])!?\[([^\[\]\n]{1,300})\]\(<?([^\s()<>`]{1,2000})>?\)")
_MARKUP = re.compile(
    r"<(?=[A-Za-z/!?])|&(?=#?\w++;)|\](?=[(:\[])|\[(?=[\[!^]|[ xX]\])|!(?=\[)|~(?=~~)|\\(?=[\[(])"
)
# Gitea takes all from here to the line's next address for a link, with any span's opening mark.
_FALSE_LINK = re.compile(r"(?ai)https?(?=:(?!//[a-z0-9]))|ftp(?=:)")


def _cleaned(text: str) -> str:
    return without_private(as_text(_UNSEEN.sub("", text[: 3 * _LONGEST])))


def inert_plain(text: str) -> str:
    """For a title or a commit message, which are not Markdown."""
    return silenced(_cleaned(text))


def inert_code(name: str) -> str:
    """A name as a code span, for a line that is no table's row."""
    name = silenced(" ".join(_cleaned(name).split()), is_code=True) or " "
    ticks, gap = "`" * (_most_ticks(name) + 1), " " * ("`" in name)
    return f"{ticks}{gap}{name}{gap}{ticks}" if len(ticks) < 3 else inert_phrase(name.replace("`", "'"))


def inert_phrase(text: str) -> str:
    """On one line, to stand in a sentence or a list of ours."""
    return _line(" ".join(_cleaned(text).split()), in_table=False)


def inert(text: str, longest: int = _LONGEST) -> str:
    """Markdown, of at most `longest` characters. Cutting the result instead could leave a fence open."""
    longest = max(longest, 0)
    # Masking needs to see the whole of a secret that the cut falls in.
    source = _cleaned(text[: 2 * longest + _LONGEST_SECRET]).strip("\n").rstrip()
    whole = source if len(source) > 2 * longest else _markdown(source)
    while len(whole) > longest:
        if not source:
            return ""
        source = source[: max(min(len(source) * longest // len(whole), len(source)) - len(CUT) - 10, 0)]
        whole = f"{_markdown(source).rstrip()}\n\n{CUT}"
    return whole


def _most_ticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)


def _markdown(text: str) -> str:
    blocks = list(_blocks(iter(text.split("\n"))))
    whole = "\n\n".join(block for _, block in blocks if block)
    # A fence needs its lines to itself, whatever the caller puts beside it.
    kinds = [is_code for is_code, block in blocks if block] or [False]
    return "\n" * kinds[0] + whole + "\n" * kinds[-1]


def _blocks(lines: Iterator[str]) -> Iterator[tuple[bool, str]]:
    prose: list[str] = []
    for line in lines:
        if opening := _FENCE.fullmatch(line):
            yield False, _prose(prose)
            yield True, _fenced(opening, lines)
            prose = []
        else:
            prose.append("" if _UNDERLINE.fullmatch(line) else line)
    yield False, _prose(prose)


def _fenced(opening: re.Match[str], lines: Iterator[str]) -> str:
    indent, mark = len(opening["indent"]), opening["fence"]
    closing = re.compile(rf"[ \t]{{0,{indent + 3}}}{mark[0]}{{{len(mark)},}}[ \t]*")
    margin, kept = re.compile(rf"^[ \t]{{0,{indent}}}"), []
    for line in lines:
        if closing.fullmatch(line):
            break
        kept.append(margin.sub("", line))
    # GitHub counts a fence's marks up to 255.
    code = re.sub(r"`{100}(?=`)", rf"\g<0>{BREAK}", silenced("\n".join(kept), is_code=True))
    named = re.fullmatch(r"\s*([A-Za-z][A-Za-z0-9+]{0,20})\s*", opening["info"])
    language = named[1] if named and not _ACTIVE_LANGUAGES.match(named[1]) else ""
    fence = "`" * max(3, _most_ticks(code) + 1)
    return f"{fence}{language}\n{code}\n{fence}"


def _prose(lines: list[str]) -> str:
    paragraphs = [
        list(group) for is_filled, group in groupby(lines, lambda line: bool(line.strip())) if is_filled
    ]
    return "\n\n".join(map(_paragraph, paragraphs))


def _paragraph(lines: list[str]) -> str:
    in_table = any(map(_TABLE_RULE.fullmatch, lines))
    return "\n".join(_line(line, in_table=in_table) for line in lines)


def _in_the_open(link: re.Match[str]) -> str:
    """A link shows where it leads, and an image is not loaded."""
    words, address = link.groups()
    return f"{words} ({address})" if re.match(r"https?://", address) and words != address else words


def _pieces(line: str) -> Iterator[str | re.Match[str]]:
    """Words, and the code spans between them. A stray mark could pair with another, so it becomes a quote."""
    words, done = "", 0
    for found in _SPAN.finditer(line):
        words, done = words + line[done : found.start()], found.end()
        if found["code"]:
            yield from (words, found)
            words = ""
        else:
            words += found[0] if found[0] == "\\\\" else "'" * found[0].count("`")
    yield words + line[done:]


def _line(line: str, *, in_table: bool) -> str:
    # Our own headings stay on top of the outline.
    line = _HEADING.sub(r"\1####", line.rstrip())
    line = re.sub(r"(?<![\w\]`])\[(`[^`\[\]]{1,300}`)\]\((?!https?:)[^\s()`]*\)", r"\1", line)
    has_math, made = line.count("$") > 1, []
    for piece in _pieces(line):
        if isinstance(piece, str):
            made.append(_words(piece, has_math=has_math))
            continue
        code = silenced(piece["code"], is_code=True)
        # An address would take the opening mark for a part of itself.
        gap = " " * bool(re.search(r"//|www\.|@", made[-1].lower().rpartition(" ")[2]))
        code = re.sub(r"(?<!\\)\|", r"\\|", code) if in_table else code
        made.append(f"{gap}{piece['ticks']}{code}{piece['ticks']}")
    return "".join(made)


def _words(text: str, *, has_math: bool) -> str:
    text = silenced(_LINK.sub(_in_the_open, text))
    for opening in (_MARKUP, _FALSE_LINK):
        text = opening.sub(rf"\g<0>{BREAK}", text)
    if has_math:
        text = re.sub(r"\\.|\$", lambda found: rf"\${BREAK}" if found[0].endswith("$") else found[0], text)
    # A link that was taken out may have left a backslash before a span's opening mark.
    return text + BREAK * text.endswith("\\")
