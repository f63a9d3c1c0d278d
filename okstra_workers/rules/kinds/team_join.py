"""A team's packet ends here: its manager joins the members' handoffs into the packet's own."""

from dataclasses import replace
from typing import Self

from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Outcome
from okstra_workers.rules.agents import access_for
from okstra_workers.rules.audit import CHANGED_NOTHING
from okstra_workers.rules.handoffs import Flaw
from okstra_workers.rules.kinds.member import Member
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.reading import Reading
from okstra_workers.rules.step import Change, Finished, patches_of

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

    def read_reply(self, finished: Finished, reading: Reading) -> None:
        super().read_reply(finished, reading)
        claims = [
            node.outcome.claimed_status
            for node in finished.inputs
            if isinstance(node.step, Member) and node.outcome
        ]
        has_patch = any(patch.packet_id == self.packet_id for patch in reading.fields["patches"])
        is_explained = "no_change" in (*claims, reading.fields["claimed_status"])
        if access_for(finished.setup, self.packet) == "write" and not (
            has_patch or is_explained or reading.flaws
        ):
            reading.flaws.append(Flaw(CHANGED_NOTHING))

    def fail(self, finished: Finished, outcome: Outcome) -> Change:
        """Its members' patches are dropped, as a failed packet's own is."""
        upstream = [node for node in finished.inputs if not isinstance(node.step, Member)]
        change = super().fail(finished, outcome)
        assert change.outcome
        return replace(change, outcome=change.outcome.model_copy(update={"patches": patches_of(upstream)}))

    def restarted(self, setup: Setup) -> Self:
        return ModelStep.restarted(self, setup)  # it stays with the lead
