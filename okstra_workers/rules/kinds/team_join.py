"""A team's packet ends here: its manager joins the members' handoffs into the packet's own."""

from typing import Self

from okstra_workers.model.pins import Setup
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.model_step import ModelStep

_JOINING = """
You manage a team, whose handoffs on this packet are above. Join them into the packet's handoff: keep their \
disagreements, name unfinished work, and claim nothing that they do not support.
"""


class TeamJoin(PacketStep):
    kind = "team_join"
    stage = "synthesis"
    titled = "The synthesis of team '{step.packet_id}'"
    prompt = PacketStep.prompt + _JOINING
    may_escalate = False

    def restarted(self, setup: Setup) -> Self:
        return ModelStep.restarted(self, setup)  # it stays with the lead
