"""Acting on one run: `wait`, `cancel`, `resume`, `answer` and `apply`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Target
from okstra_workers.cli.foreground import Foreground, ready_to_serve
from okstra_workers.cli.options import EmbeddedSlots, ResultOptions, RunId, budget_option
from okstra_workers.embedded.worker import is_served, require_means
from okstra_workers.jobs.reading import load_plan
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.faults import quoted
from okstra_workers.views.cells import one_line
from okstra_workers.views.run import SummaryView

_LISTED_PATHS = 20

Timeout = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", min=0, help="Stop waiting and exit 3. The run goes on."),
]


def wait(run_id: RunId, *, timeout: Timeout = None, result: ResultOptions, target: Target) -> None:
    """Follow a run to its end and print its output. It exits as `run` does."""
    if timeout is not None and math.isnan(timeout):
        raise InvalidInput("--timeout is not a number. Give it in seconds.")
    with target.open_run(run_id) as (connection, run):
        foreground = Foreground(connection, run, result, asks=False)
        foreground.check_out_folder()
        foreground.watch(timeout)


def cancel(run_id: RunId, target: Target) -> None:
    with target.open_run(run_id) as (connection, run):
        if not SummaryView(run.summary()).ended:
            run.cancel()
        status = run.summary().status
    if status == "cancelled":
        terminal.say(f"Run {run.run_id} is cancelled. Finished calls are kept.")
        terminal.say(f"To continue: {connection.command_line('resume', run.run_id)}")
    else:
        terminal.say(f"Run {run.run_id} had already ended: {status}.")


NewBudget = Annotated[
    float | None,
    budget_option(
        "A new total for the run, at list price. "
        "Without it, a run that the default budget stopped gets that much again."
    ),
]


def resume(
    run_id: RunId,
    *,
    budget_usd: NewBudget = None,
    slots: EmbeddedSlots = None,
    result: ResultOptions,
    target: Target,
) -> None:
    """Continue a stopped run and follow it. Finished calls are not made again."""
    settings = ready_to_serve(target, slots)
    with target.open_run(run_id) as (connection, run):
        foreground = Foreground(connection, run, result, "the rest of the run")
        foreground.check_out_folder()
        if connection.server:
            if is_served(settings, run.run_id):
                follow = connection.command_line("wait", run.run_id)
                raise Conflict(f"Another command is serving this run. To follow it: {follow}")
            require_means(settings, connection.server, run.summary())
        foreground.skip_history()
        if budget_usd is not None or not SummaryView(run.summary()).needs_person:
            run.resume(budget_usd=budget_usd)
        foreground.serve(slots)


Answers = Annotated[
    list[str] | None,
    typer.Argument(metavar="QUESTION_ID=ANSWER", help="ANSWER is an option's number, or your own words."),
]
Assume = Annotated[bool, typer.Option("--assume", help="Take the recommendation where no answer is given.")]
Approve = Annotated[bool, typer.Option("--approve", help="Approve the plan as proposed.")]
PlanFile = Annotated[
    Path | None,
    typer.Option("--plan", metavar="FILE", help="Approve this edited plan. `receipt ID --plan` prints one."),
]


def answer(
    run_id: RunId,
    pairs: Answers = None,
    *,
    assume: Assume = False,
    approve: Approve = False,
    plan_file: PlanFile = None,
    slots: EmbeddedSlots = None,
    result: ResultOptions,
    target: Target,
) -> None:
    """Answer a run's questions or approve its plan, and follow it. With no answer, show what it asks."""
    answers = _answers_in(pairs or [])
    if (answers or assume) and (approve or plan_file):
        raise InvalidInput("Answers can change the plan. Give them first, and approve the plan that follows.")
    plan = load_plan(plan_file) if plan_file else None
    settings = ready_to_serve(target, slots)
    with target.open_run(run_id) as (connection, run):
        foreground = Foreground(connection, run, result, "the rest of the run")
        foreground.check_out_folder()
        served_elsewhere = connection.server is not None and is_served(settings, run.run_id)
        summary = run.summary()
        if connection.server:
            require_means(settings, connection.server, summary)
        foreground.skip_history()
        if answers or assume:
            run.answer(answers, assume=assume)
        elif approve or plan:
            run.approve(plan)
        elif not SummaryView(summary).needs_person:
            raise Conflict(f"Run {run.run_id} is {summary.status}, and waits for no answer or approval.")
        if served_elsewhere:
            foreground.watch()
        foreground.serve(slots)


def _answers_in(pairs: list[str]) -> dict[str, str]:
    answers: dict[str, str] = {}
    for pair in pairs:
        name, _, reply = (part.strip() for part in pair.partition("="))
        if not name or not reply:
            raise InvalidInput(
                f"{quoted(pair)} is not QUESTION_ID=ANSWER. Write it as q1=2, or as q1='your own words'."
            )
        if name in answers:
            raise InvalidInput(f"The question {quoted(name)} is answered twice. Keep one answer.")
        answers[name] = reply
    return answers


Branch = Annotated[
    str | None,
    typer.Option("--branch", metavar="NAME", help="Commit it to this new branch, and change no file."),
]
To = Annotated[
    Path | None,
    typer.Option(
        "--to",
        metavar="FOLDER",
        help="Where to apply it. Default: the folder or repository that the run came from.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Apply it even if the run did not pass.")]


def apply(
    run_id: RunId, *, branch: Branch = None, to: To = None, force: Force = False, target: Target
) -> None:
    """Apply a run's patch to your files, or to a new branch. It is applied whole or not at all."""
    from okstra_workers.service.applying import apply_run

    with target.open_run(run_id) as (connection, run):
        operations, state_dir = connection.operations, target.settings.state_dir
        applied = apply_run(
            operations, run.run_id, state_dir, to=to, branch=branch, force=force, say=terminal.say
        )
    if branch is None:
        terminal.say(f"Applied the patch of run {run.run_id}:")
    else:
        terminal.say(f"Made the branch {branch}, with one commit on {applied.base:.12}:")
    for path in applied.paths[:_LISTED_PATHS]:
        terminal.say(f"  {one_line(path)}")
    if len(applied.paths) > _LISTED_PATHS:
        terminal.say(f"  and {len(applied.paths) - _LISTED_PATHS} more")
    terminal.warn(*applied.notices)
