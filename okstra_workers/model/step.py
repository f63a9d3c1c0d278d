"""What the rules and the ledger say to each other. Texts appear as digests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from okstra_workers.model.base import Document, digest_of, empty_list
from okstra_workers.model.calls import Allowance, DefaultBudget
from okstra_workers.model.checks import Collision, GateRun
from okstra_workers.model.codes import Access, Mode
from okstra_workers.model.job import Budget, Packet
from okstra_workers.model.receipt import Failure, RoleRecord

ReadText = Callable[[str], str]
"""Gives the text stored under a digest."""

ANY_WORKER = "any"
"""The capability that every worker has."""

Stage = Literal[
    "workspace",
    "setup",
    "plan",
    "packet",
    "combine",
    "gate",
    "synthesis",
    "critic",
    "verify",
    "listing",
    "item",
]
_MODEL_STAGES = frozenset({"plan", "packet", "synthesis", "critic", "verify"})
_TITLES = {"combine": "Combining the patches", "verify": "The verifier"}


def gate_capability(name: str) -> str:
    return f"gate:{digest_of(name)[-16:]}"


class PatchRef(Document):
    packet_id: str
    member: str | None = None
    """Who made it, where the packet is a team's."""
    digest: str
    paths: list[str]


class Outcome(Document):
    """What the rules made of a step. Only `accepted` and `failed` settle its node.

    A `gated` handoff goes on to a gate, a team's `planned` packet to its members, and a `deferred` step waits
    for a conflict to be resolved.
    """

    status: Literal["accepted", "refused", "failed", "gated", "planned", "deferred"]
    text: str | None = None
    claimed_status: str | None = None
    error_class: str | None = None
    message: str = ""
    budget_limit: str | None = None
    data: str | None = None
    patch: str | None = None
    changed: list[str] = empty_list()
    deleted: list[str] = empty_list()
    patches: list[PatchRef] = empty_list()
    """What a checkout needs to hold this result: the patches upstream, in order, and then its own."""
    seen: str | None = None
    """The files that this packet and those upstream have read or written."""
    evidence: str | None = None
    gate: GateRun | None = None
    collision: Collision | None = None
    run_id: str | None = None
    """The run that made it, if another did: an item's own, or one that is reused."""
    reused: bool = False


class Item(Document):
    number: int
    values: dict[str, str]


class ItemEnding(Document):
    run: str
    failure: Failure | None = None
    output: str | None = None
    data: str | None = None


class Refusal(Document):
    """A reply that code refused, and why."""

    reply: str | None
    problems: list[str]
    patch: str | None = None


class Review(Document):
    """Why a step is done again: a verdict, or a conflict with other packets' patches."""

    verdict: str | None = None
    conflicts_with: list[str] = empty_list()
    rejected: str | None = None
    patch: str | None = None


class Step(Document):
    """One immutable unit of work. A repair, redo or escalation is a new step for the same node."""

    node: str
    stage: Stage
    mode: Mode = "first"
    round: int = 1
    role: str = ""
    model: str | None = None
    capability: str = ANY_WORKER
    fallback: str | None = None
    """The capability that takes over while the first one's accounts are paused."""
    needs: list[str] = empty_list()
    hold: int = 0
    """How many later calls the budget must still cover."""
    access: Access = "none"
    shell_commands: list[str] = empty_list()
    mcp_grants: list[str] = empty_list()
    granted_to: str | None = None
    """The model whose settings say what `mcp_grants` stand for."""
    packet: Packet | None = None
    escalated: bool = False
    refusal: Refusal | None = None
    review: Review | None = None
    seen: str | None = None
    """The files that this packet's earlier steps have read or written."""
    gate: str | None = None
    candidate: Outcome | None = None
    """For a packet's gate: what the packet's outcome will be if its gates pass."""
    plan: str | None = None
    """For a verifier that reads the plan, and not the output."""
    team: str | None = None
    """For a member's packet: the id of its team's."""
    item: Item | None = None
    sources: list[str] = empty_list()
    """For a batch's summary: the results to sum up."""
    partial: bool = False
    """Whether that summary is one of several."""

    @property
    def is_listed(self) -> bool:
        """Whether its node is one of the run's own packets."""
        return self.packet is not None and self.team is None

    @property
    def is_managers(self) -> bool:
        return self.packet is not None and self.stage in ("plan", "synthesis")

    @property
    def calls_a_model(self) -> bool:
        return self.stage in _MODEL_STAGES

    @property
    def title(self) -> str:
        if self.gate:
            subject = f" on packet '{self.packet.packet_id}'" if self.packet else ""
            return (
                f"The set-up of gate '{self.gate}'"
                if self.stage == "setup"
                else f"Gate '{self.gate}'{subject}"
            )
        if self.packet:
            kind = "Item" if self.item else f"The {self.stage} of team" if self.is_managers else "Packet"
            return f"{kind} '{self.packet.packet_id}'"
        return "The plan's verifier" if self.plan else _TITLES.get(self.stage, f"The {self.stage}")


