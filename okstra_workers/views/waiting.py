"""What runs and steps wait for: a person, the end of a pause, or their turn."""

from collections.abc import Sequence

from okstra_workers.model.accounts import AccountPause, AccountRecord, pause_subject
from okstra_workers.model.listings import Backlog
from okstra_workers.model.receipt import Summary
from okstra_workers.views.format import counted

_ASKED = {
    "answers": "Answer the planner's questions",
    "approval": "Approve the plan",
    "test_changes": "Accept or refuse the changes to tests",
}


def asked_of_a_person(run: Summary) -> str:
    """Empty if it needs none."""
    if run.waiting_reason in _ASKED:
        return _ASKED[run.waiting_reason]
    return "Approve the changes to CI workflows" if run.delivery and run.delivery.needs_approval else ""


def pauses_named(waiting_for: str | None, accounts: Sequence[AccountRecord]) -> list[AccountPause]:
    pauses = (pause for account in accounts for pause in account.pauses)
    said = waiting_for or ""
    return [
        pause for pause in pauses if f"{pause_subject(pause.account, pause.vendor_model)}, paused" in said
    ]


def backlog_lines(backlog: Sequence[Backlog]) -> list[str]:
    return [
        f"{counted(cause.steps, 'step')} for {'any worker' if line.model == 'any' else line.model}: "
        + (f"waiting for {cause.waiting_for}" if cause.waiting_for else "about to start")
        for line in backlog
        for cause in line.causes
    ]
