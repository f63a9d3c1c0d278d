"""Figures as people read them. An unknown says so and is never zero, and a lower bound ends in a plus."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from okstra_workers.model.calls import Usage

UNKNOWN = "unknown"


def count(number: int, complete: bool = True) -> str:
    if complete:
        return f"{number:,}"
    return f"{number:,}+" if number else UNKNOWN


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def size(number_of_bytes: int) -> str:
    kb = number_of_bytes / 1024
    return f"{kb / 1024:.1f} MB" if kb >= 102.4 else f"{kb:.1f} KB"


def cost(usd: float | None, complete: bool = True, column: Iterable[float | None] = ()) -> str:
    """It has as many places as any in its `column`, so that their digits line up."""
    if usd is None or not (usd or complete):
        return UNKNOWN
    places = max([_places(usd), *(min(_places(other), 4) for other in column if other)])
    return f"${usd:,.{places}f}{'' if complete else '+'}"


def _places(usd: float) -> int:
    """Parts of a cent are shown under a dollar, where one call's cost lies."""
    return 9 if 0 < usd < 0.0001 else 2 if usd >= 1 or round(usd, 2) == round(usd, 4) else 4


def budget(usd: float) -> str:
    """As a person would have set it, such as $50."""
    return f"${usd:,.4f}".rstrip("0").removesuffix(".")


def tokens(usage: Usage | None) -> str:
    return UNKNOWN if usage is None else count(_input(usage) + usage.output_tokens, usage.complete)


def tokens_in_and_out(usage: Usage | None) -> str:
    if usage is None or tokens(usage) == UNKNOWN:
        return UNKNOWN
    return f"{count(_input(usage), usage.complete)} in, {count(usage.output_tokens, usage.complete)} out"


def _input(usage: Usage) -> int:
    return usage.input_tokens + usage.cached_input_tokens + usage.cache_write_tokens


def duration(seconds: float) -> str:
    """In its two largest units."""
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    first = next(place for place, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount}{unit}" for amount, unit in parts[first : first + 2] if amount)


def elapsed(start: datetime, end: datetime | None = None) -> str:
    """With no end, up to now and in whole seconds, so that a clock on show does not flicker."""
    seconds = ((end or datetime.now(UTC)) - start).total_seconds()
    return duration(seconds if end else round(seconds))


def utc_time(moment: datetime) -> str:
    """For a page or a stored message, whose reader may be in any zone."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def local_clock(moment: datetime) -> str:
    return f"{moment.astimezone():%H:%M:%S}"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"
