"""What runs and steps wait for: a person, the end of a pause, or their turn."""

from collections.abc import Sequence

from okstra_workers.model.accounts import AccountPause, AccountRecord, Paused
from okstra_workers.model.base import digest_of
from okstra_workers.model.listings import Backlog
from okstra_workers.model.receipt import Receipt, Summary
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


def decision_stamp(run: Receipt) -> str:
    """Differs when what a person is asked to decide does."""
    about = {"waiting_reason", "questions", "proposed_plan", "test_diff"}
    return digest_of(ascii(run.model_dump(include=about)))


def pauses_among(paused: Sequence[Paused], accounts: Sequence[AccountRecord]) -> list[AccountPause]:
    pauses = (pause for account in accounts for pause in account.pauses)
    return [each for each in pauses if Paused(account=each.account, vendor_model=each.vendor_model) in paused]


def backlog_lines(backlog: Sequence[Backlog]) -> list[str]:
    return [
        f"{counted(cause.steps, 'step')} for {'any worker' if line.model == 'any' else line.model}: "
        + (f"waiting for {cause.waiting_for}" if cause.waiting_for else "about to start")
        for line in backlog
        for cause in line.causes
    ]
