"""What `resume` reopens. It pays only for what is unfinished, and never for a second escalation."""

from okstra_workers.model.step import Change, Node, Step
from okstra_workers.rules import steps
from okstra_workers.rules.agents import model_for
from okstra_workers.rules.run import Run, accepted_text


def reopen(run: Run) -> Change:
    failed = {name: node for name, node in run.nodes.items() if _worth_retrying(run, node)}
    # A step that the model never answered is tried again as it stands.
    revive = [name for name, node in failed.items() if node.outcome and node.outcome.text is None]
    fresh = [_from_the_start(run, node.step) for name, node in failed.items() if name not in revive]
    # These were told that an optional packet had failed, and must now wait for it again.
    waiting = [
        name
        for name, node in run.nodes.items()
        if name not in failed and node.step.packet and not failed.keys().isdisjoint(node.step.needs)
    ]
    chord = [node.step.node for node in run.votes if not accepted_text(node)]
    return Change(revive=[*revive, *waiting], steps=fresh, chord=chord)


def _worth_retrying(run: Run, node: Node) -> bool:
    step = node.step
    if not node.outcome or node.outcome.status != "failed" or step.stage == "critic":
        return False
    if step.item:
        return run.state.phase == "items"
    if step.team and step.packet and not step.packet.required:
        return False  # its team has gone on without it
    if step.stage == "verify" and not step.plan:
        return step.round == run.state.round and run.state.phase == "verify"
    if step.packet is None or step.packet.required:
        return True
    # Paid work that was built on an optional packet's failure stands.
    return run.state.phase == "packets" and not any(_began(run.nodes[n]) for n in run.downstream([step.node]))


def _began(node: Node) -> bool:
    return node.called or node.step.mode in ("repair", "escalation") or node.step.stage == "synthesis"


def _from_the_start(run: Run, step: Step) -> Step:
    mode = "first" if step.round == 1 or step.stage == "verify" else "corrective"
    fresh = steps.ungated(run.setup, step).model_copy(update={"mode": mode, "refusal": None})
    if step.packet is None or step.is_managers:
        return fresh
    return steps.staffed(run.setup, fresh, "worker", model_for(run.setup, step.packet))
