"""What `validate` finds out about a job's staff and order without running it."""

from collections.abc import Mapping
from typing import Any

from okstra_workers.jobs.work_orders import agent_named, cycle_fault, packet_ids, waits
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import path_of
from okstra_workers.model.job import Job, depths_of
from okstra_workers.model.pins import AgentPin
from okstra_workers.rules.agents import agent_problems, slot_problems


def check_agents(job: Job, roster: Mapping[str, AgentPin]) -> None:
    if problems := agent_problems(job, roster):
        raise InvalidInput("The job's agents cannot be used:", problems)


def _certain_slots(job: Job, roster: Mapping[str, AgentPin]) -> list[str]:
    """Those that are filled in any run that gets as far as its packets."""
    return [s.slot_id for s in job.role_slots if s.criticality == "required" or agent_named(s, roster)]


def check_slots(job: Job, roster: Mapping[str, AgentPin]) -> None:
    problems = slot_problems(job, roster)
    if cycle := cycle_fault(job.edges, _certain_slots(job, roster)):
        problems.append(Problem(path_of(cycle.location), cycle.message))
    if problems:
        raise InvalidInput("The job is not valid with this roster:", problems)


def slot_graph(job: Job, roster: Mapping[str, AgentPin]) -> list[dict[str, Any]]:
    slots = {slot.slot_id: slot for slot in job.role_slots}
    earlier = waits(job.edges, slots)
    ordering = waits(job.edges, _certain_slots(job, roster)) if cycle_fault(job.edges, slots) else earlier
    depths = depths_of(ordering)
    rows = [
        {
            "slotId": name,
            "depth": depths.get(name, 1),
            "waitsFor": earlier[name],
            "agent": agent_named(slot, roster),
            "packetIds": packet_ids(slot),
            "required": slot.criticality == "required",
        }
        for name, slot in slots.items()
    ]
    return sorted(rows, key=lambda row: depths.get(str(row["slotId"]), 1))
