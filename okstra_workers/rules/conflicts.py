"""Where two patches conflict, the later packet is redone on top of the earlier."""

from okstra_workers.model.checks import Collision
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.step import Change, Review
from okstra_workers.rules import steps
from okstra_workers.rules.audit import listed
from okstra_workers.rules.failures import failure
from okstra_workers.rules.run import Run


def resolve(run: Run, collision: Collision) -> Change:
    """Each resolution orders two packets that were not ordered, so there is an end to them."""
    later = run.nodes[steps.packet_node(collision.later)]
    assert later.outcome
    underneath = {patch.packet_id for patch in later.outcome.patches}
    earlier = [name for name in collision.touching if name not in underneath]
    earlier = earlier or [name for name in collision.before if name not in underneath]
    where = listed(collision.paths)
    if not earlier:
        message = f"The patch of packet '{collision.later}' no longer applies to {where}."
        return Change(end=failure(FailureCode.WORKSPACE_UNAVAILABLE, message, final=True))

    verdict = later.step.review.verdict if later.step.review else None
    review = Review(
        verdict=verdict, conflicts_with=earlier, rejected=later.outcome.text, patch=later.outcome.patch
    )
    needs = list(dict.fromkeys([*later.step.needs, *map(steps.packet_node, earlier)]))
    redone = {
        later.step.node: run.again(later, run.state.round).model_copy(
            update={"review": review, "needs": needs}
        )
    }
    downstream = run.downstream(redone)
    ended = {name: node for name, node in run.packets.items() if node.outcome}
    # These made no call, so they are tried again as they stand.
    deferred = [name for name, node in ended.items() if node.outcome and node.outcome.status == "deferred"]
    redone |= {
        name: run.again(ended[name], run.state.round)
        for name in ended
        if name in downstream and name not in deferred
    }
    notice = (
        f"Packet '{collision.later}' conflicted with {listed(earlier)} in {where}, and was redone on top."
    )
    return Change(
        state=run.moved(phase="packets").state, steps=list(redone.values()), revive=deferred, notices=[notice]
    )
