"""A transcript's entries for a page. Their markup stays within a few times the size of their text."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup, escape

from okstra_workers.model.transcript import TranscriptEntry
from okstra_workers.views.cells import as_text
from okstra_workers.views.markup import markdown_html
from okstra_workers.views.transcript import uncoloured

_KINDS = {
    "said": "words",
    "thought": "thought",
    "ran": "command",
    "changed": "edit",
    "tried to change": "edit",
    "read": "tool",
    "used": "tool",
    "error": "fault",
    "warning": "fault",
}
_LINES = {"+": Markup("<ins>{}</ins>"), "-": Markup("<del>{}</del>"), "@": Markup("<i>{}</i>")}


class ShownEntry(NamedTuple):
    number: int
    """In its window."""
    entry: TranscriptEntry

    @property
    def kind(self) -> str:
        return _KINDS.get(self.entry.verb, "note")

    @property
    def subject(self) -> Markup:
        is_prose = self.kind in ("words", "thought") and not self.entry.continues
        return prose_html(self.entry.subject) if is_prose else plain_html(self.entry.subject)

    @property
    def body(self) -> Markup:
        body = uncoloured(self.entry.verb, self.entry.body)
        return _diff_html(body) if self.kind == "edit" else plain_html(body)

    @property
    def ending(self) -> Markup:
        return plain_html(self.entry.ending)

    @property
    def went_well(self) -> bool:
        return self.entry.ending == "exit status 0"


def shown_entries(entries: Sequence[TranscriptEntry]) -> Iterator[ShownEntry]:
    """The start of a command is left out where its result follows, which names it again."""
    results = {(each.verb, each.subject): number for number, each in enumerate(entries) if not each.started}
    for number, entry in enumerate(entries):
        if not (entry.started and results.get((entry.verb, entry.subject), -1) > number):
            yield ShownEntry(number, entry)


def plain_html(text: str) -> Markup:
    return escape(as_text(text).removesuffix("\n"))


def prose_html(text: str) -> Markup:
    """As Markdown, unless that is much heavier than the text, as a table of empty cells is."""
    html = Markup(as_text(markdown_html(as_text(text))))  # An entity may stand for a control.
    return html if len(html) <= 5 * len(text) + 100 else plain_html(text)


def _diff_html(diff: str) -> Markup:
    lines = as_text(diff).removesuffix("\n").split("\n")
    runs = groupby(lines, lambda line: _LINES.get(line[:1], Markup("{}")))
    return Markup().join(tag.format("\n".join(run) + "\n") for tag, run in runs)
