"""A report as HTML or as Markdown.

The page runs no script and fetches nothing. In Markdown, texts are fenced and phrases escaped, so that none
can add markup in any dialect.
"""

import base64
import hashlib
import re
from collections.abc import Iterable
from importlib.resources import files
from urllib.parse import quote

from markupsafe import Markup

from okstra_workers.views.blocks import Block, Cell, Figure, Heading, Items, Link, Status, Table, Text
from okstra_workers.views.cells import as_text, markdown_text, one_line
from okstra_workers.views.patch import patch_html
from okstra_workers.views.report import Report
from okstra_workers.views.room import Room

_LANGUAGES = {"prose": "markdown", "code": "text", "patch": "diff"}
_TEXTS = {
    "note": '<p class="remark">{}</p>',
    "plain": '<p class="plain-text">{}</p>',
    "code": "<pre>\n{}</pre>",
}
_LONG_BYTES = 30_000
_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>{report.status}: {report.title}</title>
<style>{style}</style></head>
<body><main>
<header><p class="brand">okstra-workers report</p><h1>{report.title}</h1><p class="meta">{about}</p></header>
<p class="callout {tone}">{badge} <span>{report.outcome}</span></p>
<dl class="stats">{stats}</dl>
{sections}
</main></body></html>
""")


def _each(template: str, values: Iterable[object]) -> Markup:
    return Markup().join(Markup(template).format(value) for value in values)


def _inline(value: Cell | None, room: Room) -> Markup:
    if isinstance(value, Link):
        return Markup('<a href="{0}" rel="noopener noreferrer">{0}</a>').format(value.url)
    if isinstance(value, Status):
        badge = Markup('<span class="badge {}">{}</span>')
        return badge.format(value.tone or value.word, room.text(str(value)))
    return room.text(value or "")


def _table(table: Table, room: Room) -> Markup:
    kinds = ["words"] * (len(table.headings) - table.figures) + ["figure"] * table.figures
    # Where cells are stacked, each shows its column's name.
    labels = [
        Markup(' data-label="{}"').format(one_line(name, 40)) if table.kind else "" for name in table.headings
    ]

    def row(cells: Iterable[Cell], tag: str = "td") -> Markup:
        cell, parts = Markup('<{0} class="{1}"{2}>{3}</{0}>'), zip(kinds, labels, cells, strict=True)
        return Markup("<tr>{}</tr>").format(
            Markup().join(cell.format(tag, k, label, _inline(c, room)) for k, label, c in parts)
        )

    whole = Markup('<table class="{}"><thead>{}</thead><tbody>{}</tbody></table>')
    return whole.format(table.kind, row(table.headings, "th"), room.each(table.rows, "tr", caller=row))


def block_html(block: Block, room: Room | None = None) -> Markup:
    room = room or Room()
    match block:
        case Heading(text, status):
            return Markup("<h3>{} {}</h3>").format(room.text(text), _inline(status, room))
        case Text(text, "prose"):
            return room.prose(text, _LONG_BYTES)
        case Text(text, "patch"):
            return patch_html(text)
        case Text(text, kind):
            return Markup(_TEXTS[kind]).format(room.text(text, _LONG_BYTES))
        case Items(items):
            item = Markup("<li>{}</li>").format
            return Markup("<ul>{}</ul>").format(
                room.each(items, "li", caller=lambda text: item(room.text(text)))
            )
        case Figure(html, _):
            return html
        case Table():
            return _table(block, room)


def as_html(report: Report, *more_styles: str) -> str:
    folder = files("okstra_workers.views")
    styles = ("figures.css", "report.css", "tables.css", "patch.css", *more_styles)
    style = "".join(folder.joinpath(name).read_text("utf-8") for name in styles)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    section = Markup('<section id="{}"><h2>{}</h2>\n{}</section>\n')
    page = _PAGE.format(
        report=report,
        tone=report.status.tone or report.status.word,
        policy=Markup(policy),
        style=Markup(style),
        about=_each("<span>{}</span>", report.about),
        badge=_inline(report.status, Room()),
        stats=_each("<div><dt>{0[0]}</dt><dd>{0[1]}</dd></div>", report.stats.items()),
        sections=Markup().join(
            section.format(title.lower(), title, Markup("\n").join(map(block_html, blocks)))
            for title, blocks in report.sections.items()
        ),
    )
    return as_text(str(page))


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, max(map(len, re.findall(r"`+", text)), default=0) + 1)
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_cell(cell: Cell) -> str:
    return f"<{quote(cell.url, safe=':/?#&=%@+')}>" if isinstance(cell, Link) else markdown_text(cell)


def block_markdown(block: Block) -> str:
    match block:
        case Heading(text, status):
            return f"### {markdown_text(text)}" + (f" ({markdown_text(status)})" if status else "")
        case Text(text, kind):
            return _fenced(text, _LANGUAGES[kind]) if kind in _LANGUAGES else markdown_text(text)
        case Items(items):
            return "\n".join(f"- {markdown_text(item)}" for item in items)
        case Figure(_, table):
            return block_markdown(table)
        case Table(headings, rows, figures):
            rule = ["---"] * (len(headings) - figures) + ["--:"] * figures
            names, *cells = (map(_markdown_cell, row) for row in [headings, *rows])
            return "\n".join(map(_line, [names, rule, *cells]))


def as_markdown(report: Report) -> str:
    parts = [
        f"# {markdown_text(report.status).capitalize()}: {markdown_text(report.title)}",
        markdown_text(report.outcome),
        markdown_text(" · ".join(report.about)),
        block_markdown(Table(list(report.stats), [list(report.stats.values())])),
    ]
    for title, blocks in report.sections.items():
        parts += [f"## {title}", *map(block_markdown, blocks)]
    return as_text("\n\n".join(parts) + "\n")
