"""Holding the scripted model's own log of calls against the receipts.

A step may be called once, and once more for each of its calls that a fault cut off. A call is cut off when
  - its own process was killed, or
  - it met the limit that its script names, or its worker was drained and handed it back, or
  - a disk of its worker was full, and it could not write and so never ended, or wrote and was refused, or
  - its worker was killed, or stopped for longer than the lease, after it claimed the call, before the ledger
    had the call's result, and at most a second after the model had logged the call's end. That second does
    not run while Redis or the store is down, or a worker is paused.
Nothing else excuses a repeat: no fault of Redis, of the store, of a message or of a reply, no short stop, and
no full disk under a call whose reply was accepted. turns.py says how much of a call may be repeated.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import psutil

from okstra_workers.ledger.database import PREFIX
from tests.chaos import contents, turns
from tests.chaos.calls import CallLog
from tests.chaos.jobs import Step
from tests.chaos.turns import Break, Tally
from tests.chaos.twins import TWINS
from tests.support.fleet import is_running

_HELD = ("leases", "held", "*:held", "*:paying", "*:undecided", "*:delayed", "*:lane:*")


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    kept: Tally = field(default_factory=Tally)
    forgotten: Tally = field(default_factory=Tally)


def judge_run(script, run, calls, faults, findings, *, bulky):
    receipt = run.receipt()

    def report(problem):
        findings.problems.append(f"run {receipt.run_id}: {problem}")

    ending = receipt.failure.code if receipt.failure else receipt.status
    if ending != script.ending:
        report(f"it is {ending}, and should have ended {script.ending}")
    by_step = defaultdict(list)
    for call in calls:
        by_step[Step(*(call[name] for name in Step._fields))].append(call)
    attempts = defaultdict(list)
    for attempt in receipt.attempts:
        step = Step(attempt.stage, attempt.packet_id or "", attempt.mode, attempt.round, attempt.model)
        attempts[step].append(attempt)
        if attempt.status == "running":
            report(f"{step} is still running on {attempt.worker_name}")
    if receipt.finished_at and set(by_step) != set(script.steps):
        report(f"these steps were not called as scripted: {set(by_step) ^ set(script.steps)}")
    histories = {step: _history(made, attempts[step], faults) for step, made in by_step.items()}
    for step, history in histories.items():
        times = script.steps.count(step) or 1
        # Of calls that began together on one worker, it is not known which attempt is whose.
        read_back = run if bulky and times == 1 else None
        for problem in _judge_step(history, attempts[step], findings.counts, read_back, times):
            report(f"{step} {problem}")
    for problem in (*contents.losses_of_run(receipt, calls), *_judge_turns(histories, receipt, findings)):
        report(problem)
    billed = sum(attempt.usage.cost_usd or 0 for attempt in receipt.attempts if attempt.usage)
    if abs(billed - (receipt.usage.cost_usd or 0)) > 1e-6:
        report(f"its attempts cost {billed}, and its total is {receipt.usage.cost_usd}")
    findings.counts.update(runs=1, steps=len(by_step), calls=len(calls), attempts=len(receipt.attempts))
    findings.counts["tries"] += sum(len(packet.candidates) for packet in receipt.packets)


def _history(calls, attempts, faults):
    """Each call of a step, with its attempt and what cut it off."""
    unmatched = list(attempts)
    pairs = [(call, _take_attempt(call, unmatched)) for call in reversed(calls)]
    pairs = [(call, _with_result(call, attempt, unmatched)) for call, attempt in pairs]
    return [(call, attempt, attempt and _break_of(call, attempt, faults)) for call, attempt in pairs[::-1]]


def _judge_step(history, attempts, counts, run, times):
    """With `run`, what each call printed is read back."""
    calls, matched, breaks = zip(*history, strict=True)
    cut_off = sum(map(bool, breaks))
    for call, attempt, broken in history:
        if run and attempt and attempt.output_digest and call["ended"] < inf and not attempt.error_class:
            counts["replies and streams read back"] += 1
            yield from contents.losses_of_call(run, call, attempt)
        if attempt is None:
            yield f"has a call on {call['worker']} that is not on the receipt"
        elif not broken and call["ended"] < inf and not attempt.usage and len(calls) == 1:
            yield "has a finished call whose usage is not on the receipt"
    if any(attempt.output_digest for attempt in attempts if attempt not in matched):
        yield "has a result that no call gave"
    # A refused reply is "completed" too, and one that a full disk may have spoilt is asked for once more.
    most = 2 if cut_off and _has_refused_edits(calls[0]) else times
    if sum(attempt.status == "completed" for attempt in attempts) > most:
        yield "has two results that count"
    if len(calls) > times + cut_off:
        ends = [(attempt.worker_name, attempt.status, attempt.error_class) for attempt in attempts]
        yield f"was called {len(calls)} times, with {cut_off} cut off: {ends}"
    counts.update({"calls cut off": cut_off, "calls repeated": len(calls) - times})


def _judge_turns(histories, receipt, findings):
    whole = [entry for history in histories.values() for entry in history]
    if twin := whole and TWINS.get(whole[0][0]["packet"]):
        # By claim: a worker that was frozen may start its program after its successor did.
        whole.sort(key=lambda entry: entry[1].started_at.timestamp() if entry[1] else entry[0]["at"])
        tally = findings.forgotten if twin.forgets else findings.kept
        yield from (f"{twin.packet}: {text}" for text in turns.judge_turns(twin, whole, receipt, tally))


def _take_attempt(call, attempts):
    """The last attempt that the call's worker claimed before the call began."""
    for attempt in reversed(attempts):
        if attempt.worker_name == call["worker"] and attempt.started_at.timestamp() <= call["at"]:
            attempts.remove(attempt)
            return attempt
    return None


