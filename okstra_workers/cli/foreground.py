"""A run in the foreground of a command such as `run`, `wait` or `revise`: its progress, then its result."""

import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.asking import ask, has_person
from okstra_workers.cli.connection import DEFAULT_SLOTS, Connection, Target
from okstra_workers.cli.delivering import Delivering, exit_code_of
from okstra_workers.cli.full_disk import outlasting_a_full_disk
from okstra_workers.cli.hints import Hints
from okstra_workers.cli.options import ResultOptions
from okstra_workers.cli.progress import progress_display
from okstra_workers.client import Run
from okstra_workers.config.settings import Settings
from okstra_workers.delivery.own_courier import OwnCourier
from okstra_workers.embedded.shared import Server
from okstra_workers.embedded.worker import embedded_worker, is_served, require_same_settings
from okstra_workers.model.codes import REJECTIONS
from okstra_workers.model.errors import Conflict, InvalidInput, OkstraError, Unreachable
from okstra_workers.model.receipt import Receipt, Summary
from okstra_workers.service import out_folder
from okstra_workers.service.importing import write_results
from okstra_workers.service.staffing import with_detected_models
from okstra_workers.views import text
from okstra_workers.views.cells import one_line
from okstra_workers.views.delivery import DeliveryView
from okstra_workers.views.ending import delivery_text, ending
from okstra_workers.views.follower import OUTAGE_SECONDS, Follower, Stop
from okstra_workers.views.run import RunView, SummaryView

if TYPE_CHECKING:
    from okstra_workers.cli.evaluating import Evaluating

_TICK_SECONDS = 0.5


