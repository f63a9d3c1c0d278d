"""A model's text as safe HTML: no raw HTML, no images, no styles, and only links to the web or to mail."""

import re

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

LONGEST_MARKDOWN = 100_000
"""A longer text is shown plain, since parsing it would hold up the page."""
_MOST_CELLS = 30_000
_SCHEMES = ("http://", "https://", "mailto:")
_HEADING_DROP = 2
_CODE = re.compile(r"(?<![\w`])`([^`\s][^`\n]{0,300})(?<!\s)`(?![\w`])")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(_SCHEMES)


_PARSER = _Parser("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])


def _make_safe(token: Token) -> None:
    if token.type == "image":
        words = f"[image: {token.content or token.attrs['src']}]"
        token.type, token.content, token.children = "text", words, None
    elif token.type == "link_open":
        token.attrs |= {"rel": "noopener noreferrer nofollow", "title": token.attrs["href"]}
    elif token.type in ("heading_open", "heading_close"):
        # The page's own headings stay on top of the outline.
        token.tag = f"h{min(int(token.tag[1]) + _HEADING_DROP, 6)}"
    elif token.type == "fence":
        token.info = ""
    if alignment := token.attrs.pop("style", None):
        token.attrs["class"] = str(alignment).replace("text-align:", "align-")
    for child in token.children or ():
        _make_safe(child)


def _cells_in(text: str) -> int:
    """At most. A table fills its short rows up, so that a small text can have millions."""
    cells = width = 0
    for line in re.split(r"[\r\n]", text.replace("\r\n", "\n")):
        width = max(width, line.count("|")) if line.strip(" \t") else 0
        cells += width
    return cells


def _size_of_links(tokens: list[Token]) -> int:
    """One long address can be used thousands of times, by its label."""
    own = sum(len(str(value)) for token in tokens for value in token.attrs.values())
    return own + sum(_size_of_links(token.children) for token in tokens if token.children)


def message_html(message: str) -> Markup:
    """One of our own messages. They are plain text, but for the commands and names in backticks."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(message))))


def markdown_html(text: str) -> Markup:
    # A real table has fewer cells than characters, and a page may hold many texts.
    is_too_much = len(text) > LONGEST_MARKDOWN or _cells_in(text) > min(_MOST_CELLS, len(text))
    tokens = None if is_too_much else _PARSER.parse(text)
    if tokens is None or _size_of_links(tokens) > 2 * LONGEST_MARKDOWN:
        return Markup('<div class="prose"><pre>{}</pre></div>').format(text)
    for token in tokens:
        _make_safe(token)
    return Markup(f'<div class="prose">{_PARSER.renderer.render(tokens, _PARSER.options, {})}</div>')
