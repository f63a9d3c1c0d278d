"""What is said about a run. The terminal, the report, the dashboard and MCP only lay it out.

Every string is plain text, and may be a model's: each front end escapes it in its own way.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from okstra_workers.model.checks import Check, Proof
from okstra_workers.model.codes import ENDED_STATUSES, Awaited
from okstra_workers.model.outcome import Gist
from okstra_workers.model.receipt import (
    AttemptRecord,
    GateRecord,
    Receipt,
    RoundVerdict,
    Summary,
    every_verdict,
)
from okstra_workers.views import format
from okstra_workers.views.asked import AskedView
from okstra_workers.views.cells import bullet
from okstra_workers.views.delivery import DeliveryView, address_of
from okstra_workers.views.findings import TONES, gist_of
from okstra_workers.views.parts import GateView, PacketView, Spend, VerdictView, call_name
from okstra_workers.views.patch_files import Patch
from okstra_workers.views.patch_marks import mark_of
from okstra_workers.views.printed import way_to_all_of, without_colours
from okstra_workers.views.proof import (
    BEFORE_ANY_PATCH,
    Tests,
    proof_basis,
    proof_heading,
    proof_lines,
    tests_of,
)

DONE = ("completed", "solved", "unsolved")
"""The statuses of a packet whose work is finished."""
GATE_CHECK = "gate:"
"""How the id begins of a verdict's check that a gate decided. Its evidence is the gate's output."""
_MOST_NAMED = 30
_LONGEST_TOLD = 500
_SUSPECT_INPUT_RATIO = 100


class SummaryView:
    """What a run's summary is enough to say."""

    def __init__(self, run: Summary | Receipt) -> None:
        self.record = run
        self.run_id, self.status = run.run_id, run.status
        self.ended = run.status in ENDED_STATUSES
        self.succeeded = run.status in ("passed", "unverified")
        self.needs_person = run.status == "waiting" and run.waiting_reason in get_args(Awaited)
        self.can_resume = run.failure.resumable if run.failure else self.ended and not self.succeeded
        self.delivery = DeliveryView(run)
        self.can_cancel = not self.ended or self.delivery.pending or self.delivery.following

    @property
    def headline(self) -> str:
        instruction = self.record.instruction if isinstance(self.record, Receipt) else None
        return format.clipped((instruction or self.record.task).strip().partition("\n")[0], 120)

    @cached_property
    def gist(self) -> Gist | None:
        """Only of a run that succeeded: the data of any other is a draft."""
        if not self.succeeded:
            return None
        return self.record.gist if isinstance(self.record, Summary) else gist_of(self.record.data)

    @property
    def _concern(self) -> Gist | None:
        return self.gist if self.gist and self.gist.level != "none" else None

    @property
    def standing(self) -> str:
        """What heads the run: its status, unless "passed" would hide what it found."""
        if not self._concern:
            return self.status
        return self._concern.words + ", unverified" * (self.status == "unverified")

    @property
    def tone(self) -> str:
        """The status whose colour `standing` takes."""
        return TONES[self._concern.level] if self._concern else self.status

    @property
    def took(self) -> str:
        return format.elapsed(self.record.submitted_at, self.record.finished_at)

    @property
    def outcome(self) -> str:
        ending = {
            "passed": f"passed in {self.took}",
            "unverified": f"finished in {self.took}, unverified",
            "failed": f"failed after {self.took}",
            "cancelled": f"was cancelled after {self.took}",
        }.get(self.status, f"has not finished: it is {self.status}")
        return f"Run {self.run_id} {ending}." + (f" It reports {self.gist.words}." if self.gist else "")

    @property
    def failure(self) -> str:
        return f"{self.record.failure.code}: {self.failure_message}" if self.record.failure else ""

    @property
    def failure_message(self) -> str:
        """It may end in what a set-up printed."""
        return without_colours(self.record.failure.message) if self.record.failure else ""

    @property
    def waiting(self) -> str:
        return f"Waiting for {self.record.waiting_for.rstrip('.')}." if self.record.waiting_for else ""

    @property
    def reason(self) -> str:
        """Why it has not passed, where there is more to say than its status."""
        if self.status == "unverified":
            return "The job turned verification off, so no verifier has judged this output."
        return self.failure or self.waiting

    @property
    def progress(self) -> str:
        """How many packets are completed. Empty until there is a plan."""
        completed, total = self._packet_counts()
        return f"{completed:,} of {total:,}" + " graded" * self.record.is_evaluation if total else ""

    @property
    def lost(self) -> str:
        """How many packets have failed. Of an evaluation, those are the fleet's failures."""
        count = self.record.packets_failed if isinstance(self.record, Summary) else 0
        return f"{count:,} {'not run' if self.record.is_evaluation else 'failed'}" if count else ""

    def _packet_counts(self) -> tuple[int, int]:
        if isinstance(self.record, Summary):
            return self.record.packets_completed, self.record.packets_total
        return sum(packet.status in DONE for packet in self.record.packets), len(self.record.packets)

    @cached_property
    def spend(self) -> Spend:
        return Spend.of([self.record.usage])

    @property
    def is_unspent(self) -> bool:
        """A queued run has called no model, which is not the same as not knowing what it cost."""
        return self.status == "queued" and self.record.usage.complete and self.record.usage.cost_usd is None


