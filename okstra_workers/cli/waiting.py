"""What `run`, `demo`, `wait`, `resume` and `answer` share: stay with a run, then close with its result."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import typer

from okstra_workers.cli import address, result_files, saving, terminal
from okstra_workers.cli.connection import Connection
from okstra_workers.cli.following import Follower, Stop, needs_person
from okstra_workers.cli.views import batch
from okstra_workers.cli.views.ending import ending
from okstra_workers.cli.views.progress import waiting_line
from okstra_workers.cli.views.requests import plan_text, question_text, recommended
from okstra_workers.client import Run
from okstra_workers.config.settings import Settings
from okstra_workers.embedded.worker import embedded_worker, is_served, stand_by
from okstra_workers.model.codes import ENDED_STATUSES, PROGRAM, REJECTIONS
from okstra_workers.model.errors import InvalidInput, OkstraError, Unreachable
from okstra_workers.model.job import Job
from okstra_workers.model.receipt import Receipt

DEFAULT_SLOTS = 4


@dataclass(frozen=True)
class Delivery:
    """How the user asked for the result."""

    config: Path | None
    as_json: bool
    out: Path | None = None
    fail_if: str | None = None
    resumable: bool = True
    reuse: str | None = None

    def check(self, work: Job | Run) -> None:
        if self.out:
            known = work.receipt().packets if isinstance(work, Run) else [] if work.for_each else work.packets
            saving.check_writable(self.out, [packet.packet_id for packet in known])


def command_line(config: Path | None, *words: str) -> str:
    """A command that the user can paste, in any folder."""
    configured = ["--config", str(config.absolute())] if config else []
    return shlex.join([PROGRAM, *words, *configured, *address.flags()])


def ready_to_serve(settings: Settings, slots: int | None) -> Settings:
    """An embedded run needs models of its own. A fleet's workers bring theirs."""
    if not address.of_fleet(settings):
        stand_by()
        from okstra_workers.service.staffing import with_detected_models

        return with_detected_models(settings)
    refuse_slots(slots)
    return settings


def refuse_slots(slots: int | None) -> None:
    if slots is not None:
        raise InvalidInput(
            "--slots is for a run without a fleet, and redis_url or --url is set. "
            "Use `worker --slots N`, or maxParallel in the job."
        )


def serve(connection: Connection, follower: Follower, slots: int | None, delivery: Delivery) -> NoReturn:
    """Follow a run that this command started or resumed. Without a fleet, be its worker too."""
    if connection.server is None:
        watch(connection, follower, None, delivery)
    run = follower.run
    follower.outage_seconds = 0
    try:
        follower.announce(run.summary(), terminal.say)
        with embedded_worker(
            connection.settings, connection.server, run.run_id, slots or DEFAULT_SLOTS
        ) as worker:

            def has_worker() -> bool:
                worker.check()
                return True

            try:
                stop = follower.follow(is_served=has_worker)
            except KeyboardInterrupt:
                stop = _cancel(run)  # While the worker is there to stop its calls and record their usage.
    except KeyboardInterrupt:
        stop = _cancel(run)
    except OkstraError as error:
        if delivery.resumable and not isinstance(error, InvalidInput):
            error.add_note(f"Finished calls are kept: {command_line(delivery.config, 'resume', run.run_id)}")
        raise
    _close(result_files.deliver(run.receipt(), connection.settings.state_dir), stop, delivery, "resume")


def watch(connection: Connection, follower: Follower, timeout: float | None, delivery: Delivery) -> NoReturn:
    """Follow a run that others serve."""
    run, embedded = follower.run, connection.server is not None
    again = command_line(delivery.config, "wait", run.run_id)
    try:
        stop = follower.follow(timeout, lambda: not embedded or is_served(connection.settings, run.run_id))
        receipt = run.receipt()
    except KeyboardInterrupt:
        terminal.say(f"Stopped following. Run {run.run_id} goes on.\n  To follow it: {again}")
        terminal.say(f"  To stop it:   {command_line(delivery.config, 'cancel', run.run_id)}")
        raise
    except Unreachable as error:
        error.add_note(f"When it is back: {again}")
        raise
    receipt = result_files.deliver(receipt, connection.settings.state_dir)
    _close(receipt, stop, delivery, "resume" if embedded and stop is not Stop.TIMED_OUT else "wait")


def exit_code(receipt: Receipt) -> int:
    if receipt.status not in ENDED_STATUSES:
        return 3
    if receipt.status in ("passed", "unverified"):
        return 0
    return 1 if receipt.failure and receipt.failure.code in REJECTIONS else 5


