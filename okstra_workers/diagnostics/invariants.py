"""What holds for every run at every instant. Each check is pure, and yields a sentence for each breach."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import isclose

from okstra_workers.diagnostics.audit_records import Records
from okstra_workers.model.calls import total_usage
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.rules.kinds.candidate import Rival
from okstra_workers.rules.kinds.member import Member
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.model_step import ModelStep

MOST_ROUNDS = 3
SUCCESSES = ("passed", "unverified")
_DECIDED = ("accepted", "refused", "failed", "gated", "planned", "deferred")
_OPEN = ("running", "reserved")
_BUSY = {"running", "undecided", "delegated"}
_SUMS = ("input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "cost_usd")
_MARKS = {"accepted": "c", "failed": "f?", "ready": "wr?", "blocked": "w?"}
"""By its step's state, the letters that a packet may have: see steps.lua."""


def _missing_results(records: Records) -> Iterator[str]:
    for step_id, step in records.steps.items():
        outcome, is_call = records.outcomes.get(step_id), records.specs[step_id].calls_a_model
        if step.state in _DECIDED and not (outcome and outcome.status == step.state):
            yield f"Step {step_id} is {step.state}, but no such outcome is stored."
        elif step.state == "undecided" and step_id not in records.results:
            yield f"Step {step_id} has finished, but its result is not stored."
        elif outcome and not outcome.text and step.state == "accepted" and is_call:
            yield f"Step {step_id} is accepted, but has no text."


def _open_attempts(records: Records) -> Iterator[str]:
    if records.run.status not in ENDED_STATUSES:
        return
    for attempt in records.attempts.values():
        if attempt.status in _OPEN:
            yield f"The run has ended, but attempt {attempt.id} is still {attempt.status}."
    for item_id, item in records.items.items():
        if item.status not in ENDED_STATUSES:
            yield f"The batch has ended, but its item's run {item_id} is still {item.status}."


def _second_escalations(records: Records) -> Iterator[str]:
    # A gate's step keeps the mode of the handoff that it checks.
    steps = (
        step
        for step in records.specs.values()
        if step.mode == "escalation"
        and step.calls_a_model
        and not (isinstance(step, ModelStep) and step.started_over)
    )
    for node, count in Counter(step.node for step in steps).items():
        if count > 1:
            yield f"{node} was escalated {count} times."


def _extra_rounds(records: Records) -> Iterator[str]:
    state = records.state
    rounds = max(state.round, len(state.verdicts), *(step.round for step in records.specs.values()))
    packets = (step for step in records.specs.values() if isinstance(step, PacketStep) and step.is_listed)
    tries = {step.node: step.max_tries for step in packets if step.has_tries}  # Each may fail a round.
    if rounds > (most := MOST_ROUNDS + len(records.run.told_to) + sum(tries.values())):
        yield f"The run has {rounds} rounds, and {most} is the most."


def _wrong_totals(records: Records) -> Iterator[str]:
    usages = [attempt.usage for attempt in records.attempts.values()]
    summed = total_usage([*usages, *(item.usage for item in records.items.values())])
    for name in _SUMS:
        stored, real = getattr(records.run.usage, name) or 0, getattr(summed, name) or 0
        if not isclose(stored, real, rel_tol=1e-10, abs_tol=1e-6):
            yield f"Its total of {name} is {stored}, but its attempts sum to {real}."


def _wrong_counters(records: Records) -> Iterator[str]:
    run, lists, items = records.run, records.raw.lists, records.items.values()
    begun = [attempt for attempt in records.attempts.values() if attempt.status != "reserved"]
    calls = sum(attempt.paid for attempt in begun) + sum(item.calls for item in items)
    measured = sum(bool(attempt.usage and attempt.usage.complete) for attempt in begun)
    packets = Counter(node.settled for node in records.nodes.values() if node.packet)
    states = Counter(step.state for step in records.steps.values())
    pairs = {
        "nodes": (run.nodes, len(records.nodes)),
        "attempts": (run.attempts, len(begun)),
        "calls": (run.calls, calls),
        "listed calls": (len(lists["calls"]), calls),
        "measured calls": (run.measured, measured + sum(item.measured for item in items)),
        "packets": (run.packets.get("total"), packets.total()),
        "listed packets": (len(lists["packets"]), packets.total()),
        **{f"{end} packets": (run.packets.get(end), packets[end]) for end in ("accepted", "failed")},
        **{
            f"{state} steps": (run.count.get(state, 0), states[state])
            for state in sorted({*states, *run.count})
        },
    }
    for name, (stored, real) in pairs.items():
        if stored != real:
            yield f"Its count of {name} is {stored}, but its records give {real}."
    if len(records.raw.marks) == len(lists["packets"]):  # Otherwise no reader goes by them.
        for name, mark in zip(lists["packets"], records.raw.marks, strict=True):
            node = records.nodes.get(name)
            if node and mark not in _MARKS.get(state := records.steps[node.step].state, "?"):
                yield f"Step {node.step} is {state}, but is counted under the mark {mark!r}."


