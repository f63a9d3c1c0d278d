"""A team's packet: its manager plans, its members work in order, and the manager joins their handoffs."""

from typing import Any

from okstra_workers.model.codes import ACCESS_ORDER
from okstra_workers.model.job import Packet
from okstra_workers.model.pins import Setup
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.model.step import Step
from okstra_workers.rules import steps
from okstra_workers.rules.agents import access_for
from okstra_workers.rules.structured import TEXT, TEXTS, InvalidReply, object_schema, read_object, validated

_ASSIGNMENT = object_schema(
    {"packetId": TEXT, "objective": TEXT},
    {"doneWhen": TEXTS, "expectedOutput": TEXT, "access": {"type": "string", "enum": list(ACCESS_ORDER)}},
)
TEAM_PLAN_SCHEMA = object_schema({"packets": {"type": "array", "items": _ASSIGNMENT}}, {})
_LONGEST_ID = 128


def read_team_plan(reply: str, setup: Setup, packet: Packet) -> ProposedPlan:
    members = list(setup.agents[packet.agent or ""].member_ids)

    def parse(data: dict[str, Any]) -> ProposedPlan:
        plan = validated(ProposedPlan, data)
        given = [assignment.packet_id for assignment in plan.packets]
        if given != members:
            raise InvalidReply(
                f"packets: the ids must be {', '.join(members)}, in that order, not {', '.join(given)}"
            )
        return plan

    return read_object(reply, ["packets"], parse)


def team_steps(setup: Setup, planning: Step, plan: ProposedPlan) -> list[Step]:
    """Only what a member is to do comes from the plan. Who it is, and what it may touch, do not."""
    team = planning.packet
    assert team
    ceiling, needs, members = access_for(setup, team), list(planning.needs), []
    names = setup.agents[team.agent or ""].member_ids
    for index, assignment in enumerate(plan.packets):
        packet = Packet(
            packet_id=f"{team.packet_id}/{assignment.packet_id}"[-_LONGEST_ID:],
            objective=assignment.objective,
            done_when=assignment.done_when,
            expected_output=assignment.expected_output,
            inputs=team.inputs,
            agent=names[assignment.packet_id],
            model=team.model,
            access=min(ceiling, assignment.access or ceiling, key=ACCESS_ORDER.index),
            write_paths=team.write_paths,
            required=team.required,
        )
        member = {
            "node": f"member:{index}:{team.packet_id}",
            "team": team.packet_id,
            "needs": list(needs),
            "round": planning.round,
            "mode": "first" if planning.round == 1 else "corrective",
            "hold": planning.hold - index - 1,
        }
        members.append(steps.packet_step(setup, packet).model_copy(update=member))
        needs.append(members[-1].node)
    joining = {
        "stage": "synthesis",
        "needs": needs,
        "access": "none",
        "mode": members[0].mode,
        "refusal": None,
    }
    return [*members, planning.model_copy(update=joining | {"hold": members[-1].hold - 1})]
