"""What the rules and the ledger say to each other. Texts appear as digests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from okstra_workers.contracts.base import Document
from okstra_workers.contracts.codes import Access, Mode
from okstra_workers.contracts.job import Budget, Packet
from okstra_workers.contracts.receipt import Failure, RoleRecord

ReadText = Callable[[str], str]
"""Gives the text stored under a digest."""

ANY_WORKER = "any"
"""The capability that every worker has."""

Stage = Literal["workspace", "plan", "packet", "synthesis", "verify"]


class Refusal(Document):
    """A reply that code refused, and why."""

    reply: str | None
    problems: list[str]


class Review(Document):
    """The verdict that a step answers, and the text that it rejected."""

    verdict: str
    rejected: str | None = None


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
    needs: list[str] = []
    hold: int = 0
    """How many later calls the budget must still cover."""
    access: Access = "none"
    packet: Packet | None = None
    escalated: bool = False
    refusal: Refusal | None = None
    review: Review | None = None

    @property
    def title(self) -> str:
        if self.packet:
            return f"Packet '{self.packet.packet_id}'"
        return "The verifier" if self.stage == "verify" else f"The {self.stage}"


class Result(Document):
    """How a step's latest attempt ended, before the rules have read it."""

    text: str | None = None
    model: str | None = None
    error_class: str | None = None
    message: str = ""
    final: bool = False
    """The ledger would not admit the step, so there is no point in a retry."""
    files_read: list[str] | None = None


class Outcome(Document):
    """What the rules made of a step."""

    status: Literal["accepted", "refused", "failed"]
    text: str | None = None
    claimed_status: str | None = None
    error_class: str | None = None
    message: str = ""


class Tries(Document):
    """A step's failures that were not the model's answer."""

    failed: int = 0
    lost: int = 0
    stalled: int = 0


class RunState(Document):
    phase: Literal["new", "prepare", "plan", "packets", "synthesis", "verify"] = "new"
    round: int = 1
    request: str
    setup: str | None = None
    roles: list[RoleRecord] = []
    verdicts: list[str] = []
    output: str | None = None


@dataclass(frozen=True)
class Node:
    """A plan, packet, synthesis or vote, as its current step leaves it."""

    step_id: str
    step: Step
    outcome: Outcome | None = None
    started: bool = False
    """Whether any attempt of the current step began."""


@dataclass(frozen=True)
class Retry:
    tries: Tries
    delay: float = 0


@dataclass(frozen=True)
class Terms:
    """What admission enforces for a run, and the names it uses to say what is missing."""

    budget: Budget
    capability_names: dict[str, str]


@dataclass(frozen=True)
class Change:
    """One decision, which the ledger applies whole or not at all."""

    outcome: Outcome | None = None
    retry: Retry | None = None
    steps: Sequence[Step] = ()
    """Each supersedes its node's current step."""
    revive: Sequence[str] = ()
    """Nodes whose failed step gets fresh attempts."""
    chord: Sequence[str] = ()
    """The nodes that are the headers of a new chord."""
    state: RunState | None = None
    terms: Terms | None = None
    halt: Failure | None = None
    """Start nothing more; end with this failure once running steps have finished."""
    end: Literal["passed", "unverified"] | Failure | None = None
    texts: Sequence[str] = ()
    notices: Sequence[str] = ()
    events: Sequence[tuple[str, str]] = ()
    """Pairs of type and message."""
