"""A run in the foreground of a command such as `run`, `wait` or `revise`: its progress, then its result."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.asking import ask, has_person
from okstra_workers.cli.connection import DEFAULT_SLOTS, Connection, Target
from okstra_workers.cli.full_disk import outlasting_a_full_disk
from okstra_workers.cli.options import ResultOptions
from okstra_workers.client import Run
from okstra_workers.config.settings import Settings
from okstra_workers.embedded.worker import embedded_worker, is_served
from okstra_workers.model.codes import REJECTIONS
from okstra_workers.model.errors import InvalidInput, OkstraError, Unreachable
from okstra_workers.model.receipt import Event, Receipt, Summary
from okstra_workers.service import out_folder
from okstra_workers.service.importing import write_results
from okstra_workers.service.staffing import with_detected_models
from okstra_workers.views import text
from okstra_workers.views.ending import ending
from okstra_workers.views.follower import OUTAGE_SECONDS, Follower, Stop
from okstra_workers.views.run import RunView, SummaryView

if TYPE_CHECKING:
    from okstra_workers.cli.live import LiveView

_TICK_SECONDS = 0.5
_BRIEF_WAIT_SECONDS = 5


def ready_to_serve(target: Target, slots: int | None) -> Settings:
    """An embedded run needs models of its own. A fleet's workers bring theirs."""
    target.refuse_slots(slots)
    if not target.fleet_url:
        target.settings = with_detected_models(target.settings)
    return target.settings


class _PlainLines:
    """Progress without a terminal."""

    def __init__(self) -> None:
        self._waiting = ""
        self._tell_at: float | None = None

    def update(self, summary: Summary, events: Sequence[Event]) -> None:
        if told := [event for event in events if not text.is_bookkeeping(event)]:
            self.say("\n".join(map(text.event_line, told)))
        # Every run waits a moment for a worker, which is not worth a line.
        if (waiting := text.waiting_line(SummaryView(summary))) != self._waiting:
            self._waiting = waiting
            self._tell_at = time.monotonic() + _BRIEF_WAIT_SECONDS if waiting else None
        if self._tell_at is not None and time.monotonic() >= self._tell_at:
            self._tell_at = None
            self.say(waiting)

    def say(self, line: str) -> None:
        terminal.say(line)


def _progress_display() -> AbstractContextManager["LiveView | _PlainLines"]:
    if sys.stderr.isatty() and os.environ.get("TERM", "") not in ("dumb", "unknown"):
        from okstra_workers.cli.live import live_view

        return live_view()
    return nullcontext(_PlainLines())


