"""One run as compact usage rows, which hold no text but names and labels, and can be added together."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from itertools import groupby
from typing import Literal

from okstra_workers.model.base import Document
from okstra_workers.model.codes import ANSWERS
from okstra_workers.model.receipt import AttemptRecord, Receipt

NANO = 10**9
TOKENS = ("inputTokens", "cachedInputTokens", "cacheWriteTokens", "outputTokens")

Tally = Counter[str]
"""Whole numbers only, so that sums do not depend on their order.

runs, passed             a batch counts as its items
calls, unreported        unreported: it ended and gave no figure at all
measured, TOKENS         measured: calls whose tokens are all known
work, repaired           packets, plans, syntheses and votes that it answered; those that needed a repair
packets, escalated       the packets among them; those that were taken from it and given to the lead
K.calls, K.priced, K.nano    a kind of cost: its calls, those whose whole cost is known, and billionths of a
                         dollar. K is `own`, `escalation` (those it caused) or `charged` (both, each once)
"""


class RunUsage(Document):
    format: Literal[1] = 1
    day: date
    tenant: str
    labels: dict[str, str] = {}
    total: dict[str, int]
    model: dict[str, dict[str, int]] = {}
    role: dict[str, dict[str, int]] = {}


def day_of(moment: datetime) -> date:
    return moment.astimezone(UTC).date()


def usage_of(receipt: Receipt) -> RunUsage:
    """A batch's receipt holds its items' calls, so an item's own receipt must not be counted as well."""
    total = Tally()
    by: dict[str, dict[str, Tally]] = {"model": defaultdict(Tally), "role": defaultdict(Tally)}
    for calls, ending in _runs(receipt):
        total.update(ending)
        for field, tallies in by.items():
            for name in {getattr(call, field) for call in calls}:
                tallies[name].update(ending)
        for call, counts in _counts(calls):
            total.update(counts)
            for field, tallies in by.items():
                tallies[getattr(call, field)].update(counts)
        for author, escalation in _escalations(calls):
            for field, tallies in by.items():
                if getattr(author, field) != getattr(escalation, field):
                    tallies[getattr(author, field)].update(_cost("charged", escalation))
    return RunUsage(
        day=day_of(receipt.submitted_at),
        tenant=receipt.tenant,
        labels=receipt.labels,
        total=+total,
        model={name: +tally for name, tally in by["model"].items()},
        role={name: +tally for name, tally in by["role"].items()},
    )


def _runs(receipt: Receipt) -> Iterator[tuple[Sequence[AttemptRecord], dict[str, int]]]:
    items = [packet for packet in receipt.packets if packet.item is not None]
    if not items:
        yield receipt.attempts, {"runs": 1, "passed": int(receipt.status == "passed")}
        return
    calls: dict[str | None, list[AttemptRecord]] = {item.run_id: [] for item in items if item.run_id}
    for call in receipt.attempts:
        calls.setdefault(call.run_id, []).append(call)
    completed = {item.run_id for item in items if item.status == "completed"}
    is_passed = receipt.status == "passed"
    if receipt.is_evaluation:  # It passes whatever its items do.
        completed, is_passed = {item.run_id for item in items if item.data and item.data["claimed"]}, False
    for run_id, own in calls.items():
        verified = is_passed or any(call.stage == "verify" for call in own)
        # The batch's own calls, such as its summary, are no item.
        yield own, {"runs": 1, "passed": int(run_id in completed and verified)} if run_id else {}


def _cost(kind: str, call: AttemptRecord) -> dict[str, int]:
    usage = call.usage
    priced = bool(usage and usage.cost_is_complete)
    nano = round((usage.cost_usd or 0) * NANO) if usage else 0
    return {f"{kind}.calls": 1, f"{kind}.priced": int(priced), f"{kind}.nano": nano}


def _used(call: AttemptRecord) -> dict[str, int]:
    usage = call.usage.model_dump() if call.usage else {}
    tokens = {name: usage.get(name, 0) for name in TOKENS}
    measured = bool(usage.get("complete"))
    silent = not (measured or any(tokens.values()) or usage.get("costUsd") or call.status == "running")
    counts = {"calls": 1, "measured": int(measured), "unreported": int(silent)}
    return counts | tokens | _cost("own", call) | _cost("charged", call)


def _histories(calls: Sequence[AttemptRecord]) -> Iterator[list[list[AttemptRecord]]]:
    """For each piece of work its steps in order, and for each step its tries."""
    pieces: dict[object, list[AttemptRecord]] = defaultdict(list)
    for call in calls:
        voter = (call.model, call.round) if call.stage == "verify" else None
        pieces[call.stage, call.packet_id, voter].append(call)
    for tries in pieces.values():
        yield [list(step) for _, step in groupby(tries, lambda call: (call.mode, call.round))]


def _answer(tries: Sequence[AttemptRecord]) -> AttemptRecord | None:
    """An outage is not the model's answer, and a fallback may have given it."""
    replied = (t for t in reversed(tries) if t.status != "running" and t.error_class in (None, *ANSWERS))
    return next((call for call in replied if call.status != "cancelled"), None)


def _redone(steps: list[list[AttemptRecord]], mode: str) -> Iterator[tuple[AttemptRecord, AttemptRecord]]:
    """Each try in that mode, after the answer that made it necessary."""
    author = None
    for tries in steps:
        if author and tries[0].mode == mode:
            yield from ((author, call) for call in tries)
        author = _answer(tries) or author


def _escalations(calls: Sequence[AttemptRecord]) -> Iterator[tuple[AttemptRecord, AttemptRecord]]:
    for steps in _histories(calls):
        yield from _redone(steps, "escalation")


def _counts(calls: Sequence[AttemptRecord]) -> Iterator[tuple[AttemptRecord, dict[str, int]]]:
    """What to add, each with the call whose model and role it counts against."""
    yield from ((call, _used(call)) for call in calls)
    yield from ((author, _cost("escalation", call)) for author, call in _escalations(calls))
    for steps in _histories(calls):
        # An escalation is the last rung: it can be neither repaired nor escalated, so it would flatter rates.
        answers = [answer for tries in steps if (answer := _answer(tries)) and answer.mode != "escalation"]
        for answer in {answer.model: answer for answer in answers}.values():
            yield answer, {"work": 1, "packets": int(answer.stage == "packet")}
        for mode, name in (("repair", "repaired"), ("escalation", "escalated")):
            for author in {author.model: author for author, _ in _redone(steps, mode)}.values():
                yield author, {name: 1}