class Result(Document):
    """How a step's latest attempt ended, before the rules have read it."""

    text: str | None = None
    findings: str | None = None
    item: ItemEnding | None = None
    model: str | None = None
    error_class: str | None = None
    message: str = ""
    final: bool = False
    """The ledger would not admit the step, so there is no point in a retry."""
    exhausted: Allowance | None = None
    """The budget that stopped the call, or would not admit it."""


class Tries(Document):
    """A step's failures that were not the model's answer."""

    failed: int = 0
    lost: int = 0
    stalled: int = 0
    seen: str | None = None
    """The files that those attempts read."""


Phase = Literal[
    "new",
    "prepare",
    "preflight",
    "plan",
    "questions",
    "review",
    "approval",
    "packets",
    "combine",
    "gates",
    "synthesis",
    "critic",
    "verify",
    "listing",
    "items",
    "summaries",
]


class RunState(Document):
    phase: Phase = "new"
    round: int = 1
    request: str
    setup: str | None = None
    roles: list[RoleRecord] = empty_list()
    plan: str | None = None
    plan_by_user: bool = False
    plan_passed: bool = False
    plan_approved: bool = False
    plan_verdicts: list[str] = empty_list()
    verdicts: list[str] = empty_list()
    output: str | None = None
    data: str | None = None
    summary_level: int = 0
    combined: str | None = None
    """The outcome of the last combining of patches."""


@dataclass(frozen=True)
class Node:
    """A plan, packet, synthesis or vote, as its current step leaves it."""

    step_id: str
    step: Step
    outcome: Outcome | None = None
    started: bool = False
    """Whether any attempt of the current step began."""

    @property
    def called(self) -> bool:
        """Whether the current step, or the one whose handoff it gates, has called its model."""
        return self.started or self.step.candidate is not None


@dataclass(frozen=True)
class Retry:
    tries: Tries
    delay: float = 0


@dataclass(frozen=True)
class Terms:
    """What admission enforces for a run, and the names it uses to say what is missing."""

    budget: Budget
    default_budget: DefaultBudget | None
    capability_names: dict[str, str]


@dataclass(frozen=True)
class Change:
    """One decision, which the ledger applies whole or not at all."""

    outcome: Outcome | None = None
    retry: Retry | None = None
    steps: Sequence[Step] = ()
    """Each supersedes its node's current step."""
    presets: Mapping[str, Outcome] = field(default_factory=dict)
    """Outcomes for some of those steps, by node, each after those that it needs."""
    delegate: bool = False
    """The decided step now waits for its item's run."""
    revive: Sequence[str] = ()
    """Nodes whose step stays, but waits for its needs again and gets fresh attempts."""
    chord: Sequence[str] = ()
    """The nodes that are the headers of a new chord."""
    state: RunState | None = None
    terms: Terms | None = None
    halt: Failure | None = None
    """Start nothing more; end with this failure once running steps have finished."""
    end: Literal["passed", "unverified"] | Failure | None = None
    wait: Literal["answers", "approval"] | None = None
    """Do nothing until a person has given this."""
    texts: Sequence[str] = ()
    notices: Sequence[str] = ()
    events: Sequence[tuple[str, str]] = ()
    """Pairs of type and message."""
