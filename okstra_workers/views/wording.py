"""Figures as people read them. What is unknown says so, and is never zero."""

from datetime import UTC, datetime

from okstra_workers.model.calls import Usage
from okstra_workers.model.receipt import AttemptRecord, RunningCall

UNKNOWN = "unknown"
_STAGES = {"plan": "Plan", "synthesis": "Synthesis", "verify": "Verifier"}


def dollars(amount: float) -> str:
    if 0 < amount < 0.0001:
        return "< $0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def cost(usage: Usage | None) -> str:
    if usage is None or usage.cost_usd is None or not (usage.complete or usage.cost_usd):
        return UNKNOWN
    return dollars(usage.cost_usd) if usage.complete else f"≥ {dollars(usage.cost_usd)}"


def count(number: int) -> str:
    if number >= 999_950:
        return f"{number / 1e6:,.1f}M"
    return f"{number / 1e3:.1f}k" if number >= 10_000 else f"{number:,}"


def tokens(usage: Usage | None) -> str:
    if usage is None:
        return UNKNOWN
    total = usage.input_tokens + usage.cached_input_tokens + usage.cache_write_tokens + usage.output_tokens
    if usage.complete:
        return count(total)
    return f"≥ {count(total)}" if total else UNKNOWN


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (rest, "s")]
    first = next(place for place, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount}{unit}" for amount, unit in parts[first : first + 2] if amount)


def instant(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1].rstrip() + "…"


def subject(call: AttemptRecord | RunningCall) -> str:
    """What a call works on."""
    return call.packet_id or _STAGES.get(call.stage, call.stage.capitalize())
