"""What is stored about steps and their run. Texts appear as digests. The kinds are in `rules/kinds`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from okstra_workers.model.base import Document, digest_of, empty_list
from okstra_workers.model.calls import Allowance
from okstra_workers.model.checkpoints import Carried
from okstra_workers.model.checks import Collision, GateRun, Trial
from okstra_workers.model.outcome import Gist
from okstra_workers.model.pins import GatePin, Setup
from okstra_workers.model.receipt import Failure, RoleRecord

ReadText = Callable[[str], str]
"""Gives the text stored under a digest."""

ANY_WORKER = "any"
"""The capability that every worker has."""
SANDBOX = "sandbox"
"""Every worker offers it, and one without a sandbox then refuses it, with the remedy."""


def gate_capability(name: str) -> str:
    return f"gate:{digest_of(name)[-16:]}"


def capability_for_gate(setup: Setup, name: str) -> str:
    """Until a configured gate is pinned, any worker that has its name will do."""
    return setup.gate_pins[name].capability if name in setup.gate_pins else gate_capability(name)


class Preflight(Document):
    """What a worker found of a gate before any call."""

    pin: GatePin | None = None
    baseline: Trial | None = None


def baseline_of(setup: Setup, gate: str, read: ReadText) -> Trial | None:
    stored = setup.baselines.get(gate)
    return Preflight.model_validate_json(read(stored)).baseline if stored else None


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
    ignored: list[str] = empty_list()
    patches: list[PatchRef] = empty_list()
    """What a checkout needs to hold this result: the patches upstream, in order, and then its own."""
    seen: str | None = None
    """The files that this packet and those upstream have read or written."""
    evidence: str | None = None
    gate: GateRun | None = None
    earlier_gates: dict[str, GateRun] = Field(default_factory=dict)
    """Those of a packet's gates that it passed before `gate`."""
    collision: Collision | None = None
    run_id: str | None = None
    """The run that made it, if another did: an item's own, or one that is reused."""
    reused: bool = False
    basis: str | None = None
    """Of a try that ran beside others: a digest of the handoffs and instructions that it was made on."""
    last_try: str | None = None
    """Of a packet that failed with a try that nothing follows: the digest of that `Try`."""

    def taken_from(self, run_id: str) -> "Outcome":
        """As a later run takes it over. Gates are run again."""
        fields = {"run_id": self.run_id or run_id, "reused": True, "gate": None, "earlier_gates": {}}
        return self.model_copy(update=fields | {"last_try": None})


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
    upstream: list[str] | None = None
    """The patches that `patch` was made on. None stands for the step's own."""
    was_blocked: bool = False


class Review(Document):
    """Why a step is done again: a verdict, a conflict or a revision, or else a change upstream."""

    verdict: str | None = None
    conflicts_with: list[str] = empty_list()
    rejected: str | None = None
    patch: str | None = None
    upstream: list[str] | None = None
    """The patches that `patch` was made on."""
    refused_paths: list[str] | None = empty_list()
    """The tests and settings that go back to what they were. With None, all files do."""
    is_revision: bool = False
    must_change: bool = False
    """Whether `patch`, as it stands, needs a reason."""


class Try(Document):
    """One of a packet's `candidates` that is finished, and is not the packet's work."""

    number: int
    state: Literal["rejected", "failed", "spare"]
    """One that failed gave no reply. A spare one was not chosen, and may yet stand in."""
    outcome: Outcome
    gates: dict[str, GateRun] = Field(default_factory=dict)
    """The packet's and the job's, as far as they ran on it."""
    why: str = ""
    node: str | None = None
    """Its own, if it ran beside others."""
    review: Review | None = None
    """What an escalation is told of it, where a round's verdict rejected it."""
    settled_at: int | None = None
    """Where that verdict holds for its patch whoever makes it: how many instructions the run had."""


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
    fault: str | None = None
    """What was wrong with the worker's machine while the reply was made."""
    unchecked_in: str | None = None
    """The call's folder, if the reply's citations are yet to be looked up."""
    carried: Carried | None = None
    progressed: bool = False
    """Whether the call added to a checkpoint: its model answered, or a file changed."""


class Tries(Document):
    """A step's failures that were not the model's answer."""

    failed: int = 0
    lost: int = 0
    stalled: int = 0
    faults: int = 0
    continued: int = 0
    """How often it ran out of time, turns or context, and went on."""
    renewed: int = 0
    """How often progress has set `failed` back."""
    withheld: Carried | None = None
    """What the next attempt is not given of its checkpoint. Without the files it gets nothing."""
    kept: Result | None = None
    """A reply that is paid for and unchecked. The next attempt checks it, and calls no model."""
    seen: str | None = None
    """The files that those attempts read."""


class RunState(Document):
    phase: str = "new"
    """A row of the lifecycle's table."""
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
    gist: Gist | None = None
    """Of that data, so that a list of runs need not read it."""
    summary_level: int = 0
    mining: str | None = None
    """Of an evaluation, the digest of its `Mining`, once the tasks are found."""
    combined: str | None = None
    """The outcome of the last combining of patches."""
    no_change: bool = False
    """Whether its writing packets all found that nothing needs changing."""
    rejected_patches: dict[int, list[str]] = Field(default_factory=dict)
    """By round, the digests of the patches that verifiers found fault with."""
    heard: int = 0
    """How many instructions the run had when the work that is next to be judged was begun."""
    free_rounds: list[int] = empty_list()
    """Those that failed after a newer instruction, and so are no rung of the ladder."""
    try_rounds: list[int] = empty_list()
    """Those after which a packet with `candidates` went on. They are not among a run's three."""


@dataclass(frozen=True)
class Retry:
    tries: Tries
    delay: float = 0
