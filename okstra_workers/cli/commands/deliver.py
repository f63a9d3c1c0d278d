"""Bringing a run to a forge: `deliver`."""

from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Target
from okstra_workers.cli.delivering import Delivering, exit_code_of
from okstra_workers.cli.foreground import ready_to_serve
from okstra_workers.cli.options import Draft, EmbeddedSlots, Follow, Review, RunId, option
from okstra_workers.delivery.own_courier import OwnCourier
from okstra_workers.views.cells import one_line
from okstra_workers.views.delivery import DeliveryView
from okstra_workers.views.ending import delivery_text
from okstra_workers.views.follower import Follower
from okstra_workers.views.run import RunView


def deliver(
    run_id: RunId,
    *,
    follow: Follow = False,
    draft: Draft = False,
    base: Annotated[
        str | None, option("--base BRANCH", "The branch to merge into. Default: the workspace's own.")
    ] = None,
    branch: Annotated[
        str | None, option("--branch NAME", "The branch to make. Default: named after the task and the run.")
    ] = None,
    review: Review = None,
    together: Annotated[
        bool, option("--together", "In a batch, the items that change one repository share a pull request.")
    ] = False,
    force: Annotated[bool, option("--force", "Deliver a run that did not pass, as a draft.")] = False,
    approve: Annotated[bool, option("--approve", "Approve the patch's changes to CI workflows.")] = False,
    slots: EmbeddedSlots = None,
    as_json: Annotated[bool, option("--json", "Print the receipt instead of the address.")] = False,
    target: Target,
) -> None:
    """Push a run's patch to a branch, open or update its pull request, and print the address.

    For a batch, it does so for each item that changed something. Repeating it gives the same pull request.
    """
    target.require_run(run_id)
    target.refuse_slots(slots)
    if follow:
        ready_to_serve(target, slots)
    interrupted = False
    with target.open_run(run_id) as (connection, run):
        history = Follower(connection.operations, run.run_id).so_far()
        run.deliver(
            follow=follow,
            draft=draft,
            base=base,
            branch=branch,
            review=review,
            together=together,
            force=force,
            approve=approve,
        )
        courier = OwnCourier(connection.operations, run.run_id)
        delivering = Delivering(connection, run, courier, after=history[-1].event_id if history else None)
        try:
            with courier:
                delivering.settle()
                if follow and delivering.is_to_follow():
                    delivery = DeliveryView(run.summary())
                    terminal.say(one_line(f"{delivery.headline} {delivery.url}"))
                    delivering.follow(slots)
        except KeyboardInterrupt:
            interrupted = True
        view = RunView(run.receipt())
        lacks_items = delivering.report_left_out(view)
    hints = delivering.what_next(view)
    if not view.ended:
        go_on = "answer" if view.needs_person else "resume" if connection.server else "wait"
        hints = [f"{view.outcome} To go on: {connection.command_line(go_on, run.run_id)}"]
    terminal.say("\n".join([terminal.wrapped(delivery_text(view)), *hints]))
    terminal.warn(*map(one_line, refusals := _refusals(view)))
    if as_json:
        terminal.show_json(view.record.model_dump(mode="json"))
    else:
        for url in view.delivered_to:
            terminal.show(one_line(url))
    raise typer.Exit(130 if interrupted else 5 if refusals or lacks_items else exit_code_of(view))


def _refusals(run: RunView) -> list[str]:
    """An item that nobody may deliver gets no delivery to fail, only a notice on its batch."""
    left = tuple(f"Not delivered: {item.run_id}:" for item in run.record.packets if not item.delivery)
    return [notice for notice in run.record.notices if notice.startswith(left)]
