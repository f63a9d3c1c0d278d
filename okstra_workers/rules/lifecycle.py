"""A run's lifecycle, as one table: its phase and an event give the next phase.

When a run enters a phase, the phase's module `begin`s it, with steps or by waiting for a person. Once those
are over, the module `conclude`s it with an event. A phase that has nothing to do gives its event at once.
A run that fails or is cancelled keeps its phase, and `resume` goes on from there.
"""

from typing import Protocol

from okstra_workers.rules import approval, packets, questions
from okstra_workers.rules.kinds import (
    combine,
    critic,
    gate,
    gate_setup,
    item,
    listing,
    member,
    packet,
    packet_gate,
    plan,
    plan_review,
    summary,
    synthesis,
    team_join,
    team_plan,
    vote,
    workspace,
)
from okstra_workers.rules.run import Move, Run
from okstra_workers.rules.step import Change, Step


class PhaseRules(Protocol):
    def begin(self, run: Run) -> Change | Move: ...

    def conclude(self, run: Run) -> Change | Move: ...


class Phase:
    """A row: the phase's name, its module, the kinds of step that run in it, and where its events lead."""

    def __init__(self, name: str, rules: PhaseRules, *kinds: type[Step], **events: str) -> None:
        self.name, self.rules, self.kinds, self.events = name, rules, kinds, events


_PACKET_KINDS = (
    packet.PacketStep,
    packet_gate.PacketGate,
    team_plan.TeamPlan,
    member.Member,
    team_join.TeamJoin,
)

# `done` leads to the next row unless the row says otherwise, and `failed` always ends the run.
TABLE = [
    Phase("prepare", workspace, workspace.PinWorkspace, batch="listing"),
    Phase("preflight", gate_setup, gate_setup.GateSetup),
    Phase("plan", plan, plan.PlanStep),
    Phase("questions", questions, answers_differ="plan"),
    Phase("review", plan_review, plan_review.PlanReview, rejected="plan"),
    Phase("approval", approval, edited="review"),
    Phase("packets", packets, *_PACKET_KINDS, conflict="packets"),
    Phase("combine", combine, combine.Combine, conflict="packets"),
    Phase("gates", gate, gate.JobGate, rejected="packets"),
    Phase("synthesis", synthesis, synthesis.Synthesis),
    Phase("critic", critic, critic.Critic),
    Phase(
        "verify",
        vote,
        vote.VoteStep,
        done="passed",
        unchecked="unverified",
        rejected="packets",
        rewrite="synthesis",
    ),
    Phase("listing", listing, listing.Listing),
    Phase("items", item, item.ItemStep),
    Phase("summaries", summary, summary.Summary, done="passed", unchecked="unverified", partial="summaries"),
]


def transitions() -> dict[str, dict[str, str]]:
    """By phase and event: the next phase, or the status with which the run ends."""
    names = ["new", *(phase.name for phase in TABLE), "passed"]
    events = [{}, *(phase.events for phase in TABLE)]
    return {
        name: {"done": following, **own, "failed": "failed"}
        for name, following, own in zip(names, names[1:], events, strict=False)
    }


def after(phase: str, event: str) -> str:
    try:
        return transitions()[phase][event]
    except KeyError:
        raise ValueError(f"The lifecycle has no event '{event}' in phase '{phase}'.") from None


def rules_of(phase: str) -> PhaseRules:
    return {row.name: row.rules for row in TABLE}[phase]


KINDS = {kind.kind: kind for phase in TABLE for kind in phase.kinds}
"""The union of steps, by tag."""
