"""The live view. It draws from the summary and the latest events, so its cost does not grow with the run.

Rich gets `Text` objects only: a plain string would be read as markup.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, cast

from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from okstra_workers.cli import terminal
from okstra_workers.model.receipt import Event, RunningCall, Summary
from okstra_workers.views import format
from okstra_workers.views.cells import as_text, one_line
from okstra_workers.views.parts import Spend
from okstra_workers.views.run import SummaryView
from okstra_workers.views.text import doing, event_line, is_bookkeeping, running_name, waiting_line

LASTING_EVENTS = {"verdict": "bold", "told": "bold", "refused": "yellow", "retry": "yellow"}
"""Their styles. These stay on the screen, up to MAX_LASTING; the others scroll through the view."""
MAX_LASTING = 50
RECENT_EVENTS = 5
MAX_RUNNING_ROWS = 16
FRAME_ROWS = 9
MIN_ACTION_WIDTH = 28


class LiveView:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._summary: Summary | None = None
        self._recent: deque[Event] = deque(maxlen=RECENT_EVENTS)
        self._lasting = 0
        self._unit = "packets"
        self._spinner = Spinner("line" if console.options.ascii_only else "dots", style="cyan")

    def update(self, summary: Summary, events: Sequence[Event]) -> None:
        self._summary = summary
        if summary.is_evaluation:
            self._unit = "graded"
        elif any(event.stage == "item" for event in events):
            self._unit = "items"
        for event in events:
            is_failed_item = (event.stage, event.type) == ("item", "failed")
            style = "red" if is_failed_item else LASTING_EVENTS.get(event.type)
            if style and self._lasting < MAX_LASTING:
                self._lasting += 1
                self._console.print(Text(event_line(event), style=style))
            elif event.type != "attempt_started" and not is_bookkeeping(event):
                self._recent.append(event)

    def say(self, text: str) -> None:
        self._console.print(Text(as_text(text)), soft_wrap=True)

    def __rich__(self) -> RenderableType:
        summary = self._summary
        if summary is None:
            return Text()
        room = min(max(self._console.height - FRAME_ROWS - RECENT_EVENTS, 1), MAX_RUNNING_ROWS)
        run = SummaryView(summary)
        spent = f"tokens {format.tokens_in_and_out(summary.usage)}; cost {run.spend.cost}"
        # What changes height comes last, so that nothing jumps.
        parts: list[RenderableType] = [_line(event_line(event), "dim") for event in list(self._recent)]
        parts += [Text(), self._heading(summary), _line(spent, "dim"), Text()]
        if summary.running:
            parts.append(_running(summary.run_id, summary.running[:room], self._console.width))
        if len(summary.running) > room:
            parts.append(_line(f"and {len(summary.running) - room:,} more running", "dim"))
        if run.waiting:
            parts.append(_line(waiting_line(run), "yellow"))
        return Group(*parts)

    def _heading(self, summary: Summary) -> RenderableType:
        state = f"{summary.status} {SummaryView(summary).took}"
        cells: list[RenderableType] = [self._spinner, _line(state, "bold")]
        if summary.packets_total:
            done = summary.packets_completed + summary.packets_failed
            cells.append(ProgressBar(summary.packets_total, done, width=20, complete_style="cyan"))
            cells.append(_line(f"{summary.packets_completed:,}/{summary.packets_total:,} {self._unit}"))
        if summary.packets_failed:
            cells.append(_line(SummaryView(summary).lost, "red"))
        if summary.round > 1:
            cells.append(_line(f"round {summary.round}", "yellow"))
        heading = Table.grid(padding=(0, 2))
        heading.add_row(*cells)
        return heading


def _running(run_id: str, calls: Sequence[RunningCall], width: int) -> Table:
    """The latest action gets the rest of the line. The figures give way where that would be too little."""
    columns = {
        "Running": [_name(run_id, call, max(width // 3, 12)) for call in calls],
        "Model": [_line(call.model or "-") for call in calls],
        "Time": [_line(format.elapsed(call.started_at)) for call in calls],
        "Tokens": [_line(format.tokens_in_and_out(call.usage), "dim") for call in calls],
        "Cost": [_line(Spend.of([call.usage]).cost if call.model else "-", "dim") for call in calls],
    }
    widths = {name: max(len(name), *(cell.cell_len for cell in cells)) for name, cells in columns.items()}

    def rest() -> int:
        return width - sum(widths[name] + 2 for name in columns)

    has_costs = any(call.usage and call.usage.cost_usd for call in calls)
    for name in ("Tokens", "Model", "Cost") if has_costs else ("Cost", "Tokens", "Model"):
        if rest() < MIN_ACTION_WIDTH:
            del columns[name]
    if rest() < MIN_ACTION_WIDTH // 2:
        del columns["Time"]
    room = max(rest(), 4)
    columns["Latest action"] = [_line(one_line(doing(call), room)) for call in calls]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        justify: JustifyMethod = "right" if name in ("Time", "Cost") else "left"
        table.add_column(name, justify=justify, no_wrap=True, max_width=widths.get(name, room))
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    return table


def _name(run_id: str, call: RunningCall, width: int) -> Text:
    mode = "" if call.mode == "first" else f" {call.mode}"
    name = one_line(running_name(run_id, call), max(width - len(mode), 8))
    return _line(name, "cyan").append(mode, "yellow")


def _line(text: str, style: str = "") -> Text:
    return Text(as_text(text).replace("\n", " "), style=style, no_wrap=True, overflow="crop")


@contextmanager
def live_view() -> Iterator[LiveView]:
    console = Console(file=cast(IO[str], terminal.ForgivingStderr()), highlight=False)
    view = LiveView(console)
    with Live(view, console=console, transient=True, refresh_per_second=6, redirect_stdout=False):
        yield view
