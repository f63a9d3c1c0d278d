"""Putting our parts into a repository's template, each under the heading that asks for it."""

import re
from collections.abc import Mapping
from itertools import pairwise

from markdown_it import MarkdownIt

from okstra_workers.views.signals import BREAK

_FRONT_MATTER = re.compile(r"(?s)\A\s*---[ \t]*\n(?:\w[\w-]*:.*?\n)?---[ \t]*(?:\n|\Z)")
_ASKS_FOR = {
    None: r"checklist|type of|kind of|what (?:type|kind)|breaking|change ?log|release note|"
    r"screenshot|user.facing",
    "proof": r"\btest(?:s|ed|ing)?\b|verif|validat|\bqa\b|proof|evidence|prueba|テスト|测试|테스트",
    "why": r"^\W*why\b|motiv|context|rationale|background|reason|purpose|problem|warum|pourquoi|"
    r"背景|目的|배경",
    "changes": r"descri|summary|\bwhat\b|change|overview|solution|beschreibung|änderung|cambios|"
    r"概要|変更|描述|변경|개요",
    "cost": r"^\W*costs?\W*$",
}
_HEADINGS = {"changes": "What changed", "why": "Why", "proof": "Proof", "cost": "Cost"}
_CLOSES = r"(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)"
_CLOSING = re.compile(rf"(?i)(\b{_CLOSES}\b[:*\s]{{0,9}}\S{{0,200}}?(?:[#!]|GH-|/issues/))(?=[0-9])")
_EMPTY_CLOSING = re.compile(
    rf"(?im)^[ \t*-]*+{_CLOSES}[: ]*+#[ \t]*+(?:\(issue[\w ]*\)|<[\w -]+>|\[[\w -]+\]|\w*)\.?[ \t]*\n"
)
_END = "The end of the template."
_PARSER = MarkdownIt("commonmark")


def filled(template: str | None, parts: Mapping[str, str]) -> str:
    """`parts` has a text for each of `_HEADINGS`. Those that no heading asks for follow the template."""
    lines = _prepared(template or "").split("\n")
    headings = _headings("\n".join(lines))
    places: dict[str, int] = {}
    for (_, end, words), following in zip(
        headings, [*(start for start, _, _ in headings[1:]), len(lines)], strict=False
    ):
        name = next((name for name, asks in _ASKS_FOR.items() if re.search(asks, words, re.IGNORECASE)), None)
        if name and name not in places:
            places[name] = end + _guidance(lines[end:following])
    for name, place in sorted(places.items(), key=lambda pair: -pair[1]):
        lines[place:place] = ["", parts[name], ""]
    rest = {name: f"## {words}\n\n{parts[name]}" for name, words in _HEADINGS.items() if name not in places}
    # What changed is read first, also above a template that has no place for it.
    first = [rest.pop(name) for name in ("changes", "why") if name in rest and "changes" not in places]
    return "\n\n".join(filter(None, [*first, "\n".join(lines).strip("\n"), *rest.values()]))


def _prepared(template: str) -> str:
    text = _FRONT_MATTER.sub("", re.sub(r"\r\n?", "\n", template).lstrip("\ufeff")) + "\n"
    # An example such as `Fixes #123` would close that issue, even from a comment once it is squashed.
    text = _CLOSING.sub(rf"\1{BREAK}", _EMPTY_CLOSING.sub("", text))
    text = re.sub(r"<(?=!--\s*/?okstra)", f"<{BREAK}", text).rstrip()
    last = _PARSER.parse(f"{text}\n\n{_END}")[-1]
    return text + {"fence": f"\n{last.markup}", "html_block": "\n-->"}.get(last.type, "")


def _headings(text: str) -> list[tuple[int, int, str]]:
    """Each one's first line, the line after it, and its words. A line in bold counts."""
    tokens, found = _PARSER.parse(text), []
    for opening, inline in pairwise(tokens):
        if opening.level or not opening.map or inline.type != "inline":
            continue
        start, end = opening.map
        if opening.type == "heading_open":
            found.append((start, end, inline.content))
        elif bold := re.fullmatch(r"\*\*([^*]+)\*\*:?\s*", inline.content.partition("\n")[0]):
            found.append((start, start + 1, bold[1]))
    return found


def _guidance(lines: list[str]) -> int:
    """How many lines the comments below a heading take."""
    comments = re.match(r"(?s)(?:\s*<!--.*?-->[ \t]*\n)*", "\n".join(lines) + "\n")
    return comments[0].count("\n") if comments else 0
