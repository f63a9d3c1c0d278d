"""Holding the scripted model's own log of calls against the receipts.

A step may be called once, and once more for each of its calls that a fault cut off. A call is cut off when
  - its own process was killed, or
  - it could not write its file, and so never ended, while a disk of its worker was full, or
  - its worker was killed, or stopped for longer than the lease, after it claimed the call, before the ledger
    had the call's result, and at most a second after the model had logged the call's end. That second does
    not run while Redis or the store is down, or a worker is paused.
Nothing else excuses a repeat: no fault of Redis, of the store, of a message or of a reply, no short stop, and
no full disk under a call that ended.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import psutil

from okstra_workers.ledger.database import PREFIX
from tests.chaos import contents
from tests.chaos.jobs import Step
from tests.support.fleet import is_running

_HELD = ("leases", "held", "*:held", "*:paying", "*:undecided", "*:delayed", "*:lane:*")


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)


def calls_by_run(model):
    """Each call's start line, with the time at which it `ended`, if it did."""
    ends = {(call["pid"], call["run"], call["nth"]): call["at"] for call in model.calls("end")}
    runs = defaultdict(list)
    for call in model.calls():
        runs[call["run"]].append(call | {"ended": ends.get((call["pid"], call["run"], call["nth"]), inf)})
    return runs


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
    for step, made in by_step.items():
        for problem in _judge_step(made, attempts[step], faults, findings.counts, run if bulky else None):
            report(f"{step} {problem}")
    for problem in contents.losses_of_run(receipt, calls):
        report(problem)
    billed = sum(attempt.usage.cost_usd or 0 for attempt in receipt.attempts if attempt.usage)
    if abs(billed - (receipt.usage.cost_usd or 0)) > 1e-6:
        report(f"its attempts cost {billed}, and its total is {receipt.usage.cost_usd}")
    findings.counts.update(runs=1, steps=len(by_step), calls=len(calls), attempts=len(receipt.attempts))


def _judge_step(calls, attempts, faults, counts, run):
    """With `run`, what each call printed is read back."""
    unmatched, cut_off = list(attempts), 0
    for call in reversed(calls):
        attempt = _take_attempt(call, unmatched)
        if run and attempt and attempt.output_digest and call["ended"] < inf and not attempt.error_class:
            counts["replies and streams read back"] += 1
            yield from contents.losses_of_call(run, call, attempt)
        if attempt is None:
            yield f"has a call on {call['worker']} that is not on the receipt"
        elif any(_cuts_off(cut, call, attempt) for cut in faults.cuts) or _had_no_room(call, faults):
            cut_off += 1
        elif call["ended"] < inf and not attempt.usage and len(calls) == 1:
            yield "has a finished call whose usage is not on the receipt"
    if any(attempt.output_digest for attempt in unmatched):
        yield "has a result that no call gave"
    if sum(attempt.status == "completed" for attempt in attempts) > 1:
        yield "has two results that count"
    if len(calls) > 1 + cut_off:
        history = [(attempt.worker_name, attempt.status, attempt.error_class) for attempt in attempts]
        yield f"was called {len(calls)} times, with {cut_off} cut off: {history}"
    counts.update({"calls cut off": cut_off, "calls repeated": len(calls) - 1})


def _take_attempt(call, attempts):
    """The last attempt that the call's worker claimed before the call began."""
    for attempt in reversed(attempts):
        if attempt.worker_name == call["worker"] and attempt.started_at.timestamp() <= call["at"]:
            attempts.remove(attempt)
            return attempt
    return None


def _cuts_off(cut, call, attempt):
    if cut.pid:
        return cut.pid == call["pid"] and call["at"] <= cut.at
    stored = attempt.finished_at.timestamp() if attempt.finished_at else inf
    in_flight = attempt.started_at.timestamp() <= cut.at <= stored
    return cut.worker == call["worker"] and in_flight and call["ended"] >= cut.ended_after


def _had_no_room(call, faults):
    if call["ended"] < inf or not call["packet"].startswith("writer"):
        return False
    place = call["worker"].partition(".")[0]
    # It writes as soon as it has started.
    return any(full.place == place and full.began - 1 <= call["at"] <= full.ends for full in faults.fillings)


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
    unended = [call for calls in calls_by_run(fleet.model).values() for call in calls if call["ended"] == inf]
    spooled = [
        path for part in ("pending", "drafts") for path in fleet.folder.glob(f"state-*/spool/*/{part}/*")
    ]
    return [
        *(f"{key.decode()} is not empty" for key in keys),
        *(f"{path} was never delivered" for path in spooled),
        *(f"the CLI with pid {call['pid']} still runs" for call in unended if _still_runs(call)),
    ]
