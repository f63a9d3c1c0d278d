from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import open_run
from okstra_workers.cli.options import Config, Json, RunId
from okstra_workers.cli.views.progress import event_line
from okstra_workers.client import Run
from okstra_workers.config.loading import load_settings
from okstra_workers.model.receipt import AttemptLog, AttemptRecord, Event
from okstra_workers.views import format
from okstra_workers.views.parts import call_name

Prompts = Annotated[bool, typer.Option("--prompts", help="Also print each attempt's exact prompt.")]


def logs(run_id: RunId, prompts: Prompts = False, as_json: Json = False, config: Config = None) -> None:
    with open_run(load_settings(config), run_id) as (connection, run):
        events = _all_events(run)
        receipt = run.receipt()
        items = {packet.run_id: packet.packet_id for packet in receipt.packets if packet.run_id}
        attempts = (
            (attempt, connection.operations.attempt_log(attempt.run_id or run_id, attempt.attempt_id))
            for attempt in receipt.attempts
        )
        if as_json:
            hidden = set() if prompts else {"prompt"}
            records = [
                attempt.model_dump(mode="json") | log.model_dump(mode="json", exclude=hidden)
                for attempt, log in attempts
            ]
            terminal.show_json(
                {"events": [each.model_dump(mode="json") for each in events], "attempts": records}
            )
            return
        terminal.show("\n".join(map(event_line, events)))
        for attempt, log in attempts:
            terminal.show(_attempt(attempt, log, prompts, items.get(attempt.run_id or "")))


def _all_events(run: Run) -> list[Event]:
    events: list[Event] = []
    while page := run.read_events(after=events[-1].event_id if events else None):
        events += page
    return events


def _attempt(attempt: AttemptRecord, log: AttemptLog, prompts: bool, item: str | None = None) -> str:
    outcome = ": ".join(filter(None, [attempt.status, attempt.error_class]))
    owner = f"item {item} (run {attempt.run_id}): " if item else ""
    heading = f"=== {owner}{call_name(attempt)}, round {attempt.round}, on {attempt.model}: {outcome}"
    facts = (
        f"attempt {attempt.attempt_id} at {attempt.worker_name}; "
        f"{format.elapsed(attempt.started_at, attempt.finished_at)}; "
        f"tokens {format.tokens_in_and_out(attempt.usage)}"
    )
    sections = {
        "prompt": log.prompt if prompts else None,
        "output": log.output,
        "message": attempt.message,
        # After a success the stream only repeats the output. --json always has it.
        "process log": log.log if attempt.error_class else None,
    }
    texts = [f"--- {name}\n{text.removesuffix(chr(10))}" for name, text in sections.items() if text]
    return "\n".join(["", terminal.one_line(heading), terminal.one_line(facts), *texts])
