"""Correcting a run: `tell`, `revise` and `diff`."""

from typing import Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Target
from okstra_workers.cli.foreground import Foreground, ready_to_serve
from okstra_workers.cli.instructions import Words, instruction_in
from okstra_workers.cli.options import (
    Attachments,
    Checks,
    EmbeddedSlots,
    KnownFailures,
    Labels,
    ResultOptions,
    RunId,
    TestChanges,
    budget_option,
    labels_in,
)
from okstra_workers.service import out_folder
from okstra_workers.views.text import shared_by_revision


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
