"""A work order's shape: which slot waits for which, and what makes an order unusable."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from okstra_workers.model.faults import Fault, quoted, suggestion, validated
from okstra_workers.model.fields import field_in, list_in, map_in
from okstra_workers.model.job import SYNTHESIS_ID, Edge, RoleSlot, is_packet_id


def packet_ids(slot: RoleSlot) -> list[str]:
    if slot.cardinality == 1:
        return [slot.slot_id]
    return [f"{slot.slot_id}:{number}" for number in range(1, slot.cardinality + 1)]


def _as_words(name: str) -> list[str]:
    return re.split(r"[\s_-]+", name.strip().casefold())


def agent_named(slot: RoleSlot, roster: Collection[str]) -> str | None:
    """The slot's id or title is the agent's name. Failing that, "Code Reviewer" is also code-reviewer."""
    names = (slot.slot_id, slot.title)
    exact = [name for name in names if name in roster]
    alike = [agent for agent in roster if _as_words(agent) in map(_as_words, names)]
    return exact[0] if exact else alike[0] if len(alike) == 1 else None


def _ordering(edge: Edge) -> tuple[str, str] | None:
    """The slot that waits, and the one that it waits for."""
    if edge.relation == "coordinatesWith" or edge.from_ == edge.to:
        return None
    return (edge.from_, edge.to) if edge.relation == "reviews" else (edge.to, edge.from_)


def waits(edges: Iterable[Edge], filled: Iterable[str]) -> dict[str, list[str]]:
    """For each filled slot, those that it waits for. An edge to any other slot is ignored."""
    found: dict[str, list[str]] = {slot: [] for slot in filled}
    for later, earlier in dict.fromkeys(filter(None, map(_ordering, edges))):
        if later in found and earlier in found:
            found[later].append(earlier)
    return found


def cycle_fault(edges: Sequence[Edge | None], filled: Iterable[str]) -> Fault | None:
    """None stands for an edge that could not be read."""
    try:
        TopologicalSorter(waits(filter(None, edges), filled)).prepare()
    except CycleError as error:
        path = error.args[1]
        pairs = set(zip(path[1:], path, strict=False))
        last = max(index for index, edge in enumerate(edges) if edge and _ordering(edge) in pairs)
        message = f"cycle: {' -> '.join(path)}, where each waits for the one before; remove one edge"
        return Fault(("edges", last), message)
    return None


def work_order_faults(job: Mapping[str, Any]) -> Iterator[Fault]:
    """Reads the data as it was given. What has the wrong shape is reported elsewhere."""
    given = [map_in(slot) for slot in list_in(field_in(job, "roleSlots"))]
    if given and job.get("packets"):
        yield Fault(("roleSlots",), "cannot stand beside packets, which the slots become; keep one of them")
    ids = [str(field_in(slot, "slotId")) for slot in given]
    slots = [validated(RoleSlot, slot)[0] for slot in given]
    edges = [validated(Edge, edge)[0] for edge in list_in(job.get("edges"))]
    yield from _id_faults(ids, slots)
    yield from _unknown_slots(edges, dict.fromkeys(ids))
    # A required slot is filled, or the run fails. An optional one may stay empty, and so break a cycle.
    if cycle := cycle_fault(edges, (s.slot_id for s in slots if s and s.criticality == "required")):
        yield cycle


def _id_faults(ids: Sequence[str], slots: Sequence[RoleSlot | None]) -> Iterator[Fault]:
    for index, slot in enumerate(slots):
        if slot is None:
            continue
        location, own = ("roleSlots", index, "slotId"), packet_ids(slot)
        if slot.slot_id == SYNTHESIS_ID:
            yield Fault(location, f"the id {quoted(slot.slot_id)} is reserved; choose another")
        elif (first := ids.index(slot.slot_id) if slot.slot_id in ids else index) != index:
            yield Fault(location, f"duplicate id {quoted(slot.slot_id)}: roleSlots[{first}] has it too")
        elif not is_packet_id(own[-1]):
            yield Fault(location, "is too long to number its packets; shorten it by three characters")
        elif taken := next((name for name in own if name != slot.slot_id and name in ids), None):
            yield Fault(location, f"one of its packets is {quoted(taken)}, as is another slot; rename one")


def _unknown_slots(edges: Sequence[Edge | None], ids: Collection[str]) -> Iterator[Fault]:
    for index, edge in enumerate(edges):
        for end, name in [("from", edge.from_), ("to", edge.to)] if edge else []:
            if name not in ids:
                hint = suggestion(name, ids) or "; no entry of roleSlots has that id"
                yield Fault(("edges", index, end), f"unknown slot {quoted(name)}{hint}")