@dataclass
class Foreground:
    connection: Connection
    run: Run
    result: ResultOptions
    shared: str | None = None
    """What the models get, while that is still to be announced."""
    asks: bool = True
    """Whether a person at the terminal is asked what the run waits for."""
    resumable: bool = True
    reuse: str | None = None
    _after: str | None = None
    _was_asked: bool = False
    _interrupted: bool = False

    def check_out_folder(self) -> None:
        if self.result.out:
            out_folder.check_writable(self.result.out, [p.packet_id for p in self.run.receipt().packets])

    def skip_history(self) -> None:
        if events := Follower(self.connection.operations, self.run.run_id).so_far():
            self._after = events[-1].event_id

    def serve(self, slots: int | None) -> NoReturn:
        """Follow a run that this command started or resumed. Without a fleet, be its worker too."""
        settings, server = self.connection.settings, self.connection.server
        if server is None:
            self.watch()
        stop = None
        try:
            self._announce(self.run.summary(), terminal.say)
            with embedded_worker(settings, server, self.run.run_id, slots or DEFAULT_SLOTS) as worker:

                def has_worker() -> bool:
                    worker.check()
                    return True

                try:
                    stop = outlasting_a_full_disk(
                        settings.state_dir, lambda: self._follow(has_worker, outage_seconds=0)
                    )
                except KeyboardInterrupt:
                    self._cancel()  # While the worker is there to stop its calls and record their usage.
        except KeyboardInterrupt:
            self._cancel()
        except OkstraError as error:
            if self.resumable and not isinstance(error, InvalidInput):
                error.add_note(f"Finished calls are kept: {self._command('resume')}")
            raise
        self._close(self.run.receipt(), stop, "resume")

    def watch(self, timeout: float | None = None) -> NoReturn:
        """Follow a run that others serve."""
        run_id, embedded = self.run.run_id, self.connection.server is not None
        try:
            stop = self._follow(lambda: not embedded or is_served(self.connection.settings, run_id), timeout)
            receipt = self._last_receipt()
        except KeyboardInterrupt:
            terminal.say(f"Stopped following. Run {run_id} goes on.\n  To follow it: {self._command('wait')}")
            terminal.say(f"  To stop it:   {self._command('cancel')}")
            raise
        except Unreachable as error:
            error.add_note(f"When it is back: {self._command('wait')}")
            raise
        self._close(receipt, stop, "resume" if embedded and stop is not Stop.TIMED_OUT else "wait")

    def _last_receipt(self) -> Receipt:
        receipt = self.run.receipt()
        is_cut_off = receipt.failure and any(call.status == "cancelled" for call in receipt.attempts)
        if not (is_cut_off and receipt.workspace) or RunView(receipt).is_batch:
            return receipt
        with suppress(InvalidInput):  # The result is still worth showing.
            self.run.diff()  # It waits for the last checkpoints of those calls.
        return self.run.receipt()

    def _follow(
        self,
        is_served: Callable[[], bool],
        timeout: float | None = None,
        outage_seconds: float = OUTAGE_SECONDS,
    ) -> Stop | None:
        while True:
            with _progress_display() as display:
                follower = Follower(
                    self.connection.operations,
                    self.run.run_id,
                    timeout,
                    self._after,
                    outage_seconds=outage_seconds,
                    over_limit_seconds=outage_seconds,
                    is_served=is_served,
                    say=display.say,
                )
                for summary, events in follower.follow(follower.progress, _TICK_SECONDS):
                    self._announce(summary, display.say)
                    display.update(summary, events)
                    self._after = follower.after
            if not (follower.stop is Stop.NEEDS_PERSON and self.asks and has_person()):
                return follower.stop
            self._was_asked = not ask(self.run)
            if self._was_asked:
                return follower.stop

    def _announce(self, summary: Summary, say: Callable[[str], None]) -> None:
        if self.shared and summary.roles:
            say(text.models_text(summary.roles, self.shared))
            self.shared = None

    def _cancel(self) -> None:
        run = SummaryView(self.run.summary())
        if run.needs_person:
            self._was_asked = True
            return
        self._interrupted = True
        terminal.say("Interrupted. Cancelling the run; its work so far is kept.")
        if not run.ended:
            self.run.cancel()

    def _command(self, name: str, *words: str) -> str:
        return self.connection.command_line(name, self.run.run_id, *words)

    def _close(self, receipt: Receipt, stop: Stop | None, continue_with: str) -> NoReturn:
        run = RunView(write_results(receipt, self.connection.settings.state_dir, terminal.say))
        try:
            self._print_result(run)
            for line in self._what_next(run, stop, continue_with):
                terminal.say(line)
        finally:
            self._save(run.record)
        code = 130 if self._interrupted else _exit_code(run)
        if code == 0 and self.result.fail_if is not None:
            from okstra_workers.process.checkers import bounded
            from okstra_workers.rules.fail_if import objection

            if reason := objection(self.result.fail_if, run.record.data, bounded):
                terminal.say(reason)
                code = 1
        raise typer.Exit(code)

    def _print_result(self, run: RunView) -> None:
        if self.result.as_json:
            terminal.show_json(run.record.model_dump(mode="json"))
        elif run.record.output is not None and run.ended:
            terminal.say(run.output_caveat and f"\n{run.output_caveat}:")
            terminal.show(run.record.output.removesuffix("\n"))
        terminal.say(f"\n{terminal.wrapped(ending(run))}")
        if self.reuse and not (run.record.reused or run.taken_over):
            what = "No whole item" if run.is_batch else "Nothing"
            terminal.say(
                f"{what} was taken over from {self.reuse}: none had the same inputs and was accepted."
            )

    def _what_next(self, run: RunView, stop: Stop | None, continue_with: str) -> list[str]:
        if run.needs_person:
            return self._how_to_answer(run.record)
        if run.record.patch and run.succeeded:
            apply = f"Your files are unchanged. To apply the patch: {self._command('apply')}"
            return [apply, *self._how_to_revise("To have something changed")]
        if run.record.revises and run.record.no_change:
            return [f"If you have applied an earlier patch, to take it back: {self._command('apply')}"]
        if not run.ended:
            reason = "No command is serving it." if stop is Stop.UNSERVED else text.waiting_line(run)
            lines = [*filter(None, [reason]), f"To continue: {self._command(continue_with)}"]
            if stop is Stop.PAUSED or run.record.waiting_reason == "account":
                accounts = self.connection.command_line("accounts")
                lines.append(f"To see the pause: {accounts} (--resume NAME lifts it)")
            return lines
        if not run.unfinished:
            return self._how_to_resume(run)
        return [
            f"Your files are unchanged. To see the unfinished patch: {self._command('diff')}",
            *self._how_to_revise("To go on from it with an instruction"),
            *self._how_to_resume(run),
        ]

    def _how_to_revise(self, purpose: str) -> list[str]:
        return [f"{purpose}: {self._command('revise', 'TEXT')}"] if self.resumable else []

    def _how_to_resume(self, run: RunView) -> list[str]:
        if not (self.resumable and run.can_resume):
            return []
        resume, failure = self._command("resume"), run.record.failure
        if not (failure and (failure.code == "budget_exceeded" or failure.budget_limit)):
            return [f"To {'retry the items that did not pass' if run.is_batch else 'continue'}: {resume}"]
        if failure.budget_limit == "maxBudgetUsd":
            return []  # `resume` cannot raise it, and the failure says what can.
        raised = "" if failure.budget_limit in ("default", "dailyUsd") else " --budget-usd N"
        return [f"To continue: {resume}{raised}"]

    def _how_to_answer(self, receipt: Receipt) -> list[str]:
        def answer(*words: str) -> str:
            # Without the flag, a pasted command would pass what this one would have failed.
            check = [] if self.result.fail_if is None else ["--fail-if", self.result.fail_if]
            return self._command("answer", *words, *check)

        asked = list(map(text.question_text, receipt.questions))
        asked += [text.plan_text(receipt.proposed_plan)] if receipt.proposed_plan else []
        about_tests = receipt.waiting_reason == "test_changes"
        asked += ["The changes to tests:\n" + (receipt.test_diff or "").rstrip()] if about_tests else []
        lines = [] if self._was_asked else [f"\n{each}" for each in asked]
        if about_tests:
            return [
                *lines,
                f"\nTo accept them: {answer('--approve')}",
                f"To refuse them, and redo the work: {answer('--refuse')}",
            ]
        if receipt.questions:
            pairs = [f"{each.id}={text.recommended(each) or 'TEXT'}" for each in receipt.questions]
            return [
                *lines,
                f"\nTo answer: {answer(*pairs)}",
                f"To take the recommendations: {answer('--assume')}",
            ]
        return [
            *lines,
            f"\nTo approve it: {answer('--approve')}",
            f"To edit it:    {self._command('receipt', '--plan')} > plan.yaml",
            f"    and then:  {answer('--plan', 'plan.yaml')}",
        ]

    def _save(self, receipt: Receipt) -> None:
        if not (folder := self.result.out):
            return
        try:
            out_folder.save(receipt, folder)
        except OSError as error:
            retry = self._command("wait", "--out", "DIR")
            raise OkstraError(
                f"Could not save to {folder}: {error.strerror}. Nothing is lost: {retry}"
            ) from error
        terminal.say(f"Saved in {folder}")


def _exit_code(run: RunView) -> int:
    if not run.ended or run.succeeded:
        return 0 if run.succeeded else 3
    return 1 if run.record.failure and run.record.failure.code in REJECTIONS else 5
