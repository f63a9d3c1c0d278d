"""Reading one reply, with all that code can check about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Findings
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Node, PatchRef, ReadText, Result, Step, Tries
from okstra_workers.rules import evidence, handoffs
from okstra_workers.rules.audit import audit
from okstra_workers.rules.handoffs import Flaw
from okstra_workers.rules.plans import Plan, read_plan
from okstra_workers.rules.run import patches_of
from okstra_workers.rules.structured import InvalidReply
from okstra_workers.rules.teams import read_team_plan
from okstra_workers.rules.typed import read_typed
from okstra_workers.rules.verdicts import Checklist, checklist, plan_checklist, read_verdict
from okstra_workers.rules.work_orders import read_choices


@dataclass(frozen=True)
class Finished:
    """A step with its result, and all that the rules may read to judge it."""

    setup: Setup
    step: Step
    inputs: Sequence[Node]
    tries: Tries
    result: Result
    reply: str
    findings: Findings
    read: ReadText


@dataclass
class Reading:
    """The makings of an outcome."""

    fields: dict[str, Any] = field(default_factory=dict)
    flaws: list[Flaw] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    def keep(self, name: str, text: str) -> str:
        self.texts.append(text)
        self.fields[name] = digest = digest_of(text)
        return digest


def checks_citations(setup: Setup, step: Step) -> bool:
    cites = step.stage in ("packet", "synthesis") and not step.sources
    return cites and bool(setup.workspace) and setup.job.citations != "off"


def output_schema(setup: Setup, step: Step) -> dict[str, Any] | None:
    if step.stage not in ("packet", "synthesis") or step.sources:
        return None
    return step.packet.output_schema if step.packet else setup.job.output_schema


def checklist_for(setup: Setup, step: Step, inputs: Sequence[Node], read: ReadText) -> Checklist:
    if step.plan:
        return plan_checklist(setup.job, Plan.model_validate_json(read(step.plan)))
    return checklist(setup.job, inputs)


def seen_so_far(finished: Finished, written: Sequence[str] = ()) -> evidence.Seen:
    step, files = finished.step, finished.findings.files_read
    own = evidence.Seen(
        read=files or [], written=list(written), blind=files is None and step.access != "none"
    )
    upstream = [node.outcome.seen for node in finished.inputs if node.outcome]
    return evidence.seen_in([step.seen, finished.tries.seen, *upstream], own, finished.read)


def read_reply(finished: Finished) -> Reading:
    setup, step = finished.setup, finished.step
    reading = Reading(fields={"text": finished.result.text})
    try:
        _read_text(finished, reading)
    except InvalidReply as invalid:
        kind = ErrorClass.BAD_STRUCTURED_OUTPUT if finished.reply.strip() else ErrorClass.EMPTY_REPLY
        reading.flaws += [Flaw(problem, kind) for problem in invalid.problems]
    claimed = reading.fields.get("claimed_status")
    # A typed handoff has no place for a status, so giving one is its claim.
    completed = claimed == "completed" or (claimed == "unstated" and "data" in reading.fields)
    reading.flaws += map(Flaw, audit(setup.job, step, finished.findings.changes, claims_completion=completed))
    _keep_changes(finished, reading)
    if checks_citations(setup, step):
        _weigh_citations(finished, reading)
    return reading


def _read_text(finished: Finished, reading: Reading) -> None:
    setup, step, reply = finished.setup, finished.step, finished.reply
    schema = output_schema(setup, step)
    is_handoff = step.packet is not None and step.stage != "plan"
    if is_handoff:
        reading.fields["claimed_status"] = handoffs.claimed_status(reply)
    if step.stage == "plan" and step.packet:
        reading.keep("text", read_team_plan(reply, setup, step.packet).model_dump_json())
    elif step.stage == "plan" and setup.job.role_slots:
        reading.keep("text", read_choices(reply, setup).model_dump_json())
    elif step.stage == "plan":
        reading.keep("text", read_plan(reply, setup.job, setup.agents).model_dump_json())
    elif step.stage == "verify":
        wanted = checklist_for(setup, step, finished.inputs, finished.read)
        reading.keep("text", read_verdict(reply, wanted).model_dump_json())
    elif schema is not None:
        reading.flaws += handoffs.self_declared_failure(reply)
        reading.keep("data", read_typed(reply, schema))
    elif is_handoff:
        reading.flaws += handoffs.handoff_flaws(reply)
    elif step.calls_a_model:
        reading.flaws += handoffs.synthesis_flaws(reply)


def _keep_changes(finished: Finished, reading: Reading) -> None:
    packet, changes = finished.step.packet, finished.findings.changes
    patches = patches_of(finished.inputs) if packet else []
    if changes and changes.patch:
        digest = reading.keep("patch", changes.patch)
        reading.fields |= {"changed": changes.paths, "deleted": changes.deleted}
        if packet:
            team = finished.step.team
            maker = {"packet_id": team or packet.packet_id, "member": packet.agent if team else None}
            patches.append(PatchRef.model_validate({"digest": digest, "paths": changes.paths, **maker}))
    reading.fields["patches"] = patches


def _weigh_citations(finished: Finished, reading: Reading) -> None:
    seen = seen_so_far(finished, reading.fields.get("changed", []))
    reading.keep("seen", seen.model_dump_json())
    if not (weighed := evidence.weigh(finished.findings.cited, seen)):
        return
    reading.keep("evidence", evidence.EvidenceList(weighed).model_dump_json())
    if any(item.state == "read_not_observed" for item in weighed):
        reading.notices.append(
            "Some citations were checked for existence alone (read not observed): "
            "a runtime could not show its reads."
        )
    faults = evidence.faults(weighed)
    if finished.setup.job.citations == "enforce":
        reading.flaws += map(Flaw, faults)
    elif not reading.flaws:
        reading.notices += [f"{finished.step.title}: {fault}" for fault in faults]
