"""No kind itself, but what the gates, the votes and the combining share: which steps are done again."""

from collections.abc import Collection

from okstra_workers.model.checks import Collision, Verdict
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import SYNTHESIS_ID, synthesizes
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.model.step import Review
from okstra_workers.rules.agents import is_team
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.kinds.synthesis import synthesis_step
from okstra_workers.rules.kinds.team_plan import TeamPlan
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.run import DONE, SYNTHESIS_NODE, Move, Run, failed, packet_node
from okstra_workers.rules.step import Node, Step, final_packets
from okstra_workers.views.format import listed


def after_verdict(run: Run, verdict: RoundVerdict) -> Move:
    """The ladder of rounds: a corrective, then an escalation, then the end."""
    run.update(verdicts=[*run.state.verdicts, run.keep(verdict.model_dump_json())])
    named = f": {listed(verdict.failed_packet_ids)}" if verdict.failed_packet_ids else ""
    run.events.append(("verdict", f"Round {run.state.round} {verdict.status}{named}."))
    if verdict.status == "passed":
        return DONE
    if not verdict.failed_packet_ids:
        return _reject(verdict, "No packet changed a file, so there is nothing to redo.")
    if run.state.round == 1:
        return _correct(run, verdict)
    if run.state.round == 2:
        return _escalate(run, verdict)
    return _reject(verdict, "The work was still rejected after escalation.")


def _reject(verdict: RoundVerdict, message: str, code: FailureCode = FailureCode.VERIFICATION_FAILED) -> Move:
    gates = verdict.issues if verdict.decided_by == "gates" else []
    return failed(code, " ".join([*gates, message]))


def _named(verdict: Verdict) -> set[str]:
    return {packet_node(name) for name in verdict.failed_packet_ids if name != SYNTHESIS_ID}


def _correct(run: Run, verdict: RoundVerdict) -> Move:
    if synthesizes(run.setup.job) and verdict.decided_by != "gates":
        run.update(round=2)
        review = Review(verdict=run.state.verdicts[-1], rejected=run.nodes[SYNTHESIS_NODE].accepted_text)
        return Move("rewrite", [synthesis_step(run, review)])
    # With no synthesis to rewrite, a verdict on "the synthesis" is about the handoffs that are the output.
    named = _named(verdict) or {node.step.node for node in final_packets(run.packets.values())}
    return _redo(run, named, escalate=False)


def _escalate(run: Run, verdict: RoundVerdict) -> Move:
    twice = {name: again(run, run.nodes[name]) for name in sorted(_named(verdict) & _named(run.verdict(1)))}
    if not twice:
        return _reject(verdict, "The work was rejected twice, and no packet was named in both verdicts.")
    packets = {name: step for name, step in twice.items() if isinstance(step, PacketStep)}
    if teams := sorted(run.nodes[name].step.title for name in twice if name not in packets):
        return _reject(verdict, f"{teams[0]} was named in both verdicts, and a team is never escalated.")
    obstacles = {
        name: step.obstacle_to_escalation(run.setup) for name, step in packets.items() if not step.escalated
    }
    if not obstacles:
        message = "The work was rejected twice, and each packet named in both verdicts was already escalated."
        return _reject(verdict, message, FailureCode.ESCALATION_EXHAUSTED)
    run.notices += (notices := list(filter(None, obstacles.values())))
    if possible := [name for name, obstacle in obstacles.items() if not obstacle]:
        return _redo(run, possible, escalate=True)
    return _reject(verdict, f"The work was rejected twice. {notices[0]}")


def _redo(run: Run, named: Collection[str], *, escalate: bool) -> Move:
    """Redo the named packets and, since that supersedes their results, all that is downstream."""
    run.update(round=run.state.round + 1)

    def redone(node: Node) -> Step:
        step = again(run, node)
        if step.node not in named:
            return step
        patch = node.outcome.patch if node.outcome else None
        review = Review(verdict=run.state.verdicts[-1], rejected=node.accepted_text, patch=patch)
        step = step.but(review=review)
        return step.escalation(run.setup) if escalate and isinstance(step, PacketStep) else step

    affected = {*named, *run.downstream(named)}
    return Move("rejected", [redone(node) for name, node in run.packets.items() if name in affected])


def again(run: Run, node: Node) -> TeamPlan | PacketStep:
    """A packet's step afresh, in the run's round, on the model that last did it."""
    step = node.step.behind(run.setup)
    assert isinstance(step, TeamPlan | PacketStep)
    if is_team(run.setup, step.packet):  # a team starts from its plan
        upstream = [need for need in step.needs if need in run.packets]
        step = TeamPlan.of(run.setup, step.packet).but(needs=upstream)
    seen = node.outcome.seen if node.outcome else step.seen
    return step.but(mode="corrective", round=run.state.round, refusal=None, review=None, seen=seen)


def after_conflict(run: Run, collision: Collision) -> Move:
    """The later packet is redone on top of the earlier. That orders two that were not, so conflicts end."""
    later = run.nodes[packet_node(collision.later)]
    assert later.outcome and isinstance(later.step, ModelStep)
    underneath = {patch.packet_id for patch in later.outcome.patches}
    earlier = [name for name in collision.touching if name not in underneath]
    earlier = earlier or [name for name in collision.before if name not in underneath]
    where = listed(collision.paths)
    if not earlier:
        message = f"The patch of packet '{collision.later}' no longer applies to {where}."
        return failed(FailureCode.WORKSPACE_UNAVAILABLE, message, final=True)

    verdict = later.step.review.verdict if later.step.review else None
    review = Review(
        verdict=verdict, conflicts_with=earlier, rejected=later.outcome.text, patch=later.outcome.patch
    )
    redone = again(run, later)
    needs = list(dict.fromkeys([*redone.needs, *map(packet_node, earlier)]))
    # These made no call, so they are tried again as they stand.
    deferred = [name for name, node in run.nodes.items() if node.step.packet and node.collision]
    downstream = run.downstream([later.step.node]).difference(deferred)
    steps = [redone.but(review=review, needs=needs)]
    steps += [again(run, node) for name, node in run.packets.items() if name in downstream and node.outcome]
    run.notices.append(
        f"Packet '{collision.later}' conflicted with {listed(earlier)} in {where}, and was redone on top."
    )
    return Move("conflict", steps, revive=deferred)
