"""What `resume` reopens. It pays only for what is unfinished, and never for a second escalation."""

from okstra_workers.rules.kinds.team_join import TeamJoin
from okstra_workers.rules.kinds.vote import VoteStep
from okstra_workers.rules.run import Run
from okstra_workers.rules.step import Change, Node


def reopen(run: Run) -> Change:
    failed = {name: node for name, node in run.nodes.items() if _worth_retrying(run, node)}
    # A step that the model never answered is tried again as it stands.
    revive = [name for name, node in failed.items() if node.outcome and node.outcome.text is None]
    fresh = [
        node.step.behind(run.setup).restarted(run.setup)
        for name, node in failed.items()
        if name not in revive
    ]
    # These were told that an optional packet had failed, and must now wait for it again.
    waiting = [
        name
        for name, node in run.nodes.items()
        if name not in failed and node.step.packet and not failed.keys().isdisjoint(node.step.needs)
    ]
    chord = [node.step.node for node in run.of_this_round(VoteStep) if not node.accepted_text]
    return Change(revive=[*revive, *waiting], steps=fresh, chord=chord)


def _worth_retrying(run: Run, node: Node) -> bool:
    step = node.step
    if not (node.outcome and node.outcome.status == "failed" and step.is_resumed(run.state)):
        return False
    if not step.is_optional:
        return True
    # Paid work that was built on an optional packet's failure stands.
    return run.state.phase == "packets" and not any(_began(run.nodes[n]) for n in run.downstream([step.node]))


def _began(node: Node) -> bool:
    return node.called or node.step.mode in ("repair", "escalation") or isinstance(node.step, TeamJoin)
