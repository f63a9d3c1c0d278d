"""An evaluation as the blocks of a report."""

from collections.abc import Callable, Iterator

from okstra_workers.model.evaluation import Evaluation, Pair, cost_of
from okstra_workers.views import evaluation_words as words
from okstra_workers.views import format
from okstra_workers.views.blocks import Block, Figure, Heading, Items, Status, Table, Text
from okstra_workers.views.cells import as_text, one_line
from okstra_workers.views.evaluation_plot import plot_html
from okstra_workers.views.evaluation_tables import HEADINGS, grid_html, results_html
from okstra_workers.views.report import Report


def summary_blocks(evaluation: Evaluation) -> Iterator[Block]:
    """What a terminal shows, too."""
    yield Text(_outcome(evaluation))
    if not words.is_compared(evaluation):
        yield from [_task_table(evaluation)] * bool(evaluation.tasks)
        yield from _search(evaluation)
        return
    yield _results_table(evaluation)
    yield from _notes(evaluation)
    if evaluation.pairs:
        yield from (Heading("Task by task"), Text(words.WINS), Items(words.pair_lines(evaluation)))
    yield Heading("Advice")
    yield from _advice(evaluation)


def report_of(evaluation: Evaluation, link: Callable[[str], str | None]) -> Report:
    is_compared = words.is_compared(evaluation)
    sections: dict[str, list[Block]] = {}
    if is_compared:
        table = _results_table(evaluation)
        plot = plot_html(evaluation.results)
        sections = {
            "Advice": list(_advice(evaluation)),
            "Results": [Figure(results_html(evaluation), table), *_notes(evaluation)],
            "Plot": [Figure(plot, table)] if plot else [],
            "Pairs": list(_pairs(evaluation)),
        }
    if evaluation.tasks:
        sections["Tasks"] = [Figure(grid_html(evaluation, link), _task_table(evaluation))]
    sections["Search"] = list(_search(evaluation))
    sections["Limits"] = [Items(words.LIMITS)] if evaluation.tasks else []
    return Report(
        title="Models compared on this repository's history"
        if is_compared
        else "Tasks from this repository's history",
        status=Status(words.state_of(evaluation)),
        about=[evaluation.run_id, *(f"check: {one_line(line, 200)}" for line in evaluation.check)],
        outcome=_outcome(evaluation),
        stats=_stats(evaluation),
        sections={title: blocks for title, blocks in sections.items() if blocks},
    )


def _outcome(evaluation: Evaluation) -> str:
    command = words.resume_command(evaluation)
    return words.outcome(evaluation) + (f" To run the rest: {command}" if command else "")


def _stats(evaluation: Evaluation) -> dict[str, str]:
    tasks = {"Tasks": format.count(len(evaluation.tasks))}
    if not words.is_compared(evaluation):
        looked_at, check_runs = format.count(evaluation.looked_at), format.count(evaluation.check_runs)
        return tasks | {"Commits looked at": looked_at, "Runs of the check": check_runs}
    calls = sum(run.calls for run in evaluation.runs)
    return tasks | {
        "Contenders": format.count(len(evaluation.results)),
        "Calls of all runs": format.count(calls),
        "List cost of all runs": format.cost(*cost_of(evaluation.runs)) if calls else words.NOTHING,
    }


def _advice(evaluation: Evaluation) -> Iterator[Block]:
    yield Text(words.advice(evaluation))
    if lines := words.roles_toml(evaluation):
        yield from (Text(words.PASTE), Text(lines, "code"))


def _results_table(evaluation: Evaluation) -> Table:
    rows = [(one_line(score.name), *words.figures(score, evaluation.results)) for score in evaluation.results]
    return Table(("Contender", *HEADINGS), rows, len(HEADINGS))


def _notes(evaluation: Evaluation) -> Iterator[Block]:
    yield Text(f"{words.TERMS} {words.cost_note(evaluation)}".strip())
    yield from _unnamed(evaluation)
    if lines := list(words.interval_lines(evaluation)):
        yield from (Heading(words.INTERVALS), Items(lines))
    if lines := words.apart_lines(evaluation):
        yield from (Heading("Counted apart, and in no figure"), Items(lines))


def _unnamed(evaluation: Evaluation) -> list[Block]:
    return [Text(note)] if (note := words.unnamed_note(evaluation)) else []


def _pairs(evaluation: Evaluation) -> Iterator[Block]:
    def row(pair: Pair) -> tuple[str, ...]:
        ahead, behind = words.by_wins(pair)
        return (
            one_line(f"{ahead} against {behind}"),
            f"{pair.only(ahead)} to {pair.only(behind)}",
            "shown" if pair.better else "can't tell",
            str(pair.tasks),
            words.p_value(pair),
            words.needed(pair) or words.NOTHING,
        )

    if not evaluation.pairs:
        return
    yield Items(words.pair_lines(evaluation))
    if len(evaluation.pairs) > words.MOST_PAIRS:
        rows = [row(pair) for pair in sorted(evaluation.pairs, key=lambda pair: pair.p_value)]
        yield Table(("Pair", "Wins", "Gap", "Both ran", "p", "Tasks needed"), rows, 5)
    corrected = f", corrected for {len(evaluation.pairs)} pairs (Holm)" * (len(evaluation.pairs) > 1)
    yield Text(f"{words.WINS} By McNemar's exact test{corrected}. A gap is shown where p is at most 0.05.")


def _task_table(evaluation: Evaluation) -> Table:
    rows = [(task.commit[:8], words.subject_of(task.task), words.tests_of(task)) for task in evaluation.tasks]
    return Table(("Commit", "Task", "Tests"), rows, 1)


def _search(evaluation: Evaluation) -> Iterator[Block]:
    if evaluation.looked_at:
        yield Text(words.search_line(evaluation))
    if lines := words.dropped_lines(evaluation):
        yield Items(lines)
    yield from [] if words.is_compared(evaluation) else _unnamed(evaluation)
    if shortfall := words.shortfall(evaluation):
        yield Text(shortfall)
    for caption, detail in words.dropped_details(evaluation):
        yield from (Text(caption), Text(as_text(detail), "code"))
