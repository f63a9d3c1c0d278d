"""Attempts by worker over time, as safe HTML and SVG. Positions are shares, so it fits any width."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from markupsafe import Markup

from okstra_workers.model.receipt import AttemptRecord
from okstra_workers.views.format import clipped, duration
from okstra_workers.views.parts import Spend, call_result, call_status, subject, taken_up

_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_MOST_TICKS = 6
_ROOMY_LINES = 8
_THINNEST_PERCENT = 0.4
_LETTERS_ACROSS = 190
"""About how many fit across a timeline on a wide screen."""
_KINDS = {
    "packet": "packet",
    "lead": "plan or synthesis",
    "verify": "verifier",
    "redo": "repair or correction",
    "escalation": "escalation",
    "failed": "failed or refused",
    "stopped": "stopped",
}
_BAR = Markup(
    '<svg class="bar {kind}" x="{x:.2f}%" y="{y}" width="{width:.2f}%" height="{height}">'
    '<title>{title}</title><rect width="100%" height="100%" rx="4"/><text x="5" y="15">{label}</text></svg>'
)


@dataclass(frozen=True)
class _Scale:
    start: datetime
    now: datetime
    seconds: float

    def percent(self, moment: datetime | None) -> float:
        return 100 * ((moment or self.now) - self.start).total_seconds() / self.seconds

    def ticks(self) -> list[tuple[float, str]]:
        days = 86400 * (self.seconds // (86400 * _MOST_TICKS) + 1)
        step = next((step for step in _TICK_SECONDS if self.seconds / step <= _MOST_TICKS), days)
        times = [step * number for number in range(_MOST_TICKS + 1)]
        return [(100 * time / self.seconds, duration(time)) for time in times if time < 0.94 * self.seconds]


def timeline_html(
    attempts: Sequence[AttemptRecord], now: datetime, *, link: Callable[[AttemptRecord], str] | None = None
) -> Markup:
    """An attempt that has not finished is drawn up to `now`."""
    if not attempts:
        return Markup()
    start = min(attempt.started_at for attempt in attempts)
    # The reader's clock may be behind the ledger's.
    now = max(now, *(attempt.finished_at or attempt.started_at for attempt in attempts))
    end = max(attempt.finished_at or now for attempt in attempts)
    scale = _Scale(start, now, max((end - start).total_seconds(), 0.1))
    workers: dict[str, list[AttemptRecord]] = {}
    for attempt in sorted(attempts, key=lambda attempt: (attempt.worker_name, attempt.started_at)):
        workers.setdefault(attempt.worker_name, []).append(attempt)
    continued = taken_up(attempts)
    rows = Markup().join(_row(name, own, scale, link, continued) for name, own in workers.items())
    axis = Markup().join(Markup('<text x="{:.2f}%" y="14">{}</text>').format(*t) for t in scale.ticks())
    kinds = {_kind(attempt, continued) for attempt in attempts}
    keys = (Markup('<li class="{}">{}</li>').format(*key) for key in _KINDS.items() if key[0] in kinds)
    return Markup(
        '<div class="timeline">{}<span></span><svg class="axis" height="20" aria-hidden="true">{}</svg></div>'
        '<ul class="legend">{}</ul>'
    ).format(rows, axis, Markup().join(keys))


def _kind(attempt: AttemptRecord, continued: Collection[str]) -> str:
    if (status := call_status(attempt, continued)) == "failed":
        return "failed"
    if status in ("cancelled", "superseded"):
        return "stopped"
    if attempt.mode != "first":
        return "escalation" if attempt.mode == "escalation" else "redo"
    return attempt.stage if attempt.stage in ("packet", "verify") else "lead"


def _lines(attempts: Sequence[AttemptRecord], scale: _Scale) -> list[int]:
    """Each attempt takes the first line that is free when it starts."""
    ends: list[float] = []
    lines = []
    for attempt in attempts:
        start = scale.percent(attempt.started_at)
        line = next((line for line, end in enumerate(ends) if end <= start), len(ends))
        ends[line : line + 1] = [scale.percent(attempt.finished_at) if attempt.finished_at else float("inf")]
        lines.append(line)
    return lines


def _row(
    worker: str,
    attempts: Sequence[AttemptRecord],
    scale: _Scale,
    link: Callable[[AttemptRecord], str] | None,
    continued: Collection[str],
) -> Markup:
    lines = _lines(attempts, scale)
    pitch = 26 if max(lines) < _ROOMY_LINES else 10
    parts = [Markup('<line x1="{0:.2f}%" x2="{0:.2f}%" y2="100%"/>').format(x) for x, _ in scale.ticks()]
    for attempt, line in zip(attempts, lines, strict=True):
        bar = _bar(attempt, scale, 6 + line * pitch, pitch - 4, continued)
        parts.append(Markup('<a href="{}" tabindex="-1">{}</a>').format(link(attempt), bar) if link else bar)
    return Markup(
        '<span class="worker" title="{0}">{0}</span>'
        '<svg class="attempts" height="{1}" role="group" aria-label="Attempts on {0}">{2}</svg>'
    ).format(worker, 8 + (max(lines) + 1) * pitch, Markup().join(parts))


def _bar(attempt: AttemptRecord, scale: _Scale, y: int, height: int, continued: Collection[str]) -> Markup:
    x = min(scale.percent(attempt.started_at), 100 - _THINNEST_PERCENT)
    width = max(scale.percent(attempt.finished_at) - x, _THINNEST_PERCENT)
    took = duration(((attempt.finished_at or scale.now) - attempt.started_at).total_seconds())
    cost = Spend.of([attempt.usage]).cost
    result = f"{call_result(attempt, continued)}, {took}, cost {cost}"
    title = f"{subject(attempt)} ({attempt.mode}) with {attempt.model}: {result}"
    kind = _kind(attempt, continued) + (" open" if attempt.status == "running" else "")
    room = int(width * _LETTERS_ACROSS / 100) - 1
    label = clipped(subject(attempt), room) if height > 16 and room > 3 else ""
    return _BAR.format(kind=kind, x=x, y=y, width=width, height=height, title=title, label=label)