@dataclass(frozen=True)
class Note:
    """A fact that every front end shows as it is: a sentence, a list, or a list under a sentence."""

    topic: str
    text: str = ""
    items: Sequence[str] = ()


@dataclass(frozen=True)
class Proven:
    gate: GateView
    proof: Proof | None

    @property
    def tests(self) -> list[Tests]:
        return tests_of(self.proof) if self.proof else []

    @property
    def basis(self) -> str:
        return proof_basis(self.proof) if self.proof else ""


class RunView(SummaryView):
    """All that is said about a run. To add a fact to every front end, add it to `notes`."""

    record: Receipt

    def __init__(self, receipt: Receipt, summary: Summary | None = None) -> None:
        """With a summary, the receipt is an overview, with no attempts and at most a page of packets."""
        super().__init__(receipt)
        self._summary = summary
        self.is_batch = any(packet.item is not None for packet in receipt.packets[:1])
        # Nothing can be told, revised or delivered of work on a past commit.
        self.is_of_the_past = receipt.is_evaluation or bool(receipt.workspace and receipt.workspace.is_past)
        self.unit = "Items" if self.is_batch else "Packets"
        self.verdicts = [VerdictView(_without_colours(each)) for each in every_verdict(receipt)]
        self.gates = list(map(GateView, receipt.gates))

    def _packet_counts(self) -> tuple[int, int]:
        return SummaryView(self._summary)._packet_counts() if self._summary else super()._packet_counts()

    @cached_property
    def gist(self) -> Gist | None:
        """A batch's overview has no data, and the summary of a run of format 1 no gist."""
        stored = self._summary and SummaryView(self._summary).gist
        return stored or super().gist

    @property
    def lost(self) -> str:
        return SummaryView(self._summary).lost if self._summary else ""

    @cached_property
    def asked(self) -> AskedView:
        return AskedView(self.record)

    @property
    def budget(self) -> str:
        return self.asked.budget("nothing yet" if self.is_unspent else self.spend.cost)

    def way_to_all_of(self, gate: GateRecord) -> str:
        return way_to_all_of(self.run_id, gate.attempt_id or "")

    @property
    def output_caveat(self) -> str:
        """Empty for an output that can be relied on. A batch's lists its failed items itself."""
        if not self.ended:
            return "The latest draft, which is not accepted yet"
        return "" if self.succeeded or self.is_batch else "The last output, which did not pass"

    @cached_property
    def packets(self) -> list[PacketView]:
        listed = {packet.packet_id for packet in self.record.packets}
        calls: dict[str, list[AttemptRecord]] = defaultdict(list)
        for call in self.record.attempts:
            name = (call.run_id if self.is_batch else call.packet_id) or ""
            while name and not self.is_batch and name not in listed:  # a team's member is TEAM/MEMBER
                name = name.rpartition("/")[0]
            if name:
                calls[name].append(call)
        return [
            PacketView(packet, calls[packet.run_id or "" if self.is_batch else packet.packet_id])
            for packet in self.record.packets
        ]

    @property
    def item_counts(self) -> str:
        counts = _tally(packet.status for packet in self.record.packets)
        escalated = sum(packet.escalated for packet in self.packets)
        counts += f"; {escalated:,} escalated" if escalated else ""
        return f"{format.counted(len(self.packets), 'item')}: {counts}."

    @property
    def has_patch(self) -> bool:
        return bool(self.record.patch or self.record.unfinished_patch)

    @property
    def can_deliver(self) -> bool:
        """Whether a pull request is worth offering."""
        delivery = self.delivery
        if not self.ended or delivery.pending or delivery.needs_approval or self.is_of_the_past:
            return False
        if self.is_batch:
            return self.record.asked.writes and any(item.run_id for item in self.record.packets)
        is_over = delivery.record and delivery.record.state == "merged"
        return delivery.failed or (self.has_patch and not (is_over or delivery.following))

    @property
    def delivered_to(self) -> list[str]:
        """The address of its delivery, or those of its items', each once."""
        records = filter(None, [self.record.delivery, *(item.delivery for item in self.record.packets)])
        return list(dict.fromkeys(address_of(record) for record in records if record.url))

    @cached_property
    def latest_gates(self) -> list[GateView]:
        """The latest result of each gate, in each place where it ran. Failures come first.

        One on a try says nothing of the run once other work is taken, or the gate has run on all patches.
        """
        on_all = {gate.record.name for gate in self.gates if gate.record.packet_id is None}
        # A packet's run of a gate can stand in for one on all patches, and so outdate an earlier one.
        green = {name for name, proof in self.record.proof.items() if proof.after == "passed"}
        left = {
            (packet.packet_id, each.number)
            for packet in self.record.packets
            if packet.escalated or any(each.chosen for each in packet.candidates)
            for each in packet.candidates
            if not each.chosen
        }
        telling = (
            gate
            for gate in self.gates
            if (gate.record.packet_id, gate.record.candidate) not in left
            if not (gate.record.candidate and gate.record.name in on_all)
            if not (
                gate.record.packet_id is None and gate.record.status == "failed" and gate.record.name in green
            )
        )
        latest = {(gate.record.name, gate.record.packet_id): gate for gate in telling}.values()
        return sorted(latest, key=lambda g: (g.record.status == "passed", g.record.packet_id is not None))

    @property
    def proven(self) -> list[Proven]:
        """The latest gates. A gate's proof is of all patches, so it goes with its run on the most."""
        gates = self.latest_gates
        by_reach = sorted(gates, key=lambda g: (g.record.packet_id is None, len(g.record.packet_ids)))
        widest = {gate.record.name: gate for gate in by_reach}
        proofs = self.record.proof if self.has_patch else {}
        return [Proven(g, proofs.get(g.record.name) if widest[g.record.name] is g else None) for g in gates]

    def gate_behind(self, check: Check, verdict: RoundVerdict) -> GateRecord | None:
        """The run of a gate that decided this check."""
        ran = (g.record for g in reversed(self.gates) if GATE_CHECK + g.record.name == check.check_id)
        earlier = (gate for gate in ran if gate.round <= verdict.round)
        return next((gate for gate in earlier if without_colours(gate.output) == check.evidence), None)

    @cached_property
    def spend(self) -> Spend:
        return super().spend if self._summary else Spend.of(call.usage for call in self.record.attempts)

    @property
    def spend_by_model(self) -> dict[tuple[str, str], Spend]:
        """By role and model."""
        groups = defaultdict(list)
        for call in self.record.attempts:
            groups[call.role, call.model].append(call.usage)
        return {names: Spend.of(usages) for names, usages in groups.items()}

    @property
    def heavy_inputs(self) -> list[str]:
        return [
            f"{call_name(call)} on {call.model} took {usage.input_tokens:,} uncached input tokens "
            f"for {usage.output_tokens:,} of output, over {_SUSPECT_INPUT_RATIO} times as many."
            for call in self.record.attempts
            if (usage := call.usage)
            and usage.complete
            and usage.input_tokens > _SUSPECT_INPUT_RATIO * usage.output_tokens
        ]

    @property
    def assumptions(self) -> list[str]:
        return [
            f"{each.question} " + (f"Assumed: {each.answer}" if each.how == "assumed" else "Unanswered.")
            for each in self.record.decisions
            if each.how != "answered"
        ]

    @property
    def changed_tests(self) -> str:
        tests = self.record.changed_tests
        return f"It changes tests: {', '.join(tests)}" if tests else ""

    @property
    def test_changes(self) -> str:
        """What a person must see to accept them. Empty unless the patch needs its own changes to tests."""
        lines = [line for note in self.test_change_proofs for line in (note.text, *map(bullet, note.items))]
        return "\n".join([*lines, "", self.record.test_diff or ""]).strip()

    @property
    def test_change_proofs(self) -> list[Note]:
        needing = ((name, proof) for name, proof in self.record.proof.items() if proof.needs_test_changes)
        return [Note("Proof", proof_heading(name, proof), proof_lines(proof)) for name, proof in needing]

    def _proof(self) -> list[Note]:
        proofs = self.record.proof.items() if self.record.patch else ()
        return [Note("Proof", proof_heading(name, proof), proof_lines(proof)) for name, proof in proofs]

    @property
    def notes(self) -> list[Note]:
        """Those that count packets or calls are left out of an overview, where they would fall short."""
        whole = self._summary is None
        told = [format.clipped(text, _LONGEST_TOLD) for text in self.told]
        notes = [
            *self._revision(),
            Note("Instructions", "It was told:" if told else "", told),
            Note("Cost", self.taken_over if whole else ""),
            Note("Patch", "Changed files:" if self.record.changed_files else "", self._changed_files()),
            Note("Patch", "Nothing needed changing, and the verifier agrees." * self.record.no_change),
            Note("Patch", self.unfinished),
            *self._proof(),
            Note("Evidence", self._citations() if whole else ""),
            Note("Notices", items=self.notices),
        ]
        return [note for note in notes if note.text or note.items]

    @property
    def unfinished(self) -> str:
        if not (patch := self.record.unfinished_patch):
            return ""
        files = format.counted(Patch(patch).count, "file")
        which = "a rejected" if mark_of(self.record).word == "rejected" else "an unfinished"
        return f"It leaves {which} patch of {files}, which has not passed the run's checks."

    def _revision(self) -> list[Note]:
        record = self.record
        if not record.chain_usage:
            return []
        runs = [(each.run_id, each.status, each.usage, each.instruction) for each in record.chain]
        runs.append((self.run_id, "this run", record.usage, record.instruction))
        lines = [
            f"{run_id} ({status}, {Spend.of([usage]).cost}): "
            + format.clipped(asked or record.task, _LONGEST_TOLD)
            for run_id, status, usage, asked in runs
        ]
        return [Note("Revision", f"{self.revision}:", lines)]

    @property
    def revision(self) -> str:
        usages = [*(each.usage for each in self.record.chain), self.record.usage]
        return f"It revises {self.record.revises}. The {len(usages)} runs cost {Spend.of(usages).cost} in all"

    @property
    def told(self) -> list[str]:
        """Without those that the chain of a revision shows."""
        shown = {self.record.instruction, *(each.instruction for each in self.record.chain)}
        return [
            each.text + f" (for {each.packet_id})" * bool(each.packet_id)
            for each in self.record.told
            if each.text not in shown
        ]

    @property
    def taken_over(self) -> str:
        """What came from an earlier run. All of an item did, if it was completed without a call."""
        source = ", ".join(dict.fromkeys(p.reused_from for p in self.record.packets if p.reused_from))
        if self.is_batch:
            done = [p for p in self.packets if p.record.run_id and p.record.status == "completed"]
            free = sum(not packet.calls for packet in done)
            what = format.counted(free, "item") if free else ""
        else:
            what = format.listed(list(dict.fromkeys(self.record.reused)), _MOST_NAMED)
        return what and f"Taken over from {source or 'an earlier run'}, at no cost: {what}."

    def _changed_files(self) -> list[str]:
        """Tests come first, so that a long list never hides them."""
        tests = dict.fromkeys(self.record.changed_tests)
        others = (path for path in self.record.changed_files if path not in tests)
        return [*(f"{path} (a test)" for path in tests), *others]

    def _citations(self) -> str:
        counts = _tally(citation.state for citation in self.record.evidence)
        return counts and f"Citations: {counts}."

    @property
    def notices(self) -> list[str]:
        """Those that do not repeat an assumption, or a proof."""
        kinds = ("Assumed", "Unanswered")
        told = tuple(f"{how}: {d.question}" for d in self.record.decisions for how in kinds)
        told += tuple(BEFORE_ANY_PATCH.format(gate=name) for name in self.record.proof if self.succeeded)
        return [without_colours(notice) for notice in self.record.notices if not notice.startswith(told)]


def _without_colours(verdict: RoundVerdict) -> RoundVerdict:
    if not any(check.check_id.startswith(GATE_CHECK) for check in verdict.checks):
        return verdict
    checks = [each.model_copy(update={"evidence": without_colours(each.evidence)}) for each in verdict.checks]
    return verdict.model_copy(update={"checks": checks, "issues": list(map(without_colours, verdict.issues))})


def _tally(states: Iterable[str]) -> str:
    counts = Counter(states).most_common()
    return ", ".join(f"{number:,} {state.replace('_', ' ')}" for state, number in counts)
