"""Figures and names as people read them. What is unknown reads as unknown, never as zero."""

from datetime import UTC, datetime

from okstra_workers.model.calls import Usage
from okstra_workers.model.receipt import AttemptRecord, RunningCall

UNKNOWN = "unknown"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def elapsed(start: datetime, end: datetime | None = None) -> str:
    return duration(((end or datetime.now(UTC)) - start).total_seconds())


def clock(moment: datetime) -> str:
    return f"{moment.astimezone():%H:%M:%S}"


def date_and_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def figure(number: int, complete: bool) -> str:
    """A lower bound ends in a plus."""
    if complete:
        return f"{number:,}"
    return f"{number:,}+" if number else UNKNOWN


def tokens(usage: Usage | None) -> str:
    if usage is None:
        return UNKNOWN
    given = usage.input_tokens + usage.cached_input_tokens + usage.cache_write_tokens
    if not (usage.complete or given or usage.output_tokens):
        return UNKNOWN
    return f"{figure(given, usage.complete)} in, {figure(usage.output_tokens, usage.complete)} out"


def cost(usd: float | None, complete: bool) -> str:
    if usd is None or not (usd or complete):
        return UNKNOWN
    places = 2 if usd == 0 or usd >= 1 else 4 if usd >= 0.0001 else 9
    return f"${usd:,.{places}f}{'' if complete else '+'}"


def spending(usage: Usage) -> str:
    return f"tokens {tokens(usage)}; cost {cost(usage.cost_usd, usage.complete)}"


def call_name(call: AttemptRecord | RunningCall) -> str:
    name = call.packet_id or call.stage
    return name if call.mode == "first" else f"{name} ({call.mode})"
