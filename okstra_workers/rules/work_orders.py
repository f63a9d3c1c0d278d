"""Filling a work order's slots from the roster, and turning them into packets."""

from collections.abc import Iterator, Mapping, Sequence

from okstra_workers.jobs.work_orders import agent_named, cycle_fault, packet_ids, waits
from okstra_workers.model.base import Document
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.faults import path_of, quoted, suggestion
from okstra_workers.model.job import Job, Packet, RoleSlot
from okstra_workers.model.pins import AgentPin, FilledSlot, Setup
from okstra_workers.model.receipt import Failure
from okstra_workers.rules.failures import failure
from okstra_workers.rules.structured import TEXT, object_schema, read_object, validated

_CHOICE_SCHEMA = object_schema({"slotId": TEXT, "reason": TEXT}, {"agent": TEXT})
CHOICES_SCHEMA = object_schema({"slots": {"type": "array", "items": _CHOICE_SCHEMA}}, {})


class Choice(Document):
    slot_id: str
    agent: str | None = None
    reason: str


class Choices(Document):
    """The lead's reply."""

    slots: list[Choice]


def open_slots(job: Job, roster: Mapping[str, AgentPin]) -> list[RoleSlot]:
    return [slot for slot in job.role_slots if agent_named(slot, roster) is None]


def read_choices(reply: str, setup: Setup) -> Choices:
    wanted = [slot.slot_id for slot in open_slots(setup.job, setup.agents)]

    def check(choices: Choices) -> Iterator[str]:
        if sorted(choice.slot_id for choice in choices.slots) != sorted(wanted):
            yield f"slots: give exactly one entry for each of these, and no other: {', '.join(wanted)}"
        for choice in choices.slots:
            place, agent = f"slot {quoted(choice.slot_id)}", choice.agent
            if agent and agent not in setup.agents:
                yield f"{place}: no agent is named {quoted(agent)}{suggestion(agent, setup.agents)}"
            if not choice.reason.strip():
                yield f"{place}: give a reason"

    return read_object(reply, ["slots"], lambda data: validated(Choices, data, check))


def fill(job: Job, roster: Mapping[str, AgentPin], choices: Sequence[Choice] = ()) -> list[FilledSlot]:
    chosen = {choice.slot_id: choice for choice in choices}

    def filled(slot: RoleSlot) -> FilledSlot:
        if agent := agent_named(slot, roster):
            how, reason = "name", "The slot has the agent's name."
        elif choice := chosen.get(slot.slot_id):
            agent, how, reason = choice.agent or None, "lead", choice.reason.strip()
        else:
            how, reason = "name", "No agent has the slot's name." if roster else "The roster is empty."
        ids = packet_ids(slot) if agent else []
        return FilledSlot(slot_id=slot.slot_id, agent=agent, decided_by=how, reason=reason, packet_ids=ids)

    return [filled(slot) for slot in job.role_slots]


def cycle_failure(job: Job, staffing: Sequence[FilledSlot]) -> Failure | None:
    required = {slot.slot_id for slot in job.role_slots if slot.criticality == "required"}
    cycle = cycle_fault(job.edges, (s.slot_id for s in staffing if s.agent or s.slot_id in required))
    return cycle and failure(FailureCode.JOB_INVALID, f"{path_of(cycle.location)}: {cycle.message}.")


def unfilled_failure(job: Job, staffing: Sequence[FilledSlot]) -> Failure | None:
    pairs = zip(job.role_slots, staffing, strict=True)
    empty = [(slot, filled) for slot, filled in pairs if not filled.agent]
    required = [(slot, filled) for slot, filled in empty if slot.criticality == "required"]
    if not required and len(empty) < len(staffing):
        return None
    causes = [f"Slot '{slot.slot_id}' is not filled. {filled.reason}" for slot, filled in required or empty]
    fix = "Add an agent with the slot's name to a folder in agent_dirs"
    fix += ", or set criticality: optional." if required else ": with no slot filled there is no work."
    return failure(FailureCode.SLOT_UNFILLED, "\n".join([*causes, fix]), final=True)


def empty_slot_notices(staffing: Sequence[FilledSlot]) -> list[str]:
    return [f"Optional slot '{s.slot_id}' was left empty. {s.reason}" for s in staffing if not s.agent]


def packets_of(job: Job, staffing: Sequence[FilledSlot]) -> list[Packet]:
    by_id = {filled.slot_id: filled for filled in staffing if filled.agent}
    earlier = waits(job.edges, by_id)
    return [
        Packet(
            packet_id=packet_id,
            objective=_objective(slot, number),
            needs=[need for other in earlier[slot.slot_id] for need in by_id[other].packet_ids],
            agent=by_id[slot.slot_id].agent,
            required=slot.criticality == "required",
        )
        for slot in job.role_slots
        if slot.slot_id in by_id
        for number, packet_id in enumerate(by_id[slot.slot_id].packet_ids, 1)
    ]


def _objective(slot: RoleSlot, number: int) -> str:
    place = f"\n\nYou are number {number} of {slot.cardinality} who do this, each alone."
    return f"{slot.title}: {slot.task}" + (place if slot.cardinality > 1 else "")