def _with_result(call, taken, unmatched):
    """Tries run together on one worker, so the call may be an earlier one's, while the last made none."""
    if not taken or taken.output_digest:
        return taken
    for other in unmatched:
        if (
            other.output_digest
            and other.worker_name == call["worker"]
            and other.candidate != taken.candidate
            and other.started_at.timestamp() <= call["at"]
        ):
            unmatched.remove(other)
            return other
    return taken


def _break_of(call, attempt, faults):
    """Of several, the one that excuses most."""
    cuts = [cut for cut in faults.cuts if _cuts_off(cut, call, attempt)]
    place = call["worker"].partition(".")[0]
    fillings = [full for full in faults.fillings if full.place == place]
    outages = (*faults.standstills, *((full.began, full.ends) for full in fillings))
    if lost := [cut.at for cut in cuts if cut.worker]:
        return Break(turns.LOST, min(lost), outages)
    if call["worker"] in faults.drained and attempt.error_class == "handed_back":
        return Break(turns.DRAIN)
    if call["model"] == "rationed" and call["nth"] == 1 and attempt.error_class == "rate_limit":
        return Break(turns.LIMIT)
    if full := [full.began for full in fillings if _had_no_room(call, attempt, full)]:
        return Break(turns.FULL, max(full), outages)
    return Break(turns.KILLED) if cuts else None


def _cuts_off(cut, call, attempt):
    if cut.pid:
        return cut.pid == call["pid"] and call["at"] <= cut.at
    stored = attempt.finished_at.timestamp() if attempt.finished_at else inf
    in_flight = attempt.started_at.timestamp() <= cut.at <= stored
    return cut.worker == call["worker"] and in_flight and call["ended"] >= cut.ended_after


def _has_refused_edits(call):
    twin = TWINS.get(call["packet"])
    return bool(twin) and (twin.access, twin.course, call["mode"]) == ("write", "refused", "first")


def _had_no_room(call, attempt, full):
    if call["packet"] in TWINS:
        stored = attempt.finished_at.timestamp() if attempt.finished_at else inf
        is_spoilt = call["ended"] == inf or _has_refused_edits(call)
        return is_spoilt and full.began <= stored and call["at"] <= full.ends
    if call["ended"] < inf or not call["packet"].startswith("writer"):
        return False
    return full.began - 1 <= call["at"] <= full.ends  # It writes as soon as it has started.


def _still_runs(call):
    """A long storm uses each process id several times."""
    with suppress(psutil.NoSuchProcess):
        return is_running(call["pid"]) and psutil.Process(call["pid"]).create_time() < call["at"] + 1
    return False


def leftovers(fleet):
    """What is still held, queued, spooled or running, when nothing should be."""
    server = fleet.server.redis
    keys = [key for pattern in _HELD for key in server.keys(PREFIX + pattern)]
    keys += server.keys("okstra.worker.*")
    unended = CallLog(fleet.model).unended()
    spooled = [
        path for part in ("pending", "drafts") for path in fleet.folder.glob(f"state-*/spool/*/{part}/*")
    ]
    return [
        *(f"{key.decode()} is not empty" for key in keys),
        *(f"{path} was never delivered" for path in spooled),
        *(f"the CLI with pid {call['pid']} still runs" for call in unended if _still_runs(call)),
    ]
