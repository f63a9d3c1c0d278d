"""A team's packet starts here: its manager gives each member a share, to be done in order."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from pydantic import Field

from okstra_workers.model.codes import ACCESS_ORDER, FailureCode
from okstra_workers.model.job import Job, Packet
from okstra_workers.model.pins import Setup
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.model.step import Outcome, PatchRef, ReadText
from okstra_workers.rules.agents import access_for, is_team
from okstra_workers.rules.kinds.member import Member, member_steps
from okstra_workers.rules.kinds.packet import PacketStep, packet_terms
from okstra_workers.rules.kinds.team_join import TeamJoin
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.reading import Reading
from okstra_workers.rules.step import Change, Finished, Node
from okstra_workers.rules.structured import TEXT, TEXTS, object_schema, read_object, validated

_PROMPT = """\
{% if packets %}
# Handoffs that your team builds on
{% include "handoffs.j2" %}

{% endif %}
{% include "own_packet.j2" %}

# Your part: plan this packet for your team

You manage these members. They work in this order, and each is given the handoffs above and those of the \
members before it:

{% for id, name in agent.member_ids.items() %}
- {{ id }}: {{ agents[name].description }}
{% endfor %}

{{ tools }}

Reply with one JSON object of at most {{ reply_mib }} MiB, and nothing else:

{"packets": [{"packetId": "{{ agent.member_ids | first }}", "objective": "...", "doneWhen": ["..."]}]}

- Give each member one packet, with its name as the id, in this order: {{ agent.member_ids | join(", ") }}
- `doneWhen` has at most {{ limits.MAX_DONE_WHEN }} conditions, each checkable from the member's handoff.
{% if team_writes %}
- A member that may write must change files. Add "access": "read" for one that only investigates.
{% endif %}
{% if step.made %}
- These keep their earlier changes, and go on from them: {{ step.made | join(", ") }}
{% endif %}
"""

_ASSIGNMENT = object_schema(
    {"packetId": TEXT, "objective": TEXT},
    {"doneWhen": TEXTS, "expectedOutput": TEXT, "access": {"type": "string", "enum": list(ACCESS_ORDER)}},
)
_SCHEMA = object_schema({"packets": {"type": "array", "items": _ASSIGNMENT}}, {})


class TeamPlan(ModelStep):
    kind = "team_plan"
    stage = "plan"
    titled = "The plan of team '{step.packet_id}'"
    prompt = _PROMPT
    fails_as = FailureCode.PACKET_FAILED
    is_listed = True
    waits_out_conflicts = True

    packet: Packet
    made: dict[str, list[str]] = Field(default_factory=dict)
    """When it is done again, by a member's agent: the patches that its own was made on, and then its own."""

    @classmethod
    def of(cls, setup: Setup, packet: Packet) -> "TeamPlan":
        alone = PacketStep.of(setup, packet)
        later_calls = len(setup.agents[packet.agent or ""].members) + 1
        step = cls(node=alone.node, packet=packet, needs=alone.needs, hold=alone.hold + later_calls)
        return step.given_to_reader(setup, "lead", setup.lead)

    def after(self, patches: Sequence[PatchRef]) -> Self:
        """`patches` are those of the team's earlier outcome."""
        digests = [patch.digest for patch in patches]
        own = ((at, patch) for at, patch in enumerate(patches) if patch.packet_id == self.packet_id)
        return self.but(made={patch.member: digests[: at + 1] for at, patch in own if patch.member})

    def prompt_values(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> dict[str, Any]:
        return {"team_writes": access_for(setup, self.packet) == "write"}

    def reply_schema(self, setup: Setup) -> dict[str, Any]:
        return _SCHEMA

    def read_reply(self, finished: Finished, reading: Reading) -> None:
        members = list(finished.setup.agents[self.packet.agent or ""].member_ids)

        def check(plan: ProposedPlan) -> Iterator[str]:
            if (given := [assignment.packet_id for assignment in plan.packets]) != members:
                yield f"packets: the ids must be {', '.join(members)}, in that order, not {', '.join(given)}"

        plan = read_object(finished.reply, ["packets"], lambda data: validated(ProposedPlan, data, check))
        reading.keep("text", plan.model_dump_json())

    def accept(self, finished: Finished, outcome: Outcome, reading: Reading) -> Change:
        plan = ProposedPlan.model_validate_json(reading.texts[-1])
        agents = finished.setup.agents[self.packet.agent or ""].member_ids
        # To let a member only read would drop its earlier changes.
        shares = [
            share.model_copy(update={"access": None}) if agents[share.packet_id] in self.made else share
            for share in plan.packets
        ]
        members = [self._told(member) for member in member_steps(finished.setup, self, shares)]
        last = members[-1]
        joining = {"needs": [*last.needs, last.node], "mode": last.mode, "hold": last.hold - 1}
        afresh = {"access": "none", "refusal": None, "inherits": None, "drops_patch": False}
        join = TeamJoin.model_validate(dict(self) | joining | afresh)
        return Change(outcome=outcome.model_copy(update={"status": "planned"}), steps=[*members, join])

    def _told(self, member: Member) -> Member:
        """Why its team's work is done again."""
        if not self.review:
            return member
        made = self.made.get(member.packet.agent or "", [])
        own = {
            "rejected": None,
            "patch": made[-1] if made else None,
            "upstream": made[:-1],
            "must_change": False,
        }
        review = self.review.model_copy(update=own)
        return member.but(review=review, drops_patch=review.refused_paths is None)

    def reuse_key(self, setup: Setup, submitted: Job) -> list[Any]:
        return packet_terms(setup, self.packet)


def first_step(setup: Setup, packet: Packet) -> TeamPlan | PacketStep:
    return (TeamPlan if is_team(setup, packet) else PacketStep).of(setup, packet)
