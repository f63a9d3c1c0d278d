"""The calls that are running now."""

from collections.abc import Sequence

from okstra_workers.cli import terminal
from okstra_workers.model.receipt import RunningCall
from okstra_workers.views import format

_HEADING = ("Run", "Attempt", "Stage", "Model", "Worker", "Time", "Last progress", "Tokens so far")


def _row(call: RunningCall) -> tuple[str, ...]:
    progress = f"{format.elapsed(call.last_progress_at)} ago" if call.last_progress_at else "none seen"
    mode = "" if call.mode == "first" else f"({call.mode})"
    return (
        call.run_id,
        call.attempt_id,
        " ".join(filter(None, [call.stage, call.packet_id, mode])),
        call.model or "-",
        call.worker_name,
        format.elapsed(call.started_at),
        f"{progress}: {terminal.one_line(call.activity, 30)}" if call.activity else progress,
        format.tokens_in_and_out(call.usage),
    )


def calls_table(calls: Sequence[RunningCall], *, with_run: bool = False) -> str:
    rows = [_HEADING, *map(_row, calls)]
    return terminal.columns(row if with_run else row[1:] for row in rows) if calls else ""
