import sys
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Connection, connect, has_ledger, open_run
from okstra_workers.cli.options import Config, Json, Labels, labels_in
from okstra_workers.cli.views import batch
from okstra_workers.cli.views.calls import calls_table
from okstra_workers.cli.views.history import history
from okstra_workers.cli.views.progress import waiting_line
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.listings import MAX_PAGE, RunStatus
from okstra_workers.model.receipt import PacketRecord, Summary
from okstra_workers.views import format

OptionalRunId = Annotated[str | None, typer.Argument(metavar="[ID]", help="Absent: list the latest runs.")]
Status = Annotated[RunStatus | None, typer.Option("--status", help="List only runs in this status.")]
Limit = Annotated[
    int | None, typer.Option("--limit", metavar="N", min=1, help="List this many. Default: 20.")
]


def status(
    run_id: OptionalRunId = None,
    *,
    wanted: Status = None,
    labels: Labels = None,
    limit: Limit = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    settings = load_settings(config, find_plugins=False)
    if run_id is None:
        _list(settings, wanted, labels_in(labels), limit or 20, as_json)
        return
    if wanted or labels or limit:
        raise InvalidInput("--status, --label and --limit choose among runs. Drop them, or drop the id.")
    with open_run(settings, run_id) as (connection, run):
        summary = run.summary()
        failed = None if as_json else _failed_items(connection, summary)
    if as_json:
        terminal.show_json(summary.model_dump(mode="json"))
    else:
        terminal.show(_details(summary, failed))
    if summary.waiting_reason in ("answers", "approval"):
        from okstra_workers.cli.waiting import command_line

        terminal.say(f"To see what it asks: {command_line(config, 'answer', summary.run_id)}")
    elif connection.server and summary.status not in ENDED_STATUSES:
        from okstra_workers.cli.waiting import command_line
        from okstra_workers.embedded.worker import is_served

        if not is_served(settings, summary.run_id):
            resume = command_line(config, "resume", summary.run_id)
            terminal.say(f"No command is serving this run. To continue: {resume}")


def _list(settings: Settings, wanted: str | None, labels: dict[str, str], limit: int, as_json: bool) -> None:
    summaries, story = [], ""
    if has_ledger(settings):
        with connect(settings) as connection:
            summaries = connection.client.runs(limit, status=wanted, labels=labels)
            if "task" in labels and summaries and not as_json:
                story = history(summaries, connection.operations.overview, cut=len(summaries) == limit)
    if as_json:
        terminal.show_json([summary.model_dump(mode="json") for summary in summaries])
    elif story:
        terminal.show(story)
    elif summaries:
        heading = ("Run", "Status", "Submitted", "Packets", "Cost", "Task")
        table = terminal.columns([heading, *map(_row, summaries)], right=[3, 4])
        width = terminal.width_of(sys.stdout)
        terminal.show("\n".join(line[:width] for line in table.split("\n")))
    else:
        terminal.say("No run matches." if wanted or labels else "There are no runs yet.")


def _row(summary: Summary) -> tuple[str, ...]:
    return (
        summary.run_id,
        summary.status,
        format.local_time(summary.submitted_at),
        f"{summary.packets_completed:,}/{summary.packets_total:,}" if summary.packets_total else "-",
        format.cost(summary.usage.cost_usd, summary.usage.complete),
        terminal.one_line(summary.task, 60),
    )


def _failed_items(connection: Connection, summary: Summary) -> list[PacketRecord] | None:
    """The first few. None for a run that is no batch."""
    if not summary.packets_total:
        return None
    operations = connection.operations
    if not any(packet.item is not None for packet in operations.packets(summary.run_id, limit=1).items):
        return None
    failed: list[PacketRecord] = []
    cursor: str | None = "0"
    while cursor and len(failed) < min(summary.packets_failed, batch.MAX_FAILURES):
        page = operations.packets(summary.run_id, cursor, MAX_PAGE)
        failed += [packet for packet in page.items if packet.status == "failed"]
        cursor = page.next_cursor
    return failed


def _details(summary: Summary, failed_items: list[PacketRecord] | None = None) -> str:
    packets = f"{summary.packets_completed:,} of {summary.packets_total:,} completed"
    packets += f", {summary.packets_failed:,} failed" if summary.packets_failed else ""
    took = format.elapsed(summary.submitted_at, summary.finished_at)
    rows = [
        ("Run", summary.run_id),
        ("Task", summary.task),
        ("Status", f"{summary.status}, round {summary.round}"),
        ("", waiting_line(summary)),
        ("Reason", f"{summary.failure.code}: {summary.failure.message}" if summary.failure else ""),
        ("Submitted", f"{format.local_time(summary.submitted_at)} ({took})"),
        ("Packets" if failed_items is None else "Items", packets if summary.packets_total else ""),
        ("Models", ", ".join(f"{role.model} ({role.role})" for role in summary.roles)),
        ("Tokens", format.tokens_in_and_out(summary.usage)),
        ("List cost", format.cost(summary.usage.cost_usd, summary.usage.complete)),
    ]
    details = terminal.columns(row for row in rows if row[1])
    calls = calls_table(summary.running, with_run=failed_items is not None)
    failures = batch.failures(failed_items or [], summary.packets_failed)
    return "\n\n".join(filter(None, [details, calls, failures]))
