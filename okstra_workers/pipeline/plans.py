"""Reading a planner's reply."""

from typing import Any

from okstra_workers.contracts.base import Document
from okstra_workers.contracts.codes import ACCESS_ORDER
from okstra_workers.contracts.graph import graph_problems
from okstra_workers.contracts.job import MAX_CRITERIA, Job, Packet, access_of
from okstra_workers.pipeline.structured import (
    TEXT,
    TEXTS,
    InvalidReply,
    object_schema,
    read_object,
    validated,
)

_PACKET_SCHEMA = object_schema(
    {"packetId": TEXT, "objective": TEXT, "doneWhen": TEXTS},
    {
        "needs": TEXTS,
        "expectedOutput": TEXT,
        "inputs": TEXTS,
        "access": {"type": "string", "enum": list(ACCESS_ORDER)},
        "required": {"type": "boolean"},
    },
)
PLAN_SCHEMA = object_schema(
    {"packets": {"type": "array", "items": _PACKET_SCHEMA}}, {"criteria": TEXTS, "synthesisBrief": TEXT}
)


class Plan(Document):
    packets: list[Packet]
    criteria: list[str] = []
    synthesis_brief: str | None = None


def planned_job(job: Job, plan: Plan) -> Job:
    """The job with what the plan adds. The job's own criteria and brief always stay, and come first."""
    added = [text for text in dict.fromkeys(plan.criteria) if text.strip() and text not in job.criteria]
    brief = "\n\n".join(filter(None, [job.synthesis_brief, plan.synthesis_brief]))
    return job.model_copy(update={"criteria": job.criteria + added, "synthesis_brief": brief or None})


def _packet_problems(packet: Packet, job: Job) -> list[str]:
    problems = []
    if not any(item.strip() for item in packet.done_when):
        problems.append("doneWhen needs at least one condition")
    if packet.access and ACCESS_ORDER.index(packet.access) > ACCESS_ORDER.index(access_of(job)):
        problems.append(f"access '{packet.access}' exceeds the job's '{access_of(job)}'")
    if packet.model:
        problems.append("a plan cannot choose a model")
    return [f"packet '{packet.packet_id}': {problem}" for problem in problems]


def read_plan(reply: str, job: Job) -> Plan:
    def parse(data: dict[str, Any]) -> Plan:
        plan = validated(Plan, data)
        problems = [problem for packet in plan.packets for problem in _packet_problems(packet, job)]
        problems += map(str, graph_problems([(packet.packet_id, packet.needs) for packet in plan.packets]))
        if not 1 <= len(plan.packets) <= job.max_packets:
            problems.append(f"packets: give 1 to {job.max_packets}, not {len(plan.packets)}")
        if len(planned_job(job, plan).criteria) > MAX_CRITERIA:
            problems.append(f"criteria: add at most {MAX_CRITERIA - len(job.criteria)}")
        if problems:
            raise InvalidReply(*problems)
        return plan

    return read_object(reply, ["packets"], parse)
