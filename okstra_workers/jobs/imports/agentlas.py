"""An agentlas work order, and its delegation plan."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from okstra_workers.jobs.graph import graph_faults
from okstra_workers.jobs.imports import import_notice
from okstra_workers.jobs.reading import Source
from okstra_workers.jobs.work_orders import agent_named, cycle_fault, waits, work_order_faults
from okstra_workers.model.base import Document
from okstra_workers.model.faults import Fault, path_of, quoted, suggestion, validated
from okstra_workers.model.fields import AS_LIST, Filled, Many, Text, Written, list_in, map_in
from okstra_workers.model.job import MAX_CRITERIA, MAX_DONE_WHEN, Edge, PacketId, RoleSlot

_PLAN_VERSION = "agentlas.workforce-delegation-plan.v2"


def _as_json(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


_AnyText = Annotated[Text, BeforeValidator(_as_json)]


class _Foreign(Document, Written):
    """Unknown fields are kept, to be listed."""

    model_config = ConfigDict(extra="allow")


class _Slot(RoleSlot):
    model_config = ConfigDict(extra="allow")

    required_tool_capabilities: Many[Filled] = []
    required_authorities: Many[Filled] = []
    forbidden_authorities: Many[Filled] = []


class _Edge(Edge):
    model_config = ConfigDict(extra="allow")


class _Order(_Foreign):
    schema_version: Literal["agentlas.workforce-work-order.v1"]
    work_order_id: Filled
    task_brief: Filled
    role_slots: Annotated[list[_Slot], Field(max_length=32), AS_LIST]
    edges: Annotated[list[_Edge], Field(max_length=128), AS_LIST] = []


class _Assignment(_Foreign):
    packet_id: PacketId
    slot_id: Filled
    agent_release_id: Filled | None = None
    objective: Filled
    inputs: Many[_AnyText] = []
    expected_output: _AnyText | None = None
    done_when: Annotated[list[Filled], Field(max_length=MAX_DONE_WHEN), AS_LIST] = []


class _Synthesis(_Foreign):
    brief: Text | None = None


class _Verifier(_Foreign):
    brief: Text | None = None
    criteria: Annotated[list[Filled], Field(max_length=MAX_CRITERIA), AS_LIST] = []


class _Plan(_Foreign):
    schema_version: Literal["agentlas.workforce-delegation-plan.v2"]
    packets: Many[_Assignment]
    synthesis: _Synthesis = Field(default_factory=_Synthesis)
    verifier: _Verifier = Field(default_factory=_Verifier)


def is_agentlas(data: object) -> bool:
    return str(map_in(data).get("schemaVersion")).strip().startswith("agentlas.")


def convert(
    source: Source, plan_source: Source | None, roster: Callable[[], Mapping[str, Any]]
) -> dict[str, Any]:
    """The job, as data that has yet to be checked."""
    order = _read_order(source)
    notices = [import_notice("an agentlas work order", list(_unknown_fields(order)))]
    fields: dict[str, Any] = {"task": order.task_brief, "labels": {"workOrderId": order.work_order_id}}
    members: dict[str, list[str]] = {}
    if plan_source is None:
        fields["roleSlots"] = [s.model_dump(include=set(RoleSlot.model_fields)) for s in order.role_slots]
        fields["edges"] = [edge.model_dump(include=set(Edge.model_fields)) for edge in order.edges]
    else:
        plan = _read_plan(plan_source, order)
        for packet in plan.packets:
            members.setdefault(packet.slot_id, []).append(packet.packet_id)
        if cycle := cycle_fault(order.edges, members):
            raise source.refusal([cycle])
        fields |= _planned(order, plan, members, roster())
        notices.append(import_notice("an agentlas delegation plan", list(_unknown_fields(plan))))
        notices += _staffing_notices(order, plan, fields["packets"])
    return fields | {"imported": {"notices": notices, "demands": list(_demands(order, members))}}


def _unknown_fields(value: object, prefix: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _unknown_fields(item, prefix.removesuffix(".") + "[].")
    elif isinstance(value, BaseModel):
        yield from (prefix + path_of((name,)) for name in value.model_extra or {})
        for name, known in type(value).model_fields.items():
            yield from _unknown_fields(getattr(value, name), f"{prefix}{known.alias or name}.")


def _read_order(source: Source) -> _Order:
    data = source.fields()
    if data.get("schemaVersion") == _PLAN_VERSION:
        message = "this is a delegation plan; give its work order as the job, and this file with --plan"
        raise source.refusal([Fault(("schemaVersion",), message)])
    order, faults = validated(_Order, data)
    slots = [_known(slot, RoleSlot) for slot in list_in(data.get("roleSlots"))]
    edges = [_known(edge, Edge) for edge in list_in(data.get("edges"))]
    faults += [*source.tree.faults, *work_order_faults({"roleSlots": slots, "edges": edges})]
    if order and not order.role_slots:
        faults.append(Fault(("roleSlots",), "is empty; give 1 to 32 slots"))
    if order is None or faults:
        raise source.refusal(faults)
    return order


def _known(data: object, model: type[RoleSlot | Edge]) -> dict[str, Any]:
    names = {name for key, field in model.model_fields.items() for name in (key, field.alias)}
    return {key: value for key, value in map_in(data).items() if key in names}


def _read_plan(source: Source, order: _Order) -> _Plan:
    plan, faults = validated(_Plan, source.fields())
    faults += [*source.tree.faults, *(_plan_faults(plan, order) if plan else [])]
    if plan is None or faults:
        raise source.refusal(faults)
    return plan


def _plan_faults(plan: _Plan, order: _Order) -> Iterator[Fault]:
    slots = {slot.slot_id: slot for slot in order.role_slots}
    yield from graph_faults([(packet.packet_id, []) for packet in plan.packets])
    if not plan.packets:
        yield Fault(("packets",), "is empty; give at least one")
    for index, packet in enumerate(plan.packets):
        if packet.slot_id not in slots:
            unknown = f"{quoted(packet.slot_id)}{suggestion(packet.slot_id, slots)}"
            yield Fault(("packets", index, "slotId"), f"the work order has no slot {unknown}")
    for name, slot in slots.items():
        if slot.criticality == "required" and all(packet.slot_id != name for packet in plan.packets):
            yield Fault(("packets",), f"none fills the required slot {quoted(name)}; add one")


def _planned(
    order: _Order, plan: _Plan, members: Mapping[str, list[str]], roster: Mapping[str, Any]
) -> dict[str, Any]:
    slots, earlier = {slot.slot_id: slot for slot in order.role_slots}, waits(order.edges, members)
    packets = [
        packet.model_dump(include={"packet_id", "objective", "inputs", "expected_output", "done_when"})
        | {
            "needs": [need for slot in earlier[packet.slot_id] for need in members[slot]],
            "required": slots[packet.slot_id].criticality == "required",
            "agent": packet.agent_release_id
            if packet.agent_release_id in roster
            else agent_named(slots[packet.slot_id], roster),
        }
        for packet in plan.packets
    ]
    briefs = {"synthesisBrief": plan.synthesis.brief, "verifierBrief": plan.verifier.brief}
    return {"packets": packets, "criteria": plan.verifier.criteria, **briefs}


def _staffing_notices(order: _Order, plan: _Plan, packets: list[dict[str, Any]]) -> Iterator[str]:
    for given, packet in zip(plan.packets, packets, strict=True):
        if given.agent_release_id and packet["agent"] != given.agent_release_id:
            who = f"agent '{packet['agent']}'" if packet["agent"] else "the worker model, with no agent,"
            yield f"No agent is named {quoted(given.agent_release_id)}, so {who} does '{given.packet_id}'."
    for slot in order.role_slots:
        if all(packet.slot_id != slot.slot_id for packet in plan.packets):
            yield f"Optional slot '{slot.slot_id}' was left empty. The plan gives it no packet."


def _demands(order: _Order, members: Mapping[str, list[str]]) -> Iterator[dict[str, Any]]:
    for slot in order.role_slots:
        required = [*slot.required_tool_capabilities, *slot.required_authorities]
        if required or slot.forbidden_authorities:
            asked = {"required": required, "forbidden": slot.forbidden_authorities}
            yield {"slotId": slot.slot_id, "packetIds": members.get(slot.slot_id, []), **asked}
