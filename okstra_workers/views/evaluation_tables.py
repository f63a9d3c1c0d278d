"""The page's two tables: each contender's figures, and how each did on each task."""

from collections.abc import Callable, Iterable

from markupsafe import Markup

from okstra_workers.model.evaluation import Evaluation, Graded, Score, Task
from okstra_workers.views import evaluation_words as words
from okstra_workers.views import format
from okstra_workers.views.cells import one_line

HEADINGS = (
    "Solved",
    "Share (95% interval)",
    "False passes",
    "Calls per solved",
    "Time per solved",
    "Cost per solved",
    "Cost in all",
)
_MARKS = {
    "solved": ("✓", "Solved"),
    "unsolved": ("✕", "Unsolved"),
    "false_pass": ("!", "False pass"),
    "not_run": ("\u2013", "The fleet failed to run it"),
    "pending": ("…", "Pending"),
}
_SERIES = 6
_MOST_NAMED_COLUMNS = 6


def joined(template: str, rows: Iterable[tuple[object, ...]]) -> Markup:
    return Markup().join(Markup(template).format(*row) for row in rows)


def series(number: int) -> str:
    return f"series-{(number - 1) % _SERIES}"


def _numeral(number: int) -> Markup:
    """A contender has one number and one colour all over the page."""
    return Markup('<span class="numeral {}">{}</span>').format(series(number), number)


def key_html(scores: Iterable[Score]) -> Markup:
    items = ((_numeral(number), one_line(score.name)) for number, score in enumerate(scores, 1))
    return Markup('<ul class="key">{}</ul>').format(joined("<li>{} {}</li>", items))


def results_html(evaluation: Evaluation) -> Markup:
    def row(number: int, score: Score) -> tuple[object, ...]:
        is_advised = score.name == evaluation.best and bool(evaluation.pairs)
        badge = Markup(' <span class="badge completed">advised</span>') if is_advised else ""
        figures = zip(HEADINGS, words.figures(score, evaluation.results), strict=True)
        cells = joined('<td class="figure" data-name="{}">{}</td>', figures)
        return _numeral(number), one_line(score.name), badge, words.makeup(score), cells

    return Markup(
        '<div class="results"><table><thead><tr><th>Contender</th>{}</tr></thead>'
        "<tbody>{}</tbody></table></div>"
    ).format(
        joined('<th class="figure">{}</th>', zip(HEADINGS)),
        joined(
            "<tr><td>{} <b>{}</b>{}<small>{}</small></td>{}</tr>",
            (row(*numbered) for numbered in enumerate(evaluation.results, 1)),
        ),
    )


def grid_html(evaluation: Evaluation, link: Callable[[str], str | None]) -> Markup:
    scores = evaluation.results
    runs = {(run.commit, run.name): run for run in evaluation.runs}

    def row(task: Task) -> tuple[object, ...]:
        tests = format.listed(
            [one_line(name, 120) for name in task.fail_to_pass[:3]] + task.fail_to_pass[3:], 3
        )
        cells = joined("<td>{}</td>", ((_mark(runs[task.commit, score.name], link),) for score in scores))
        return task.commit[:8], words.subject_of(task.task, 200), tests, cells

    has_room = len(scores) <= _MOST_NAMED_COLUMNS
    names = (
        (one_line(score.name), _numeral(number), one_line(score.name, 24) if has_room else "")
        for number, score in enumerate(scores, 1)
    )
    table = Markup(
        '<div class="grid{}"><table><thead><tr><th>Task, and its failing tests</th>{}</tr></thead>'
        "<tbody>{}</tbody></table></div>"
    ).format(
        " named" * has_room,
        joined('<th title="{}">{}<small>{}</small></th>', names),
        joined("<tr><td><code>{}</code> {}<small>{}</small></td>{}</tr>", map(row, evaluation.tasks)),
    )
    if not scores:
        return table
    marks = joined('<li><span class="mark {}">{}</span> {}</li>', ((k, *mark) for k, mark in _MARKS.items()))
    return Markup('{}<ul class="key">{}</ul>{}').format(key_html(scores), marks, table)


def _mark(run: Graded, link: Callable[[str], str | None]) -> Markup:
    kind = "false_pass" if run.is_false_pass else run.outcome
    sign, meaning = _MARKS[kind]
    said = one_line(f"{run.name}: {meaning}" + (f". {run.reason}" if run.reason else ""), 400)
    if address := run.run_id and link(run.run_id):
        mark = Markup('<a class="mark {0}" href="{3}" title="{1}" aria-label="{1}">{2}</a>')
        return mark.format(kind, said, sign, address)
    return Markup('<span class="mark {0}" role="img" title="{1}" aria-label="{1}">{2}</span>').format(
        kind, said, sign
    )
