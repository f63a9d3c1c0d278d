"""The few facts by which a person decides whether to take a run's work."""

from collections.abc import Iterator
from dataclasses import dataclass

from okstra_workers.views import format
from okstra_workers.views.patch_marks import mark_of
from okstra_workers.views.proof import count_of
from okstra_workers.views.run import RunView


@dataclass(frozen=True)
class Point:
    text: str
    tone: str
    """The status whose colour it takes: `waiting` wants a look, and `pending` is only a fact."""
    topic: str
    """The part of the page that has more."""


def points_of(run: RunView) -> list[Point]:
    return [*_gates(run), *_tests(run), *_verdict(run), *_work(run), *_loose_ends(run)]


def _gates(run: RunView) -> Iterator[Point]:
    gates = run.latest_gates
    if failed := list(dict.fromkeys(gate.record.name for gate in gates if gate.record.status != "passed")):
        yield Point(f"Failed: gate {format.clipped(format.listed(failed, 3), 100)}", "failed", "proof")
    elif gates:
        passed = format.counted(len({gate.record.name for gate in gates}), "gate")
        is_final = run.succeeded or run.record.waiting_reason == "test_changes"
        yield Point(f"{passed} passed{'' if is_final else ' so far'}", "passed", "proof")
    elif run.has_patch and run.ended:
        yield Point("No gate has run on the patch", "waiting", "asked")


def _tests(run: RunView) -> Iterator[Point]:
    proofs = run.record.proof.values() if run.record.patch else ()
    for field, what, tone in (
        ("broken", "broken", "failed"),
        ("vanished", "gone or skipped", "failed"),
        ("still_failing", "failing as before", "waiting"),
        ("flaky", "flaky", "waiting"),
        ("fixed", "fixed", "passed"),
        ("added", "added", "passed"),
    ):
        if count := count_of(proofs, field):
            yield Point(f"{format.counted(count, 'test')} {what}", tone, "proof")
    if any(proof.needs_test_changes for proof in proofs):
        yield Point("It passes only with its own changes to tests", "waiting", "proof")


def _verdict(run: RunView) -> Iterator[Point]:
    if not (checks := run.asked.checks):
        return
    met = sum(check.status == "passed" for check in checks)
    last, when = run.verdicts[-1], "" if run.succeeded else f" in round {run.asked.round}"
    words = f"The verifier passed {met:,} of {format.counted(len(checks), 'check')}{when}"
    yield Point(words, last.record.status, "verdicts")
    if last.dissent:
        yield Point(f"{format.counted(len(last.dissent), 'verifier')} dissented", "waiting", "verdicts")


def _work(run: RunView) -> Iterator[Point]:
    record = run.record
    if run.has_patch and not run.succeeded:
        mark = mark_of(record)
        yield Point(mark.title, mark.tone, "patch")
    elif record.patch:
        tests = f", {len(record.changed_tests):,} of them in tests" * bool(record.changed_tests)
        yield Point(f"{format.counted(len(record.changed_files), 'file')} changed{tests}", "pending", "patch")
    elif record.no_change:
        yield Point("Nothing needed changing", "pending", "output")
    if run.delivery:
        tone = "failed" if run.delivery.failed else "waiting" if run.delivery.needs_approval else "pending"
        yield Point(run.delivery.headline.removesuffix("."), tone, "delivery")


def _loose_ends(run: RunView) -> Iterator[Point]:
    topic = "items" if run.is_batch else "packets"
    if run.lost and not run.is_batch:  # Its table comes next.
        yield Point(f"{run.unit}: {run.lost}", "failed", topic)
    if partial := sum(packet.claimed_status == "partial" for packet in run.record.packets):
        yield Point(f"{format.counted(partial, 'packet')} only partly done", "waiting", topic)
    if assumed := len(run.assumptions):
        yield Point(f"{format.counted(assumed, 'question')} not settled by a person", "waiting", "asked")
    # Those on a model's configuration are the same for every run, and say nothing of this one.
    if notices := sum(not notice.startswith("Model '") for notice in run.notices):
        yield Point(format.counted(notices, "notice"), "pending", "about")
