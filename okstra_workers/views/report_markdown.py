"""A report as Markdown. Texts are fenced and phrases escaped, so that none can add markup in any dialect."""

import re
from collections.abc import Iterable

from okstra_workers.views.cells import markdown_text
from okstra_workers.views.report_blocks import Block, Figure, Heading, Items, Report, Table, Text

_LANGUAGES = {"prose": "markdown", "code": "text", "patch": "diff"}


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, max(map(len, re.findall(r"`+", text)), default=0) + 1)
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _block(block: Block) -> str:
    match block:
        case Heading(text, status):
            return f"### {markdown_text(text)}" + (f" ({markdown_text(status)})" if status else "")
        case Text(text, kind):
            return markdown_text(text) if kind == "note" else _fenced(text, _LANGUAGES[kind])
        case Items(items):
            return "\n".join(f"- {markdown_text(item)}" for item in items)
        case Figure(_, table):
            return _block(table)
        case Table(headings, rows, figures):
            rule = ["---"] * (len(headings) - figures) + ["--:"] * figures
            return "\n".join(map(_line, [headings, rule, *(map(markdown_text, row) for row in rows)]))


def as_markdown(report: Report) -> str:
    parts = [
        f"# {markdown_text(report.status).capitalize()}: {markdown_text(report.title)}",
        markdown_text(report.outcome),
        markdown_text(" · ".join(report.about)),
        _block(Table(list(report.stats), [list(report.stats.values())])),
    ]
    for title, blocks in report.sections.items():
        parts += [f"## {title}", *map(_block, blocks)]
    return "\n\n".join(parts) + "\n"