def _standing_results(records: Records) -> list[str]:
    """While packets are redone, the last round's synthesis, gates and votes remain, but no longer count."""
    succeeded = records.run.status in SUCCESSES
    return [
        step_id
        for step_id, step, outcome in records.current()
        if outcome and outcome.status == "accepted" and not isinstance(step, Member | Rival)
        if step.is_listed or (succeeded and step.stage != "combine" and step.round == records.state.round)
    ]


def _superseded_inputs(records: Records) -> Iterator[str]:
    queue = _standing_results(records)
    seen = set(queue)
    while queue:
        step_id = queue.pop()
        for used in records.inputs.get(step_id, []):
            node = records.nodes[records.specs[used.step].node]
            if (node.step, node.digest) != (used.step, used.digest):
                yield f"Step {step_id} was built on a result of {used.step} that has been superseded."
            elif node.settled == "accepted" and used.step not in seen:
                seen.add(used.step)
                queue.append(used.step)


def _orphaned_reservations(records: Records) -> Iterator[str]:
    holders = {attempt.id for attempt in records.attempts.values() if attempt.held}
    lists = records.raw.lists
    for attempt_id in sorted(set(lists["held"]) - holders):
        yield f"A slot is reserved for {attempt_id}, but no such attempt holds it."
    of_items = set(lists["calls"]) - records.attempts.keys()
    # An item's reservation is on its batch's list of calls only once it is claimed.
    if all(item.status in ENDED_STATUSES for item in records.items.values()):
        for attempt_id in sorted(set(lists["paying"]) - holders - of_items):
            yield f"Budget is reserved for {attempt_id}, but no such attempt holds it."


def _will_move(records: Records, step_id: str) -> bool:
    step, raw = records.steps[step_id], records.raw
    match step.state:
        case "ready":
            return step_id in raw.due and (records.run.parked or step_id in raw.queued)
        case "delayed" | "undecided":
            return step_id in raw.due
        case "running":
            return step.holder in raw.leased
        case "delegated":
            item = records.items.get(step.child or "")
            return item is not None and item.status not in ENDED_STATUSES
    return True


def _stuck(records: Records) -> Iterator[str]:
    run, raw = records.run, records.raw
    if run.status in ENDED_STATUSES or run.person or run.unchecked:
        return
    for step_id, step in records.steps.items():
        if not _will_move(records, step_id):
            yield f"Step {step_id} is {step.state}, but nothing is due that would move it."
    states = {step.state for step in records.steps.values()}
    if states & _BUSY:
        return
    if run.halt or states.isdisjoint({"ready", "delayed"}):
        if "" not in raw.due:
            yield "No step is at work, and no decision on the run is due."
    elif run.parked and not (run.batch or "" in raw.due or raw.lists["held"] or raw.lists["paying"]):
        yield "The run is held back from admission, and nothing is at work that would release it."


def _stuck_delivery(records: Records) -> Iterator[str]:
    run, delivery = records.run, records.delivery
    if run.unchecked and run.attempts:
        yield "It has made attempts, though the target of its delivery was never checked."
    if records.raw.delivery_due:
        return
    if run.unchecked and run.status not in ENDED_STATUSES:
        yield "It is held for its delivery's check, but no turn of that is due."
    elif delivery and (delivery.due or (delivery.asked > delivery.answered and not delivery.called_off)):
        yield "Its delivery awaits a turn, but is on no queue."


def _wrong_indexes(records: Records) -> Iterator[str]:
    run, raw = records.run, records.raw
    wanted = raw.indexes_for(status=run.status, is_item=bool(run.batch), needs_person=bool(run.person))
    yield from (f"The list `{name}` lacks the run." for name in sorted(wanted - raw.indexes))
    yield from (f"The run is {run.status}, but is in `{name}`." for name in sorted(raw.indexes - wanted))


CHECKS: dict[str, Callable[[Records], Iterator[str]]] = {
    "missing_result": _missing_results,
    "open_attempt": _open_attempts,
    "second_escalation": _second_escalations,
    "extra_round": _extra_rounds,
    "wrong_total": _wrong_totals,
    "wrong_counter": _wrong_counters,
    "superseded_input": _superseded_inputs,
    "orphaned_reservation": _orphaned_reservations,
    "stuck_run": _stuck,
    "stuck_delivery": _stuck_delivery,
    "wrong_index": _wrong_indexes,
}
