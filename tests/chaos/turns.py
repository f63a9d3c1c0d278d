"""Judging a packet of many turns: what was paid for twice, and whether any of that should have been.

The next call must be given every turn that the one before it had recorded. That holds after a limit, a drain,
a killed CLI and a refused reply. Only the turn in flight may be lost.

A lost worker, or one whose disk is full, may also lose the turns that were not due to be stored yet. A turn
is due once its worker has had the interval and SLACK_SECONDS in one piece: with Redis and the store up, with
room on its disks, and not paused.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from tests.chaos.twins import CHECKPOINT_SECONDS, TURNS
from tests.support.scripted_model import USAGE

SLACK_SECONDS = 1.5
"""To make a checkpoint and store it, on a busy machine."""
LOST, FULL, KILLED, DRAIN, LIMIT, REPAIR = CAUSES = (
    "a lost worker",
    "a full disk",
    "a killed CLI",
    "a drain",
    "a limit",
    "a repair",
)


class Break(NamedTuple):
    """What ended a call early."""

    cause: str
    at: float = inf
    """When its worker became unable to store checkpoints, if it did."""
    outages: tuple = ()
    """The earlier times, each from and to, in which it could store none."""

    @property
    def stored_until(self):
        """What was recorded before this must be in a checkpoint."""
        needed, end = CHECKPOINT_SECONDS + SLACK_SECONDS, self.at
        for began, ended in sorted(self.outages, key=lambda outage: -outage[1]):
            if ended > end - needed:
                end = min(end, began)
        return end - needed


@dataclass
class Tally:
    """Of the calls that keep their conversation, or of their twins."""

    paid: int = 0
    breaks: Counter = field(default_factory=Counter)
    repeated: Counter = field(default_factory=Counter)
    most_seconds_lost: float = 0
    """With a worker that was lost after no outage."""


def judge_turns(twin, history, receipt, tally):
    """`history` has each call in order, with its attempt and its `Break`, either of which may be None."""
    seen, before = set(), None
    for call, attempt, broken in history:
        if before:
            yield from _judge_going_on(twin, *before, call, tally, seen)
        if attempt:
            yield from _judge_usage(call, attempt, broken, twin)
        tally.paid += len(call["paid"])
        seen |= set(call["paid"])
        before = call, broken
    if receipt.usage.input_tokens != sum(_tokens(attempt) for _, attempt, _ in history if attempt):
        yield f"its total of {receipt.usage.input_tokens} tokens is not that of its calls"
    if receipt.finished_at:
        yield from _judge_work(twin, seen, receipt.patch or "")


def _judge_going_on(twin, earlier, broken, call, tally, seen):
    if call["mode"] != earlier["mode"]:
        cause, due = REPAIR, TURNS
    else:
        cause, due = broken.cause if broken else "no fault", _due(earlier, broken)
    tally.breaks[cause] += 1
    tally.repeated[cause] += len(seen & set(call["paid"]))
    if twin.forgets:
        return
    if call["recorded"] < due:
        yield f"call {call['nth']} was given {call['recorded']} turns after {cause}, and {due} were due"
    if cause == LOST:
        tally.most_seconds_lost = max(tally.most_seconds_lost, _seconds_lost(earlier, broken, call))


def _due(call, broken):
    """How many turns the call must leave in its checkpoint."""
    until = broken.stored_until if broken else inf
    return max((turn for turn, at in call["kept"].items() if at <= until), default=call["recorded"])


def _seconds_lost(call, broken, following):
    """How long the oldest turn that was lost had waited to be stored."""
    since = call["kept"].get(following["recorded"] + 1, inf)
    is_disturbed = any(began < broken.at and ended > since - SLACK_SECONDS for began, ended in broken.outages)
    return 0 if is_disturbed else max(0, broken.at - since)


def _tokens(attempt):
    return attempt.usage.input_tokens if attempt.usage else 0


def _judge_usage(call, attempt, broken, twin):
    counted = _tokens(attempt) / USAGE["inputTokens"]
    # Usage travels with a checkpoint too. A twin may have none, and then only heartbeats carry it.
    least = 0 if twin.forgets and broken and broken.at < inf else _due(call, broken) - call["recorded"]
    if not least <= counted <= len(call["paid"]):
        yield f"call {call['nth']} paid for {len(call['paid'])} turns, and the receipt counts {counted:g}"


def _judge_work(twin, taken, patch):
    added = defaultdict(str)
    for part in patch.split("\n+++ b/")[1:]:
        path, *lines = part.splitlines(keepends=True)
        added[path.strip()] = "".join(line[1:] for line in lines if line.startswith("+"))
    for turn in range(1, twin.turns + 1):
        if turn not in taken:
            yield f"turn {turn} was never taken"
        if any(added[path] != text for path, text in twin.edit_of(turn).items()):
            yield f"the patch lacks the edit of turn {turn}"


def rows(kept, forgotten):
    """For a table: a name, and a figure for each of the two tallies."""

    def row(name, figure):
        return name, figure(kept), figure(forgotten)

    yield row("paid turns", lambda tally: tally.paid)
    for cause in CAUSES:
        yield row(
            f"repeated after {cause} (times it came)",
            lambda tally, cause=cause: f"{tally.repeated[cause]} ({tally.breaks[cause]})",
        )
    yield row("share of paid turns that were repeated", lambda t: f"{t.repeated.total() / (t.paid or 1):.1%}")
    yield "most seconds of turns lost with a worker", f"{kept.most_seconds_lost:.1f}", ""
