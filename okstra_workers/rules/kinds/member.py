"""One member's share of a team's packet. It is never escalated, and never reused without its team."""

from collections.abc import Sequence

from okstra_workers.model.checkpoints import Instruction
from okstra_workers.model.codes import ACCESS_ORDER
from okstra_workers.model.job import Job, Packet
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import PatchRef, RunState
from okstra_workers.rules.agents import access_for
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.step import Step

_LONGEST_ID = 128


class Member(PacketStep):
    kind = "member"
    is_listed = False
    may_escalate = False
    restated = PacketStep.prompt  # Each plan of its team may give it another share, and other access.

    team: str
    """The id of its team's packet."""

    def patch_ref(self, digest: str, paths: list[str]) -> PatchRef:
        return PatchRef(packet_id=self.team, member=self.packet.agent, digest=digest, paths=paths)

    def heeds(self, instruction: Instruction) -> bool:
        return instruction.packet_id == self.team or super().heeds(instruction)

    def is_resumed(self, state: RunState) -> bool:
        return self.packet.required  # or else its team has gone on without it

    def reuse_key(self, setup: Setup, submitted: Job) -> None:
        return None


def member_steps(setup: Setup, planning: Step, assignments: Sequence[Packet]) -> list[Member]:
    """Only what a member is to do comes from the plan. Who it is, and what it may touch, do not."""
    team = planning.packet
    assert team
    ceiling, names = access_for(setup, team), setup.agents[team.agent or ""].member_ids
    members: list[Member] = []
    for index, assignment in enumerate(assignments):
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
        member = Member.of(
            setup,
            packet,
            node=f"member:{index}:{team.packet_id}",
            team=team.packet_id,
            needs=[*planning.needs, *(earlier.node for earlier in members)],
            round=planning.round,
            mode="first" if planning.round == 1 else "corrective",
            hold=planning.hold - index - 1,
            inherits="conversation",
        )
        members.append(member)
    return members
