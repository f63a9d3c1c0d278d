"""A report as Markdown. Texts are fenced and phrases escaped, so that none can add markup in any dialect."""

import re
from collections.abc import Iterable

from okstra_workers.reports.report_blocks import Block, Figure, Heading, Items, Report, Table, Text

_MARKUP = re.compile(r"[\\`*\[\]|#~$!{}]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= |$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LANGUAGES = {"prose": "markdown", "code": "text", "patch": "diff"}


def _phrase(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split())).translate(_ENTITIES)


def _fenced(text: str, language: str) -> str:
    fence = "`" * max(3, max(map(len, re.findall(r"`+", text)), default=0) + 1)
    return "\n".join([fence + language, text.removesuffix("\n"), fence])


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _block(block: Block) -> str:
    match block:
        case Heading(text, status):
            return f"### {_phrase(text)}" + (f" ({_phrase(status)})" if status else "")
        case Text(text, kind):
            return _phrase(text) if kind == "note" else _fenced(text, _LANGUAGES[kind])
        case Items(items):
            return "\n".join(f"- {_phrase(item)}" for item in items)
        case Figure(_, table):
            return _block(table)
        case Table(headings, rows, figures):
            rule = ["---"] * (len(headings) - figures) + ["--:"] * figures
            return "\n".join(map(_line, [headings, rule, *(map(_phrase, row) for row in rows)]))


def as_markdown(report: Report) -> str:
    parts = [
        f"# {_phrase(report.status).capitalize()}: {_phrase(report.title)}",
        _phrase(report.outcome),
        _phrase(" · ".join(report.about)),
        _block(Table(list(report.stats), [list(report.stats.values())])),
    ]
    for title, blocks in report.sections.items():
        parts += [f"## {title}", *map(_block, blocks)]
    return "\n\n".join(parts) + "\n"
