"""The phase in which the packets are done, each when its own needs are, and done again where they must be."""

from okstra_workers.model.checks import Collision
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import Packet
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Review
from okstra_workers.rules.agents import is_team
from okstra_workers.rules.audit import listed
from okstra_workers.rules.failures import failure
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.kinds.team_plan import TeamPlan
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.plans import current_plan, last_packets, planned_job
from okstra_workers.rules.run import DONE, Move, Run, failed, packet_node
from okstra_workers.rules.step import Change, Node, final_packets
from okstra_workers.rules.work_orders import empty_slot_notices


def first_step(setup: Setup, packet: Packet) -> TeamPlan | PacketStep:
    return (TeamPlan if is_team(setup, packet) else PacketStep).of(setup, packet)


def begin(run: Run) -> Change:
    packets = run.request.job.packets
    if run.state.plan:
        plan = current_plan(run)
        run.update_setup(job=planned_job(run.setup.job, plan))
        packets = plan.packets
    setup, job = run.setup, run.setup.job
    if job.output_schema is not None and not job.synthesize:
        (last,) = last_packets(packets)
        typed = last.model_copy(update={"output_schema": job.output_schema, "required": True})
        packets = [typed if packet is last else packet for packet in packets]
    steps = [first_step(setup, packet) for packet in packets]
    run.notices += sorted({notice for step in steps if (notice := _unusable_fallback(setup, step))})
    run.notices += empty_slot_notices(setup.staffing)
    return Change(steps=steps)


def _unusable_fallback(setup: Setup, step: ModelStep) -> str | None:
    spare = setup.models[step.model].fallback
    lacking = spare and step.lacking(setup, spare)
    return (
        lacking
        and f"Fallback '{spare}' cannot give {lacking}, so it does not stand in for '{step.model}' there."
    )


def _collision_of(node: Node) -> Collision | None:
    return node.outcome.collision if node.outcome else None


def conclude(run: Run) -> Move:
    for node in run.nodes.values():
        if node.step.packet and (collision := _collision_of(node)):
            return after_conflict(run, collision)
    if final_packets(run.packets.values()):
        return DONE
    first = next(iter(run.packets.values())).step
    outcome = run.outcome(first.node)
    message = f"No packet completed. {first.title} failed. {outcome.message}"
    return failed(failure(first.failure_code(outcome), message))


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
        return failed(failure(FailureCode.WORKSPACE_UNAVAILABLE, message, final=True))

    verdict = later.step.review.verdict if later.step.review else None
    review = Review(
        verdict=verdict, conflicts_with=earlier, rejected=later.outcome.text, patch=later.outcome.patch
    )
    redone = again(run, later)
    needs = list(dict.fromkeys([*redone.needs, *map(packet_node, earlier)]))
    # These made no call, so they are tried again as they stand.
    deferred = [name for name, node in run.nodes.items() if node.step.packet and _collision_of(node)]
    downstream = run.downstream([later.step.node]).difference(deferred)
    steps = [redone.but(review=review, needs=needs)]
    steps += [again(run, node) for name, node in run.packets.items() if name in downstream and node.outcome]
    run.notices.append(
        f"Packet '{collision.later}' conflicted with {listed(earlier)} in {where}, and was redone on top."
    )
    return Move("conflict", steps, revive=deferred)