def ready_to_serve(target: Target, slots: int | None, *, needs_models: bool = True) -> Settings:
    """An embedded run needs models of its own. A fleet's workers bring theirs."""
    target.refuse_slots(slots)
    if not target.fleet_url:
        settings = target.settings
        with nullcontext() if needs_models else suppress(InvalidInput):
            target.settings = with_detected_models(settings)
    return target.settings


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
    evaluating: "Evaluating | None" = None
    """As `eval` was asked for it. Any other command that finds an evaluation takes the defaults."""
    _after: str | None = None
    _was_asked: bool = False
    _interrupted: bool = False
    _is_printed: bool = False
    _delivery: DeliveryView | None = None

    def __post_init__(self) -> None:
        self._courier = OwnCourier(self.connection.operations, self.run.run_id)
        self._delivering = Delivering(self.connection, self.run, self._courier, self.asks)

    def check_out_folder(self) -> None:
        if self.result.out:
            out_folder.check_writable(self.result.out, [p.packet_id for p in self.run.receipt().packets])

    def skip_history(self) -> None:
        if events := Follower(self.connection.operations, self.run.run_id).so_far():
            self._after = events[-1].event_id

    def resume(self, budget_usd: float | None, slots: int | None) -> NoReturn:
        if server := self.connection.server:
            if is_served(self.connection.settings, self.run.run_id):
                raise Conflict(f"Another command is serving this run. To follow it: {self._command('wait')}")
            require_same_settings(self.connection.settings, server, self.run.summary())
        self.skip_history()
        if budget_usd is not None or not SummaryView(self.run.summary()).needs_person:
            self.run.resume(budget_usd=budget_usd)
        self.serve(slots)

    def serve(self, slots: int | None) -> NoReturn:
        """Follow a run that this command started or resumed. Without a fleet, be its worker too."""
        if (server := self.connection.server) is None:
            self.watch(follows=True)
        with self._courier:
            stop = self._serve(server, slots)
            if self._interrupted:
                self._courier.close(KeyboardInterrupt())
            self._deliver(stop, None, follows=True, slots=slots)
        self._close(self.run.receipt(), stop, "resume")

    def _serve(self, server: Server, slots: int | None) -> Stop | None:
        settings = self.connection.settings
        try:
            self._announce(self.run.summary(), terminal.say)
            with embedded_worker(settings, server, self.run.run_id, slots or DEFAULT_SLOTS) as worker:

                def has_worker() -> bool:
                    worker.check()
                    return True

                try:
                    return outlasting_a_full_disk(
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
        return None

    def watch(self, timeout: float | None = None, *, follows: bool = False) -> NoReturn:
        """Follow a run that others serve."""
        run_id, embedded = self.run.run_id, self.connection.server is not None
        began = time.monotonic()
        try:
            with self._courier:
                stop = self._follow(self.connection.served(run_id), timeout)
                self._deliver(stop, timeout and max(began + timeout - time.monotonic(), 0), follows=follows)
            receipt = self._last_receipt()
        except KeyboardInterrupt:
            if self.evaluating:
                self.evaluating.say_so_far()
            terminal.say(f"Stopped following. Run {run_id} goes on.\n  To follow it: {self._command('wait')}")
            terminal.say(f"  To stop it:   {self._command('cancel')}")
            if self._delivery and self._delivery.needs_a_command:
                terminal.say("The fleet does not deliver it. `wait` does, while it runs.")
            raise
        except Unreachable as error:
            error.add_note(f"When it is back: {self._command('wait')}")
            raise
        self._close(receipt, stop, "resume" if embedded and stop is not Stop.TIMED_OUT else "wait")

    def _deliver(
        self, stop: Stop | None, timeout: float | None, *, follows: bool, slots: int | None = None
    ) -> None:
        if stop is not Stop.ENDED or self._interrupted or not self._delivery:
            return
        self._delivering.after = self._after
        try:
            self._delivering.settle(timeout)
            if follows and self._delivering.is_to_follow():
                # That may take days, and the result is there now.
                run = RunView(self.run.receipt())
                self._print_result(run)
                self._is_printed = True
                self._save(run.record)
                terminal.say(one_line(run.delivery.url))
                self._delivering.follow(slots)
        except KeyboardInterrupt as interruption:
            self._interrupted = True
            self._courier.close(interruption)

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
            with progress_display() as display:
                follower = Follower(
                    self.connection.operations,
                    self.run.run_id,
                    timeout,
                    self._after,
                    outage_seconds=outage_seconds,
                    over_limit_seconds=outage_seconds,
                    is_served=is_served,
                    carries=self._courier.take_up,
                    say=display.say,
                )
                for summary, events in follower.follow(follower.progress, _TICK_SECONDS):
                    self._announce(summary, display.say)
                    display.update(summary, events)
                    if summary.is_evaluation:
                        self._evaluating().update(summary, display.say)
                    self._after, self._delivery = follower.after, DeliveryView(summary)
            if not (follower.stop is Stop.NEEDS_PERSON and self.asks and has_person()):
                return follower.stop
            self._was_asked = not ask(self.run)
            if self._was_asked:
                return follower.stop

    def _announce(self, summary: Summary, say: Callable[[str], None]) -> None:
        if self.shared and summary.roles:
            say(text.models_text(summary.roles, self.shared, advises=not summary.is_evaluation))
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
        if self.evaluating and (name == "resume" or (name == "wait" and self.evaluating.out)):
            return self.evaluating.command_to_resume(*words)
        return self.connection.command_line(name, self.run.run_id, *words)

    def _evaluating(self) -> "Evaluating":
        from okstra_workers.cli.evaluating import Evaluating

        self.evaluating = self.evaluating or Evaluating(self.connection, self.run.run_id)
        return self.evaluating

    def _close(self, receipt: Receipt, stop: Stop | None, continue_with: str) -> NoReturn:
        run = RunView(write_results(receipt, self.connection.settings.state_dir, terminal.say))
        try:
            if self.result.as_json:
                terminal.show_json(run.record.model_dump(mode="json"))
            code = self._print_end(run, stop, continue_with)
        finally:
            self._save(run.record)
        code = 130 if self._interrupted else code
        if self._delivering.report_left_out(run):
            code = code or 5
        if code == 0 and self.result.fail_if is not None:
            from okstra_workers.process.checkers import bounded
            from okstra_workers.rules.fail_if import objection

            if reason := objection(self.result.fail_if, run.record.data, bounded):
                terminal.say(reason)
                code = 1
        if run.delivery.url:
            terminal.say(one_line(run.delivery.url))
        raise typer.Exit(code)

    def _print_end(self, run: RunView, stop: Stop | None, continue_with: str) -> int:
        """Gives the exit code."""
        hints = Hints(self.connection, self._command, self.resumable, self.result.fail_if, self._was_asked)
        if run.record.is_evaluation:
            evaluating, owns_stdout = self._evaluating(), not self.result.as_json
            return evaluating.close(run, hints.what_next(run, stop, continue_with), owns_stdout=owns_stdout)
        if self._is_printed:
            terminal.say(f"\n{terminal.wrapped(delivery_text(run))}")
        else:
            self._print_result(run)
        for line in [*hints.what_next(run, stop, continue_with), *self._delivering.what_next(run)]:
            terminal.say(line)
        return _exit_code(run)

    def _print_result(self, run: RunView) -> None:
        if run.record.output is not None and run.ended and not self.result.as_json:
            terminal.say(run.output_caveat and f"\n{run.output_caveat}:")
            terminal.show(run.record.output.removesuffix("\n"))
        terminal.say(f"\n{terminal.wrapped(ending(run))}")
        if self.reuse and not (run.record.reused or run.taken_over):
            what = "No whole item" if run.is_batch else "Nothing"
            terminal.say(
                f"{what} was taken over from {self.reuse}: none had the same inputs and was accepted."
            )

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
        return exit_code_of(run) if run.succeeded else 3
    return 1 if run.record.failure and run.record.failure.code in REJECTIONS else 5
