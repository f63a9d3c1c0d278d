"""Acting on one run: `wait`, `cancel`, `resume`, `answer` and `apply`."""

import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Target
from okstra_workers.cli.foreground import Foreground, ready_to_serve
from okstra_workers.cli.options import EmbeddedSlots, ResultOptions, RunId, argument, budget_option, option
from okstra_workers.embedded.worker import is_served, require_same_settings
from okstra_workers.jobs.reading import load_plan
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.faults import quoted
from okstra_workers.views import format
from okstra_workers.views.cells import one_line
from okstra_workers.views.run import SummaryView

if TYPE_CHECKING:
    from okstra_workers.service.applying_batches import ItemApplied

_LISTED_PATHS = 20


def wait(
    run_id: RunId,
    *,
    timeout: Annotated[
        float | None, option("--timeout SECONDS", "Stop waiting and exit 3. The run goes on.", min=0)
    ] = None,
    result: ResultOptions,
    target: Target,
) -> None:
    """Follow a run to its end and print its output. It exits as `run` does."""
    if timeout is not None and math.isnan(timeout):
        raise InvalidInput("--timeout is not a number. Give it in seconds.")
    with target.open_run(run_id) as (connection, run):
        foreground = Foreground(connection, run, result, asks=False)
        foreground.check_out_folder()
        foreground.watch(timeout)


def cancel(run_id: RunId, target: Target) -> None:
    """Stop a run. Finished calls are kept. Of a run that has ended, stop its delivery and the following."""
    with target.open_run(run_id) as (connection, run):
        before = SummaryView(run.summary())
        if before.can_cancel:
            run.cancel()
        status = run.summary().status
    if before.ended and before.can_cancel:
        what, flags = ("followed", ["--follow"]) if before.delivery.following else ("being delivered", [])
        terminal.say(f"Run {run.run_id} is no longer {what}. What was pushed or opened stays.")
        terminal.say(f"To go on: {connection.command_line('deliver', run.run_id, *flags)}")
    elif status == "cancelled":
        terminal.say(f"Run {run.run_id} is cancelled. Finished calls are kept.")
        terminal.say(f"To continue: {connection.command_line('resume', run.run_id)}")
    else:
        terminal.say(f"Run {run.run_id} had already ended: {status}.")


def resume(
    run_id: RunId,
    *,
    budget_usd: Annotated[
        float | None,
        budget_option(
            "A new total for the run, at list price. "
            "Without it, a run that the default budget stopped gets that much again."
        ),
    ] = None,
    slots: EmbeddedSlots = None,
    result: ResultOptions,
    target: Target,
) -> None:
    """Continue a stopped run and follow it. Finished calls are not made again."""
    ready_to_serve(target, slots)
    with target.open_run(run_id) as (connection, run):
        foreground = Foreground(connection, run, result, "the rest of the run")
        foreground.check_out_folder()
        foreground.resume(budget_usd, slots)


def answer(
    run_id: RunId,
    pairs: Annotated[
        list[str] | None,
        argument(
            "QUESTION_ID=ANSWER",
            "ANSWER is an option's number, or your own words. A number in double quotes is words.",
        ),
    ] = None,
    *,
    assume: Annotated[bool, option("--assume", "Take the recommendation where no answer is given.")] = False,
    approve: Annotated[
        bool, option("--approve", "Approve the plan as proposed, or accept the changes to tests.")
    ] = False,
    refuse: Annotated[
        bool, option("--refuse", "Refuse the changes to tests, and have the work redone.")
    ] = False,
    plan_file: Annotated[
        Path | None, option("--plan FILE", "Approve this edited plan. `receipt ID --plan` prints one.")
    ] = None,
    slots: EmbeddedSlots = None,
    result: ResultOptions,
    target: Target,
) -> None:
    """Give a run what it waits for, and follow it. With no answer, show what it asks."""
    answers = _answers_in(pairs or [])
    if refuse and (answers or assume or approve or plan_file):
        raise InvalidInput("--refuse is a whole answer. Give it alone, or leave it out.")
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
            require_same_settings(settings, connection.server, summary)
        foreground.skip_history()
        if answers or assume:
            run.answer(answers, assume=assume)
        elif approve or plan:
            run.approve(plan)
        elif refuse:
            run.refuse()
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


def apply(
    run_id: RunId,
    *,
    branch: Annotated[
        str | None, option("--branch NAME", "Commit it to this new branch, and change no file.")
    ] = None,
    to: Annotated[
        Path | None,
        option(
            "--to FOLDER",
            "Where to apply it, or for a batch the folder of your clones. "
            "Default: the folder or repository that the run came from.",
        ),
    ] = None,
    force: Annotated[bool, option("--force", "Apply it even if the run did not pass.")] = False,
    target: Target,
) -> None:
    """Apply a run's patch to your files, or to a new branch. It is applied whole or not at all.

    For a batch, each passed item's patch goes to its own repository.
    """
    from okstra_workers.service.applying import apply_run
    from okstra_workers.service.applying_batches import apply_batch, is_batch

    with target.open_run(run_id) as (connection, run):
        operations, state_dir = connection.operations, target.settings.state_dir
        if is_batch(operations, run.run_id):
            _list_items(
                apply_batch(operations, run.run_id, state_dir, to=to, branch=branch, force=force), branch
            )
            return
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


def _list_items(items: Iterable["ItemApplied"], branch: str | None) -> None:
    counts: Counter[str] = Counter()
    for each in items:
        counts[each.outcome] += 1
        files = f"{format.counted(len(each.paths), 'file')} in " if each.paths else ""
        place = f"{files}{each.folder}" + (f", on the branch {branch}" if branch else "")
        name = each.item.run_id or each.item.packet_id
        terminal.show(one_line(f"{name}  {each.outcome}: {each.detail or place}"))
        terminal.warn(*each.notices)
    total = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) or "none"
    if counts["failed"] or not (counts["applied"] or counts["already applied"]):
        raise Conflict(f"Items: {total}. The list says why. To apply the batch again changes nothing twice.")
    terminal.say(f"Items: {total}.")
