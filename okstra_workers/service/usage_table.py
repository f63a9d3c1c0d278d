"""Usage rows grouped and turned into figures. What is unknown is None, never zero."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from okstra_workers.model.base import Document
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.usage_rows import NANO, TOKENS, RunUsage, Tally
from okstra_workers.views.cells import csv_text

_GROUPINGS = ("model", "role", "tenant", "label", "day")
_UNLABELLED = "(none)"


class UsageLine(Document):
    name: str
    runs: int
    passed_runs: int
    calls: int
    unreported_calls: int
    input_tokens: int | None
    cached_input_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    tokens_complete: bool
    cost_usd: float | None
    cost_complete: bool
    work: int
    repaired: int
    repair_rate: float | None
    packets: int
    escalated: int
    escalation_rate: float | None
    escalation_cost_usd: float | None
    escalation_cost_complete: bool
    cost_per_passed_run_usd: float | None
    cost_per_passed_run_complete: bool


def first_day(since: str, today: date) -> date:
    try:
        if days := re.fullmatch(r"([1-9][0-9]*)d", since):
            return today - timedelta(int(days[1]) - 1)
        return date.fromisoformat(since)
    except (ValueError, OverflowError):
        raise InvalidInput(f"--since {since} is not a period. Give days, as in 7d, or YYYY-MM-DD.") from None


def check_grouping(by: str) -> None:
    if by not in _GROUPINGS and not re.fullmatch(r"label:.+", by):
        raise InvalidInput(f"--by {by} is not a grouping. Use {', '.join(_GROUPINGS)} or label:KEY.")


def _shares(run: RunUsage, by: str) -> dict[str, dict[str, int]]:
    if by in ("model", "role"):
        return run.model if by == "model" else run.role
    if by in ("tenant", "day"):
        return {run.tenant if by == "tenant" else run.day.isoformat(): run.total}
    wanted = by.partition(":")[2]
    names = [f"{key}={value}" for key, value in run.labels.items() if wanted in ("", key)]
    return dict.fromkeys(names or [_UNLABELLED], run.total)


def grouped(runs: Iterable[RunUsage], by: str) -> tuple[list[UsageLine], UsageLine]:
    """The lines, costliest first or by day, and the total, in which each run counts once."""
    groups: dict[str, Tally] = defaultdict(Tally)
    total = Tally()
    for run in runs:
        total.update(run.total)
        for name, share in _shares(run, by).items():
            groups[name].update(share)
    names = sorted(groups, key=lambda name: (0 if by == "day" else -groups[name]["own.nano"], name))
    return [_line(name, groups[name]) for name in names], _line("Total", total)


def _money(tally: Tally, kind: str, shared_by: int = 1) -> tuple[float | None, bool]:
    nano, complete = tally[f"{kind}.nano"], tally[f"{kind}.priced"] == tally[f"{kind}.calls"]
    return round(nano / NANO / shared_by, 9) if shared_by and (nano or complete) else None, complete


def _rate(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None


def _line(name: str, tally: Tally) -> UsageLine:
    measured = tally["measured"] == tally["calls"]
    figures: dict[str, object] = {key: tally[key] if tally[key] or measured else None for key in TOKENS}
    figures |= {key: tally[key] for key in ("runs", "calls", "work", "repaired", "packets", "escalated")}
    for key, (usd, complete) in {
        "cost": _money(tally, "own"),
        "escalation_cost": _money(tally, "escalation"),
        "cost_per_passed_run": _money(tally, "charged", tally["passed"]),
    }.items():
        figures |= {f"{key}_usd": usd, f"{key}_complete": complete}
    figures |= {
        "name": name,
        "passed_runs": tally["passed"],
        "unreported_calls": tally["unreported"],
        "tokens_complete": measured,
        "repair_rate": _rate(tally["repaired"], tally["work"]),
        "escalation_rate": _rate(tally["escalated"], tally["packets"]),
    }
    return UsageLine.model_validate(figures)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return csv_text(" ".join(value.split()))
    return str(value).lower() if isinstance(value, bool) else value


def usage_csv(lines: Sequence[UsageLine]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.alias for field in UsageLine.model_fields.values())
    writer.writerows(map(_cell, line.model_dump().values()) for line in lines)
    return text.getvalue()
