"""The page of spend: its totals, and the geometry of its chart."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from starlette.responses import Response

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.listings import SpendRow
from okstra_workers.views.format import cost
from okstra_workers.views.parts import Spend
from okstra_workers.web.pages import PageRequest

COLOURS = 6
_SPANS = (7, 30, 90)
_GRID_LINES = 4


@dataclass(frozen=True)
class Total:
    name: str
    calls: int
    spend: Spend


@dataclass(frozen=True)
class Piece:
    """One model's part of a day. Lengths are percent of the chart's height."""

    total: Total
    colour: int
    top: float
    height: float


@dataclass(frozen=True)
class Column:
    day: date
    pieces: list[Piece]
    unknown: bool
    """Whether some of the day's cost is missing from its pieces."""


@dataclass(frozen=True)
class Chart:
    columns: list[Column]
    grid: list[tuple[float, str]]
    colours: dict[str, int]


def spend(request: PageRequest) -> Response:
    days = request.number("days") or 30
    if days not in _SPANS:
        raise InvalidInput("'days' in the address must be 7, 30 or 90.")
    rows = request.operations.spend(days)
    # The ledger's clock decides on which day a call counts, and this server's may differ.
    today = request.operations.ledger.totals.today()
    rows = [row for row in rows if (today - row.day).days < days]  # Midnight may have come between the two.
    return request.show(
        "spend.html",
        days=days,
        spans=_SPANS,
        cost=cost,
        total=total_of("", rows),
        today=total_of(str(today), [row for row in rows if row.day == today]),
        chart=chart_of(rows, today, days),
        models=totals_by(rows, lambda row: row.model),
        tenants=totals_by(rows, lambda row: row.tenant),
        daily=sorted(totals_by(rows, lambda row: str(row.day)), key=lambda total: total.name, reverse=True),
    )


def total_of(name: str, rows: Sequence[SpendRow]) -> Total:
    return Total(name, sum(row.calls for row in rows), Spend.of(row.usage for row in rows))


def totals_by(rows: Sequence[SpendRow], key: Callable[[SpendRow], str]) -> list[Total]:
    """The dearest first."""
    groups: dict[str, list[SpendRow]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    totals = [total_of(name, group) for name, group in groups.items()]
    return sorted(totals, key=lambda total: (-(total.spend.usage.cost_usd or 0), total.name))


def chart_of(rows: Sequence[SpendRow], today: date, days: int) -> Chart:
    models = totals_by(rows, lambda row: row.model)
    colours = {total.name: min(rank, COLOURS - 1) for rank, total in enumerate(models)}
    daily = totals_by(rows, lambda row: str(row.day))
    dearest = max((day.spend.usage.cost_usd or 0 for day in daily), default=0)
    step = _round_step(max(dearest, 0.04) / _GRID_LINES)
    span = [today - timedelta(days=back) for back in reversed(range(days))]
    columns = [_column(day, [r for r in rows if r.day == day], colours, step * _GRID_LINES) for day in span]
    grid = [
        (100 - 100 * line / _GRID_LINES, cost(step * line, column=[step])) for line in range(_GRID_LINES + 1)
    ]
    return Chart(columns, grid, colours)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 1.5, 2, 3, 5, 10) if power * factor >= least)


def _column(day: date, rows: Sequence[SpendRow], colours: dict[str, int], ceiling: float) -> Column:
    pieces, top = [], 100.0
    for total in sorted(totals_by(rows, lambda row: row.model), key=lambda total: colours[total.name]):
        if height := 100 * (total.spend.usage.cost_usd or 0) / ceiling:
            top -= height
            pieces.append(Piece(total, colours[total.name], round(top, 2), round(height, 2)))
    return Column(day, pieces, not total_of("", rows).spend.priced)
