from pathlib import Path
from typing import Annotated

import typer

from okstra_workers.cli.connection import open_run
from okstra_workers.cli.following import Follower, needs_person
from okstra_workers.cli.options import Config, EmbeddedSlots, FailIf, Out, ReceiptJson, RunId
from okstra_workers.cli.waiting import Delivery, ready_to_serve, serve, watch
from okstra_workers.config.loading import load_settings
from okstra_workers.embedded.worker import is_served, require_means
from okstra_workers.jobs.reading import load_plan
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.faults import quoted

Answers = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[QUESTION_ID=ANSWER]...", help="ANSWER is an option's number, or your own words."
    ),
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
    fail_if: FailIf = None,
    out: Out = None,
    as_json: ReceiptJson = False,
    config: Config = None,
) -> None:
    """Answer a run's questions or approve its plan, and follow it. With no answer, show what it asks."""
    answers = _answers_in(pairs or [])
    if (answers or assume) and (approve or plan_file):
        raise InvalidInput("Answers can change the plan. Give them first, and approve the plan that follows.")
    plan = load_plan(plan_file) if plan_file else None
    settings = ready_to_serve(load_settings(config), slots)
    delivery = Delivery(config, as_json, out, fail_if)
    with open_run(settings, run_id) as (connection, run):
        delivery.check(run)
        served_elsewhere = connection.server is not None and is_served(settings, run.run_id)
        summary = run.summary()
        if connection.server:
            require_means(settings, connection.server, summary)
        follower = Follower(run, shared="the rest of the run", asks=True)
        follower.skip_history()
        if answers or assume:
            run.answer(answers, assume=assume)
        elif approve or plan:
            run.approve(plan)
        elif not needs_person(summary):
            raise Conflict(f"Run {run.run_id} is {summary.status}, and waits for no answer or approval.")
        if served_elsewhere:
            watch(connection, follower, None, delivery)
        serve(connection, follower, slots, delivery)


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
