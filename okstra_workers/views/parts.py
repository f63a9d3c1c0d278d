"""What is said about each part of a run: a call, a packet, a verdict, a gate, and what calls spent."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.checks import Verdict
from okstra_workers.model.job import Packet
from okstra_workers.model.receipt import AttemptRecord, GateRecord, PacketRecord, RoundVerdict, RunningCall
from okstra_workers.views import format

_STAGES = {"plan": "Plan", "synthesis": "Synthesis", "verify": "Verifier"}


@dataclass(frozen=True)
class Spend:
    calls: int
    usage: Usage

    @classmethod
    def of(cls, usages: Iterable[Usage | None]) -> Self:
        each = list(usages)
        return cls(len(each), total_usage(each))

    @property
    def priced(self) -> bool:
        return self.usage.cost_is_complete

    @property
    def caveat(self) -> str:
        """What to say beside the cost."""
        if self.usage.lacks_price:
            return "some calls have no price"
        return "at list price" if self.priced else "not every call has reported"

    @property
    def cost(self) -> str:
        return format.cost(self.usage.cost_usd, self.priced)

    @property
    def tokens(self) -> str:
        return format.tokens(self.usage)


def subject(call: AttemptRecord | RunningCall) -> str:
    """What a call works on, as a label."""
    return call.packet_id or _STAGES.get(call.stage, call.stage.capitalize())


def is_choice(call: AttemptRecord | RunningCall) -> bool:
    """A verifier's, among the tries of one packet."""
    return call.stage == "verify" and bool(call.packet_id)


def call_name(call: AttemptRecord | RunningCall) -> str:
    """As a sentence names it."""
    name = call.packet_id or call.stage
    name += f", try {call.candidate}" if isinstance(call, AttemptRecord) and call.candidate else ""
    name += ", choice" * is_choice(call)
    return name if call.mode == "first" else f"{name} ({call.mode})"


def was_refused(call: AttemptRecord) -> bool:
    """The call worked, but code did not accept its reply."""
    return call.status == "completed" and bool(call.message)


def taken_up(calls: Sequence[AttemptRecord]) -> set[str]:
    """The ids of those that were cut off, and whose work another then went on with on the same rung."""
    followed = {(call.continues, call.mode, call.round) for call in calls}
    return {
        call.attempt_id
        for call in calls
        if call.error_class and (call.attempt_id, call.mode, call.round) in followed
    }


def call_status(call: AttemptRecord, continued: Collection[str]) -> str:
    """For its colour. A call that was only interrupted is not shown as a failure."""
    if call.attempt_id in continued:
        return "cancelled"
    return "failed" if was_refused(call) else call.status


def call_result(call: AttemptRecord, continued: Collection[str]) -> str:
    if call.attempt_id in continued:
        return (
            "stopped, and continued"
            if call.error_class == "cancelled"
            else f"continued after {call.error_class}"
        )
    return "reply refused" if was_refused(call) else call.error_class or call.status


def packet_terms(packet: Packet) -> list[tuple[str, str]]:
    """All that a planned packet sets besides its objective: a person approves what they have seen."""
    terms = [
        ("needs", ", ".join(packet.needs)),
        ("access", packet.access),
        ("may change", ", ".join(packet.write_paths)),
        ("gates", ", ".join(packet.gates)),
        ("model", packet.model),
        ("candidates", packet.candidates and str(packet.candidates)),
        *(("input", text) for text in packet.inputs),
        *(("done when", condition) for condition in packet.done_when),
        ("output", packet.expected_output),
    ]
    return [(name, value) for name, value in terms if value]


@dataclass(frozen=True)
class PacketView:
    """A packet, or a batch's item."""

    record: PacketRecord
    calls: Sequence[AttemptRecord] = ()

    @property
    def name(self) -> str:
        """An item is known by its first value."""
        own, values = self.record.packet_id, (self.record.item or {}).values()
        first = " ".join(next(iter(values), "").split())
        says_no_more = first in (own, "") or own.startswith(f"{first[:7]}:")  # an evaluation's COMMIT:NAME
        return own if says_no_more else f"{own}. {first}"

    @property
    def escalated(self) -> bool:
        in_item = self.record.item is not None and any(call.mode == "escalation" for call in self.calls)
        return self.record.escalated or in_item

    @property
    def marks(self) -> list[str]:
        """What its status leaves out, the weightiest first."""
        marks = {
            "escalated": self.escalated,
            format.counted(len(self.record.candidates), "try", "tries"): len(self.record.candidates) > 1,
            "partial": self.record.claimed_status == "partial",
            "no change": self.record.claimed_status == "no_change",
            "reused": self.record.reused_from,
            "optional": not self.record.required and self.record.item is None,
        }
        return [mark for mark, applies in marks.items() if applies]

    @property
    def spend(self) -> Spend:
        return Spend.of(call.usage for call in self.calls)

    @property
    def took(self) -> str:
        spans = [(c.finished_at - c.started_at).total_seconds() for c in self.calls if c.finished_at]
        return format.duration(sum(spans)) if spans else format.UNKNOWN


@dataclass(frozen=True)
class VerdictView:
    record: RoundVerdict

    @property
    def title(self) -> str:
        return f"Round {self.record.round}" if self.record.round else "Plan review"

    @property
    def result(self) -> str:
        when = f"in round {self.record.round}" if self.record.round else "on the plan"
        return f"{self.record.status} {when}"

    @property
    def basis(self) -> str:
        if self.record.decided_by == "gates":
            return "decided by a gate"
        if self.record.decided_by == "person":
            return "decided by a person"
        passed = sum(check.status == "passed" for check in self.record.checks)
        return f"{passed} of {len(self.record.checks)} checks passed"

    @property
    def at_fault(self) -> str:
        return ", ".join(self.record.failed_packet_ids)

    @property
    def problems(self) -> list[str]:
        failed = [check for check in self.record.checks if check.status == "failed"]
        return [*self.record.issues, *(f"{check.check_id}: {check.evidence}" for check in failed)]

    @property
    def votes(self) -> list[tuple[str, str]]:
        """Each member of a panel, with how it voted."""
        return [(v.model, v.verdict.status if v.verdict else "no verdict") for v in self.record.votes]

    @property
    def dissent(self) -> list[tuple[str, Verdict]]:
        return [(vote.model, vote.verdict) for vote in self.record.dissent if vote.verdict]


@dataclass(frozen=True)
class GateView:
    record: GateRecord

    @property
    def place(self) -> str:
        number = self.record.candidate
        return f"on {self.record.packet_id or 'all patches'}" + (f", try {number}" if number else "")

    @property
    def ending(self) -> str:
        code = self.record.exit_code
        return self.record.cause or ("timed out" if code is None else f"exit {code}")
