"""Keeping a part of a page to a size, whatever a run holds. No cut is silent: each links to the whole."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from markupsafe import Markup, escape

from okstra_workers.views.cells import as_text
from okstra_workers.views.markup import markdown_html
from okstra_workers.views.printed import without_colours

Item = TypeVar("Item")

_MORE = {
    "p": '<p class="cut">{}</p>',
    "li": '<li class="cut">{}</li>',
    "tr": '<tr class="cut"><td colspan="9">{}</td></tr>',
}
_LEAST_BYTES = 400
"""A text that is begun gets this much, even where the room has run out."""


def _size(html: str) -> int:
    return len(html.encode(errors="replace"))


def _plain(text: str) -> Markup:
    return escape(as_text(text))


@dataclass
class Room:
    """With no arguments it has no limit."""

    left: float = math.inf
    """In bytes of HTML."""
    whole: str = ""
    """The address of a page that has all of it."""

    def each(self, items: Sequence[Item], tag: str = "p", *, caller: Callable[[Item], str]) -> Markup:
        """Draws items while there is room, and always the first. A template uses it in a `call` block."""
        drawn: list[str] = []
        for item in items:
            if (before := self.left) <= 0 and drawn:
                more = f"{len(items) - len(drawn):,} more of {len(items):,} are not shown."
                drawn.append(Markup(_MORE[tag]).format(self._link(more)))
                break
            drawn.append(caller(item))
            self.left = before - _size(drawn[-1])
        return Markup().join(drawn)

    def text(self, text: str, most: int = 2000) -> Markup:
        return self._opening(text, most, _plain)

    def prose(self, text: str, most: int = 4000) -> Markup:
        return self._opening(text, most, lambda part: markdown_html(as_text(part)))

    def printed(self, output: str, most: int = 3000) -> Markup:
        """The end of a program's output, where its cause stands. The caller links to all of it."""
        text = without_colours(output)
        html, length = self._fitted(len(text), most, lambda length: escape(text[len(text) - length :]))
        cut = f"The first {len(text) - length:,} characters are not shown."
        note = Markup(_MORE["p"]).format(cut) if length < len(text) else Markup()
        return note + Markup('<pre class="printed" tabindex="0"><code>{}</code></pre>').format(html)

    def _opening(self, text: str, most: int, draw: Callable[[str], Markup]) -> Markup:
        html, length = self._fitted(len(text), most, lambda length: draw(text[:length]))
        if length == len(text):
            return html
        more = f"{len(text) - length:,} more characters are not shown."
        return html + Markup(' <span class="cut">{}</span>').format(self._link(more))

    def _fitted(self, length: int, most: int, draw: Callable[[int], Markup]) -> tuple[Markup, int]:
        """As many characters as fit, drawn. Escapes and markup can make a text many times as long."""
        if not self.whole:
            return draw(length), length
        size = max(min(most, int(self.left)), _LEAST_BYTES)
        length = min(length, size)
        while _size(html := draw(length)) > size + _LEAST_BYTES:
            length = length * 3 // 4
        self.left -= _size(html)
        return html, length

    def _link(self, words: str) -> Markup:
        return Markup('{} <a href="{}">Show all</a>').format(words, self.whole)
