"""What an ended run hands to its revision: its packets' results, and their checkpoints."""

from collections.abc import Iterator, Mapping

from okstra_workers.model.checkpoints import Checkpoint
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.model.step import Outcome, PatchRef, Review
from okstra_workers.rules.agents import is_team
from okstra_workers.rules.kinds.packet_gate import PacketGate
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.pages import unmade_nodes
from okstra_workers.rules.plans import Plan, current_plan, given_packets
from okstra_workers.rules.revising import EarlierPacket, EarlierWork, earlier_work
from okstra_workers.rules.run import SYNTHESIS_NODE, Run, packet_node
from okstra_workers.rules.step import Node, patches_of


def work_of(run: Run, run_id: str) -> EarlierWork:
    inherited = earlier_work(run.setup, run.read) if run.setup.revision else EarlierWork()
    settled = {"decisions": run.setup.decisions, "staffing": run.setup.staffing}
    if not run.packets:
        return inherited.model_copy(update=settled)
    plan = current_plan(run) if run.state.plan else Plan(packets=given_packets(run.request.job))
    nodes = dict(run.packets)
    nodes |= {node.step.node: node for node in unmade_nodes(run.unmade, run.read)} if run.unmade else {}
    by_person = {each.packet.packet_id for each in inherited.packets if not each.is_planned}
    if not inherited.packets and (run.state.plan_by_user or run.request.job.packets):
        by_person = {packet.packet_id for packet in plan.packets}
    verdict = _last_rejection(run)
    at_fault = set(verdict.failed_packet_ids if verdict else ())
    packets = []
    for packet in plan.packets:
        node = nodes[packet_node(packet.packet_id)]
        is_rejected, review = packet.packet_id in at_fault, _review_of(node)
        accepted = node.outcome if node.accepted_text else None
        packets.append(
            EarlierPacket(
                packet=packet,
                needs=[need for need in node.step.needs if need in nodes],
                is_planned=packet.packet_id not in by_person,
                outcome=None if is_rejected else _to_carry_over(run, node, run_id),
                handoff=node.accepted_text or review.rejected,
                patch=accepted.patch if accepted else None,
                verdict=run.state.verdicts[-1] if is_rejected else None if accepted else review.verdict,
            )
        )
    synthesis = run.nodes.get(SYNTHESIS_NODE)
    combined = Outcome.model_validate_json(run.read(run.state.combined)) if run.state.combined else None
    return EarlierWork(
        packets=packets,
        criteria=plan.criteria,
        synthesis_brief=plan.synthesis_brief,
        decisions=run.setup.decisions,
        staffing=run.setup.staffing,
        synthesis=(synthesis.accepted_text if synthesis else None) or inherited.synthesis,
        output=run.state.output,
        patch=combined.patch if combined else None,
    )


def _last_rejection(run: Run) -> RoundVerdict | None:
    """One that no later round has taken up."""
    last = run.verdict(len(run.state.verdicts)) if run.state.verdicts else None
    return last if last and last.status == "failed" and last.round == run.state.round else None


def _review_of(node: Node) -> Review:
    return (node.step.review if isinstance(node.step, ModelStep) else None) or Review()


def _to_carry_over(run: Run, node: Node, run_id: str) -> Outcome | None:
    outcome = node.outcome
    # The run went on without this one. To try it again would redo all that was built on its failure.
    was_left_out = node.step.is_optional and run.state.phase != "packets"
    if not (outcome and (node.accepted_text or (outcome.status == "failed" and was_left_out))):
        return None
    taken_over = {"run_id": outcome.run_id or run_id, "reused": True, "gate": None, "earlier_gates": {}}
    return outcome.model_copy(update=taken_over)


def seeds_of(run: Run, kept: Mapping[str, Checkpoint], attempts: Mapping[str, str]) -> dict[str, Checkpoint]:
    """What the revision's nodes go on from. `attempts` has each node's last.

    A finished packet's patch is taken from its result, since its run may have kept no checkpoint.
    """
    packets = ((name, node.step.packet) for name, node in run.packets.items())
    teams = {name for name, packet in packets if packet and is_team(run.setup, packet)}
    seeds = {
        name: checkpoint
        for name, checkpoint in kept.items()
        if name.startswith(("packet:", "member:", SYNTHESIS_NODE)) and name not in teams
    }
    for name, patch, upstream in _patches(run, teams, unless=set(seeds)):
        if name not in seeds or seeds[name].patch != patch:
            digests = [each.digest for each in upstream]
            seeds[name] = Checkpoint(attempt=attempts.get(name, ""), step="", patch=patch, upstream=digests)
    return {name: seed.model_copy(update={"step": ""}) for name, seed in seeds.items()}


def _patches(run: Run, teams: set[str], unless: set[str]) -> Iterator[tuple[str, str, list[PatchRef]]]:
    """Each with its node, and those that it was made on. An unfinished node's is only a stand-in."""
    for name, node in run.packets.items():
        if node.outcome and node.accepted_text:
            for own in node.own_patches:
                maker = _member_node(run, node, own) if name in teams else name
                yield maker, own.digest, node.outcome.patches[: node.outcome.patches.index(own)]
        elif name not in unless and name not in teams and (patch := _last_patch(node)):
            yield name, patch, patches_of(run.nodes[need] for need in node.step.needs if need in run.nodes)


def _last_patch(node: Node) -> str | None:
    step = node.step
    if not isinstance(step, ModelStep):
        return None
    candidate = step.candidate if isinstance(step, PacketGate) else None
    return next((each.patch for each in (candidate, step.refusal, step.review) if each and each.patch), None)


def _member_node(run: Run, team: Node, patch: PatchRef) -> str:
    assert team.step.packet
    members = run.setup.agents[team.step.packet.agent or ""].members
    return f"member:{members.index(patch.member or '')}:{team.step.packet_id}"