def _cancel(run: Run) -> Stop:
    summary = run.summary()
    if needs_person(summary):
        return Stop.LEFT_WAITING
    terminal.say("Interrupted. Cancelling the run; finished calls are kept.")
    if summary.status not in ENDED_STATUSES:
        run.cancel()
    return Stop.INTERRUPTED


def _close(receipt: Receipt, stop: Stop, delivery: Delivery, continue_with: str) -> NoReturn:
    try:
        _print_result(receipt, delivery)
        terminal.say(f"\n{ending(receipt)}")
        if delivery.reuse and not (receipt.reused or batch.reused_items(receipt)):
            what = "No whole item" if batch.is_batch(receipt) else "Nothing"
            terminal.say(
                f"{what} was taken over from {delivery.reuse}: none had the same inputs and was accepted."
            )
        for line in _what_next(receipt, stop, delivery, continue_with):
            terminal.say(line)
    finally:
        if delivery.out:
            _save(receipt, delivery.out, delivery.config)
    code = 130 if stop is Stop.INTERRUPTED else exit_code(receipt)
    if code == 0 and delivery.fail_if is not None:
        from okstra_workers.cli.fail_if import objection

        if reason := objection(delivery.fail_if, receipt.data):
            terminal.say(reason)
            code = 1
    raise typer.Exit(code)


def _print_result(receipt: Receipt, delivery: Delivery) -> None:
    if delivery.as_json:
        terminal.show_json(receipt.model_dump(mode="json"))
    elif receipt.output is not None and receipt.status in ENDED_STATUSES:
        failed_whole = exit_code(receipt) and not batch.is_batch(receipt)
        terminal.say("\nThe last output, which did not pass:" if failed_whole else "")
        terminal.show(receipt.output.removesuffix("\n"))


def _what_next(receipt: Receipt, stop: Stop, delivery: Delivery, continue_with: str) -> list[str]:
    def command(name: str) -> str:
        return command_line(delivery.config, name, receipt.run_id)

    if needs_person(receipt):
        return [*([] if stop is Stop.LEFT_WAITING else _request(receipt)), *_how_to_answer(receipt, delivery)]
    if receipt.patch and exit_code(receipt) == 0:
        return [f"Your files are unchanged. To apply the patch: {command('apply')}"]
    if receipt.status not in ENDED_STATUSES:
        reason = "No command is serving it." if stop is Stop.UNSERVED else waiting_line(receipt)
        return [*filter(None, [reason]), f"To continue: {command(continue_with)}"]
    failure = receipt.failure
    if delivery.resumable and (failure.resumable if failure else receipt.status == "cancelled"):
        if failure and failure.code == "budget_exceeded":
            return _past_the_budget(failure.budget_limit, command("resume"))
        aim = "retry the items that did not pass" if batch.is_batch(receipt) else "continue"
        return [f"To {aim}: {command('resume')}"]
    return []


def _past_the_budget(limit: str | None, resume: str) -> list[str]:
    if limit in ("maxBudgetUsd", "perItemUsd"):  # `resume` cannot raise these; the failure says what can
        return []
    return [f"To continue: {resume}" + ("" if limit in ("default", "dailyUsd") else " --budget-usd N")]


def _request(receipt: Receipt) -> list[str]:
    texts = [question_text(question) for question in receipt.questions]
    texts += [plan_text(receipt.proposed_plan)] if receipt.proposed_plan else []
    return [f"\n{text}" for text in texts]


def _how_to_answer(receipt: Receipt, delivery: Delivery) -> list[str]:
    def answer(*words: str) -> str:
        # Without the flag, a pasted command would pass what this one would have failed.
        check = [] if delivery.fail_if is None else ["--fail-if", delivery.fail_if]
        return command_line(delivery.config, "answer", receipt.run_id, *words, *check)

    if receipt.questions:
        pairs = [f"{question.id}={recommended(question) or 'TEXT'}" for question in receipt.questions]
        return [f"\nTo answer: {answer(*pairs)}", f"To take the recommendations: {answer('--assume')}"]
    export = command_line(delivery.config, "receipt", receipt.run_id, "--plan")
    return [
        f"\nTo approve it: {answer('--approve')}",
        f"To edit it:    {export} > plan.yaml",
        f"    and then:  {answer('--plan', 'plan.yaml')}",
    ]


def _save(receipt: Receipt, folder: Path, config: Path | None) -> None:
    try:
        saving.save(receipt, folder)
    except OSError as error:
        retry = command_line(config, "wait", receipt.run_id, "--out", "DIR")
        raise OkstraError(
            f"Could not save to {folder}: {error.strerror}. Nothing is lost: {retry}"
        ) from error
    terminal.say(f"Saved in {folder}")
