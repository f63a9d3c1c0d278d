"""Correcting a run: `tell`, `revise` and `diff`."""

from typing import Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Target
from okstra_workers.cli.foreground import Foreground, ready_to_serve
from okstra_workers.cli.instructions import Words, instruction_in
from okstra_workers.cli.options import (
    Attachments,
    Checks,
    DeliveryOptions,
    EmbeddedSlots,
    Json,
    KnownFailures,
    Labels,
    ResultOptions,
    RunId,
    TestChanges,
    budget_option,
    labels_in,
    option,
)
from okstra_workers.service import out_folder
from okstra_workers.views.cells import one_line
from okstra_workers.views.run import SummaryView
from okstra_workers.views.steering import caveats
from okstra_workers.views.text import shared_by_revision

_QUOTED_CHARACTERS = 200


def revise(
    run_id: RunId,
    words: Words,
    *,
    checks: Checks = None,
    test_changes: TestChanges = None,
    known_failures: KnownFailures = None,
    attachments: Attachments = None,
    labels: Labels = None,
    budget_usd: Annotated[float | None, budget_option("The new run's own budget, at list price.")] = None,
    delivery: DeliveryOptions,
    slots: EmbeddedSlots = None,
    result: ResultOptions,
    target: Target,
) -> None:
    """Start a run that continues an ended one with a further instruction, and follow it as `run` does.

    It goes on from that run's patch and conversations, checks the work again, and gives the whole patch.
    """
    text = instruction_in(words)
    flags = {
        "check": checks,
        "testChanges": test_changes,
        "knownFailures": known_failures,
        "attachments": [{"path": str(path.absolute())} for path in attachments or []],
        "labels": labels_in(labels),
        **delivery.as_fields(),
    }
    fields = {name: value for name, value in flags.items() if value or value == ""}
    target.require_run(run_id)
    ready_to_serve(target, slots)
    with target.open_run(run_id) as (connection, earlier):
        if result.out:
            out_folder.check_writable(result.out)
        started = earlier.revise(text, budget_usd=budget_usd, job=fields)
        terminal.say(f"Run {started.run_id}")
        Foreground(connection, started, result, shared_by_revision(run_id)).serve(slots)


def tell(
    run_id: RunId,
    words: Words,
    *,
    packet_id: Annotated[
        str | None, option("--packet ID", "Tell only this packet, and the verifier.")
    ] = None,
    as_json: Json = False,
    target: Target,
) -> None:
    """Give an open run a further instruction.

    Running calls stop, and go on from their work with it. Later calls and the verifier get it too.
    """
    text = instruction_in(words)
    with target.open_run(run_id) as (connection, run):
        told = run.tell(text, packet_id=packet_id)
        if as_json:
            terminal.show_json(told.model_dump(mode="json"))
        terminal.say(
            f'Told run {run.run_id}: "{one_line(text, _QUOTED_CHARACTERS)}"\n{one_line(told.message)}'
        )
        served_id = run.run_id.partition(".")[0]  # an item is served with its batch
        is_unserved = not connection.served(run.run_id)()
        if is_unserved and not ((now := SummaryView(run.summary())).needs_person or now.ended):
            is_of_following = now.delivery.record and run.run_id in now.delivery.record.revisions
            resume = connection.command_line("resume", run.run_id if is_of_following else served_id)
            terminal.say(f"No command is serving this run. To continue: {resume}")


def diff(run_id: RunId, *, as_json: Json = False, target: Target) -> None:
    """Print a run's patch, for `git apply`. Of a run that is open, failed or cancelled: the work so far.

    That it is unfinished is said on stderr. A running call's work is as of its last checkpoint.
    """
    with target.open_run(run_id) as (_, run):
        work = run.diff()
    if as_json:
        terminal.show_json(work.model_dump(mode="json"))
    else:
        terminal.show_patch(work.patch)
    for caveat in caveats(work):
        terminal.say(one_line(caveat))
