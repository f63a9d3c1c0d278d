"""An evaluation for a terminal, as Markdown, and as a page."""

from collections.abc import Callable, Iterable, Sequence

from markupsafe import Markup

from okstra_workers.model.evaluation import Evaluation
from okstra_workers.views import evaluation_words as words
from okstra_workers.views.cells import as_text, columns, one_line

_WIDTH = 80
_DETAIL_LINES = 8
_HEADINGS = (
    ("", "", "Share (95%", "False", "Calls/", "Time/", "Cost/", "Cost"),
    ("Contender", "Solved", "interval)", "passes", "solved", "solved", "solved", "in all"),
)


def text(evaluation: Evaluation, note: str = "") -> str:
    """It ends with the `[roles]` to paste, where there is advice. The caller's `note` is before it."""
    if not words.is_compared(evaluation):
        parts = [_wrapped(words.outcome(evaluation)), _tasks(evaluation), _dropped(evaluation)]
        return "\n\n".join(
            filter(
                None, [*parts, _wrapped(words.unnamed_note(evaluation)), words.shortfall(evaluation), note]
            )
        )
    parts = [
        _wrapped(words.outcome(evaluation)),
        _table(evaluation),
        "\n".join(_wrapped(f"{one_line(s.name)}: {words.makeup(s)}", "", "  ") for s in evaluation.results),
        _wrapped(f"{words.TERMS} {words.cost_note(evaluation)}"),
        _wrapped(words.unnamed_note(evaluation)),
        _list(f"{words.INTERVALS}:", list(words.interval_lines(evaluation))),
        _list("Counted apart, and in no figure:", words.apart_lines(evaluation)),
        _list(f"Task by task. {words.WINS}", words.pair_lines(evaluation)),
        note,
        _wrapped(words.advice(evaluation)),
        words.PASTE if evaluation.best else "",
        words.roles_toml(evaluation),
    ]
    return "\n\n".join(filter(None, parts))


def _dropped(found: Evaluation) -> str:
    """How many commits were looked at, and why each kind was dropped."""
    if not found.looked_at:
        return ""
    parts = [
        _list(words.search_line(found), words.dropped_lines(found)) or _wrapped(words.search_line(found))
    ]
    for caption, detail in words.dropped_details(found):
        end = as_text(detail).split("\n")[-_DETAIL_LINES:]
        parts.append("\n".join([_wrapped(caption), *(_wrapped(line[:400], "  | ", "  | ") for line in end)]))
    return "\n\n".join(parts)


def markdown(evaluation: Evaluation) -> str:
    # Here and below: the Markdown parser is slow to load, and most commands never need it.
    from okstra_workers.views.evaluation_report import summary_blocks
    from okstra_workers.views.report_formats import block_markdown

    return "\n\n".join(map(block_markdown, summary_blocks(evaluation))) + "\n"


def page(evaluation: Evaluation, link: Callable[[str], str | None]) -> str:
    """`link` gives the address of a run's own page, if it has one."""
    from okstra_workers.views.evaluation_report import report_of
    from okstra_workers.views.report_formats import as_html

    return as_html(report_of(evaluation, link), "evaluation.css", "evaluation_page.css")


def section(evaluation: Evaluation, link: Callable[[str], str | None]) -> Markup:
    """What the page says, for another page that has figures.css and evaluation.css."""
    from okstra_workers.views.blocks import Block, Heading, Text
    from okstra_workers.views.evaluation_report import report_of
    from okstra_workers.views.report_formats import block_html

    report = report_of(evaluation, link)
    blocks: list[Block] = [Text(report.outcome)]
    for title, own in report.sections.items():
        blocks += [Heading(title), *own]
    return Markup('<div class="evaluation">{}</div>').format(Markup("\n").join(map(block_html, blocks)))


def _tasks(evaluation: Evaluation) -> str:
    from rich.cells import cell_len, set_cell_size

    rows = [(task.commit[:8], words.tests_of(task), words.subject_of(task.task)) for task in evaluation.tasks]
    lines = columns([("Commit", "Tests", "Task"), *rows], right=[1]).split("\n") if rows else []
    return "\n".join(
        line if cell_len(line) <= _WIDTH else set_cell_size(line, _WIDTH - 3) + "..." for line in lines
    )


def _table(evaluation: Evaluation) -> str:
    """A name that does not fit beside its figures stands above them, whole."""
    from rich.cells import cell_len

    rows = [
        *_HEADINGS,
        *((one_line(score.name), *words.figures(score, evaluation.results)) for score in evaluation.results),
    ]
    for last in (None, -1):
        figures = columns((row[1:last] for row in rows), right=range(len(rows[0]))).split("\n")
        room = _WIDTH - max(map(len, figures)) - 2
        if room >= len(_HEADINGS[1][0]):
            break
    width = max((cell_len(row[0]) for row in rows if cell_len(row[0]) <= room), default=0)
    lines = []
    for (name, *_), rest in zip(rows, figures, strict=True):
        gap = width - cell_len(name)
        lines.append(f"{name}{' ' * gap}  {rest}" if gap >= 0 else f"{_wrapped(name)}\n{' ' * width}  {rest}")
    return "\n".join(lines)


def _list(heading: str, items: Sequence[str]) -> str:
    return (
        "\n".join([_wrapped(heading), *(_wrapped(item, "  - ", "    ") for item in items)]) if items else ""
    )


def _wrapped(sentence: str, first: str = "", rest: str = "") -> str:
    """By the cells that it takes, which `textwrap` does not count."""
    from rich.cells import cell_len, chop_cells

    room, lines = _WIDTH - max(len(first), len(rest)), [""]
    pieces: Iterable[str] = (piece for word in sentence.split() for piece in chop_cells(word, room))
    for piece in pieces:
        joined = f"{lines[-1]} {piece}".lstrip()
        lines[-1:] = [joined] if cell_len(joined) <= room else [lines[-1], piece]
    return (first + f"\n{rest}".join(lines)).rstrip()
