"""A work order as `validate` shows it: the slots in the order of their work."""

from collections.abc import Mapping
from graphlib import TopologicalSorter
from typing import Any

from okstra_workers.cli import terminal
from okstra_workers.jobs.work_orders import agent_named, cycle_fault, packet_ids, waits
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import path_of
from okstra_workers.model.job import Job
from okstra_workers.model.pins import AgentPin
from okstra_workers.rules.agents import slot_problems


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
    depths: dict[str, int] = {}
    for name in TopologicalSorter(ordering).static_order():
        depths[name] = 1 + max((depths[need] for need in ordering[name]), default=0)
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


def slot_table(job: Job, roster: Mapping[str, AgentPin]) -> str:
    unnamed = "(the lead chooses)" if roster else "(no roster here)"
    rows = [
        (
            str(row["depth"]),
            row["slotId"] + ("" if row["required"] else " (optional)"),
            str(len(row["packetIds"])),
            ", ".join(row["waitsFor"]) or "-",
            row["agent"] or unnamed,
        )
        for row in slot_graph(job, roster)
    ]
    lines = [terminal.columns([("DEPTH", "SLOT", "PACKETS", "WAITS FOR", "AGENT"), *rows])]
    if cycle := cycle_fault(job.edges, [slot.slot_id for slot in job.role_slots]):
        lines.append(f"\nIf its optional slots are filled, the run is refused: {cycle.message}.")
    if not roster:
        lines.append("\nNo agent is configured here. Unless the workers have some, set agent_dirs.")
    return "\n".join(lines)
