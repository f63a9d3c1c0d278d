"""The commands that a person may want next, once a run has stopped."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.cli.connection import Connection
from okstra_workers.model.accounts import AccountPause, pause_subject
from okstra_workers.model.answers import recommended
from okstra_workers.model.errors import OkstraError
from okstra_workers.model.receipt import Receipt
from okstra_workers.views import text
from okstra_workers.views.follower import Stop
from okstra_workers.views.run import RunView
from okstra_workers.views.waiting import pauses_among

_ITEMS_LOOKED_AT = 5


def how_to_lift(pause: AccountPause, connection: Connection) -> str:
    lift = connection.command_line("accounts", "--resume", pause.vendor_model or pause.account)
    return f"To lift the pause of {pause_subject(pause.account, pause.vendor_model)}: {lift}"


@dataclass(frozen=True)
class Hints:
    connection: Connection
    command: Callable[..., str]
    """A command on the run, from its name and any words that follow the id."""
    resumable: bool
    fail_if: str | None
    was_asked: bool
    """Whether the person has seen what the run waits for."""

    def what_next(self, run: RunView, stop: Stop | None, continue_with: str) -> list[str]:
        if run.needs_person:
            return self._how_to_answer(run.record)
        if run.ended and run.is_of_the_past and not run.record.is_evaluation:
            return [f"To see its patch: {self.command('diff')}"] * run.has_patch
        if run.record.onto and run.succeeded:  # Its place is on the pull request's branch.
            return self._how_to_revise("To have something changed")
        if run.record.patch and run.succeeded:
            lines = [f"Your files are unchanged. To apply the patch: {self.command('apply')}"]
            if not run.delivery and _has_remote(run.record):
                lines.append(f"To open a pull request: {self.command('deliver')}")
            return [*lines, *self._how_to_revise("To have something changed")]
        if run.record.revises and run.record.no_change:
            return [f"If you have applied an earlier patch, to take it back: {self.command('apply')}"]
        if not run.ended:
            reason = "No command is serving it." if stop is Stop.UNSERVED else text.waiting_line(run)
            lines = [*filter(None, [reason]), f"To continue: {self.command(continue_with)}"]
            if stop is Stop.PAUSED or run.record.waiting_reason == "account":
                lines += self._how_to_lift(run)
            return lines
        if not run.unfinished:
            return [*self._how_to_take_items(run), *self._how_to_resume(run)]
        return [
            f"Your files are unchanged. To see the unfinished patch: {self.command('diff')}",
            *self._how_to_revise("To go on from it with an instruction"),
            *self._how_to_resume(run),
        ]

    def _how_to_lift(self, run: RunView) -> list[str]:
        pauses = pauses_among(run.record.waiting_pauses, self.connection.client.accounts())
        seeing = f"To see the pause: {self.connection.command_line('accounts')}"
        return [seeing, *dict.fromkeys(how_to_lift(pause, self.connection) for pause in pauses)]

    def _how_to_take_items(self, run: RunView) -> list[str]:
        """A batch's receipt holds no patches, so its first items are looked at."""
        done = [item.run_id for item in run.record.packets if item.run_id and item.status == "completed"]
        if not run.is_batch or run.delivery or run.record.is_evaluation:
            return []
        with suppress(OkstraError):
            items = map(self.connection.operations.overview, done[:_ITEMS_LOOKED_AT])
            if changed := next((item for item in items if item.patch), None):
                deliver = [f"To open pull requests: {self.command('deliver')}"] * _has_remote(changed)
                return [f"Your files are unchanged. To apply the patches: {self.command('apply')}", *deliver]
        return []

    def _how_to_revise(self, purpose: str) -> list[str]:
        return [f"{purpose}: {self.command('revise', 'TEXT')}"] if self.resumable else []

    def _how_to_resume(self, run: RunView) -> list[str]:
        if not (self.resumable and run.can_resume):
            return []
        resume, failure = self.command("resume"), run.record.failure
        if not (failure and (failure.code == "budget_exceeded" or failure.budget_limit)):
            retries = run.is_batch and not run.record.is_evaluation
            return [f"To {'retry the items that did not pass' if retries else 'continue'}: {resume}"]
        if failure.budget_limit == "maxBudgetUsd":
            return []  # `resume` cannot raise it, and the failure says what can.
        raised = "" if failure.budget_limit in ("default", "dailyUsd") else " --budget-usd N"
        return [f"To continue: {resume}{raised}"]

    def _how_to_answer(self, receipt: Receipt) -> list[str]:
        def answer(*words: str) -> str:
            # Without the flag, a pasted command would pass what this one would have failed.
            check = [] if self.fail_if is None else ["--fail-if", self.fail_if]
            return self.command("answer", *words, *check)

        asked = list(map(text.question_text, receipt.questions))
        asked += [text.plan_text(receipt.proposed_plan)] if receipt.proposed_plan else []
        about_tests = receipt.waiting_reason == "test_changes"
        asked += ["The changes to tests:\n" + (receipt.test_diff or "").rstrip()] if about_tests else []
        lines = [] if self.was_asked else [f"\n{each}" for each in asked]
        if about_tests:
            return [
                *lines,
                f"\nTo accept them: {answer('--approve')}",
                f"To refuse them, and redo the work: {answer('--refuse')}",
            ]
        if receipt.questions:
            pairs = [f"{each.id}={recommended(each) or 'TEXT'}" for each in receipt.questions]
            return [
                *lines,
                f"\nTo answer: {answer(*pairs)}",
                f"To take the recommendations: {answer('--assume')}",
            ]
        return [
            *lines,
            f"\nTo approve it: {answer('--approve')}",
            f"To edit it:    {self.command('receipt', '--plan')} > plan.yaml",
            f"    and then:  {answer('--plan', 'plan.yaml')}",
        ]


def _has_remote(receipt: Receipt) -> bool:
    from okstra_workers.workspace.targets import target_of

    if not (workspace := receipt.workspace):
        return False
    return bool(target_of(Path(workspace.path)) if workspace.path else workspace.repo or workspace.commit)
