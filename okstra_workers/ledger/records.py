"""What the ledger hands out and takes in."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PlainSerializer

from okstra_workers.model.base import Document
from okstra_workers.model.calls import Allowance, CallResult, PlanUse, Usage
from okstra_workers.model.checkpoints import Carried, Checkpoint, Conversation, Instruction
from okstra_workers.model.checks import Findings
from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.model.offers import Offer
from okstra_workers.model.pins import ModelPin
from okstra_workers.model.receipt import Failure
from okstra_workers.model.step import Outcome, RunState, Tries
from okstra_workers.rules.step import Node, Step, Unmade
from okstra_workers.rules.stored_steps import parse_step
from okstra_workers.store.transcript_pages import Written


class ChordMember(Document):
    id: str
    size: int
    index: int
    opens: bool
    """True for the first header that is sent, which sets the chord's size."""


class Grant(Document):
    """A reservation, whose message must now be sent to its worker."""

    run: str
    attempt: str
    worker: str
    shown: str
    """What monitors show as the task's arguments."""
    chord: ChordMember | None = None


class Ticket(Document):
    """A worker's proof of a claim. It is enough to restore the attempt if Redis loses it."""

    run: str
    step: str
    seal: str
    attempt: str
    worker: str
    worker_name: str
    cap: str
    model: str | None = None
    account: str
    started_at: int
    heard: int = 0
    """How many instructions the run had at the claim."""


class Saved(Document):
    """A checkpoint on its way to the ledger."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    checkpoint: Checkpoint
    patch: str = ""
    """Empty where the node's last checkpoint has the same."""
    conversation: Conversation | None = None
    pieces: list[bytes] = []
    """Those of the conversation's that the node's last checkpoint lacks."""
    usage: Usage | None = None
    """The attempt's, so far."""


class Report(Document):
    """A finished call, as it waits on a worker's disk."""

    format: Literal[1, 2] = 2
    ticket: Ticket
    result: CallResult
    findings: Findings | None = None
    uncalled: bool | None = None
    """No model was called, so it is not listed as a call."""
    fault: str | None = None
    unchecked_in: str | None = None
    carried: Carried | None = None
    progressed: bool = False
    """All four as in `Result`."""
    saved: Saved | None = None
    """Its last checkpoint, where the ledger does not have that yet."""
    transcript: Written | None = None


class Progress(Document):
    ticket: Ticket
    progress_ago_ms: int | None = None
    activity: str | None = None
    usage: Usage | None = None
    plan_use: list[PlanUse] | None = None
    waits_for: str | None = None
    """What its result cannot be delivered without."""


def _as_offers(stored: object) -> object:
    return json.loads(stored) if isinstance(stored, str) else stored


def _offers_as_json(offers: list[Offer]) -> str:
    return json.dumps([offer.model_dump() for offer in offers])


class Advert(Document):
    """What a worker offers."""

    id: str
    name: str
    host: str
    pid: int
    scope: str
    slots: int
    lease_ms: int
    started_at: int
    offers: dict[str, str]
    """Capability to account."""
    model_names: dict[str, str]
    """Capability to the model's name."""
    gates: dict[str, str] = {}
    """Name to capability."""
    refusals: dict[str, str] = {}
    """Capability to why this worker cannot run that gate. Where no other can, a step fails with it."""
    vendor_models: dict[str, str] = {}
    """Capability to the vendor's model, which a limit may pause alone."""
    allow_overage: dict[str, bool] = {}
    """The capabilities that this worker's configuration lets run into paid overage."""
    caps: dict[str, int]
    """Account to the max_parallel that this worker states."""
    pins: dict[str, str]
    """Model name to its pin, as JSON that Lua leaves alone."""
    forges: Annotated[list[Offer], BeforeValidator(_as_offers), PlainSerializer(_offers_as_json)] = []
    """Where it may deliver, and for whom. Stored as JSON that Lua leaves alone."""
    out: str | None = None
    """Why it takes no steps for now. Each heartbeat sets this."""

    @property
    def models(self) -> dict[str, ModelPin]:
        return {name: ModelPin.model_validate_json(pin) for name, pin in self.pins.items()}


class About(Document):
    task: str
    labels: dict[str, str] = {}
    is_evaluation: bool = False


class StoredAttempt(Document):
    id: str
    run: str | None = None
    """Set where it is read through a batch."""
    step: str
    worker_name: str
    cap: str
    model: str | None = None
    paid: bool = False
    status: str
    reported: bool = False
    rank: int = 0
    started_at: int = 0
    finished_at: int | None = None
    progress_at: int | None = None
    activity: str | None = None
    action: str | None = None
    error_class: str | None = None
    message: str | None = None
    usage: Usage | None = None
    model_id: str | None = None
    prompt: str | None = None
    output: str | None = None
    log: str | None = None
    continues: str | None = None


class StoredBudget(Document):
    """A run's present limits, which `resume` may have raised."""

    usd: float | None = None
    tokens: int | None = None
    per_packet_usd: float | None = None


class StoredRun(Document):
    id: str
    scope: str
    tenant: str
    batch: str | None = None
    batch_step: str | None = None
    batch_epoch: int | None = None
    status: str
    epoch: int
    version: int
    submitted_at: int
    finished_at: int | None = None
    failure: Failure | None = None
    halt: Failure | None = None
    blocked: str | None = None
    person: str | None = None
    """What it waits for from a person."""
    imported: bool = False
    pruning: bool = False
    expired: bool = False
    """Whether its bulk is gone, with that of its items."""
    unmade: Unmade | None = None
    names: dict[str, str]
    packets: dict[str, int]
    usage: Usage
    calls: int
    measured: int
    costs: dict[str, float] = {}
    tokens: dict[str, float] = {}
    """Each is a budget's sample: the `sum` over those `calls` that reported it."""
    has_patch: bool = False
    """Whether any of its checkpoints or results has had a patch. A run of format 1 does not say."""
    delivery: str | None = None
    """The run that holds its delivery."""
    unchecked: bool = False
    """Whether it may not start until its delivery's target has been checked."""
    deliveries: dict[str, int] | None = None
    """Of a batch: how many stand so, by the names of `DeliveryCounts`, and `bySubmitter`."""
    delivers_by: Literal["fleet", "submitter"] | None = None
    """Of a batch whose job has `deliver`: who will carry what it has yet to start."""
    webhook_failure: str | None = None
    count: dict[str, int] = {}
    """Its steps, by state."""
    budget: StoredBudget = Field(default_factory=StoredBudget)
    default_budget: dict[str, Any] | None = None
    frozen_delivery: str | None = None
    """Of an imported run: its `DeliveryRecord`, as it was when the run was exported."""


class Pause(Document):
    name: str
    model: str | None = None
    """The vendor's, if it alone is paused on that account."""
    ends: int
    error_class: str
    message: str


class Wait(Document):
    """Why ready steps are not admitted: a pause, or else no live worker with the capability."""

    cap: str
    limit: Pause | None = None
    lack: dict[str, Any] | None = None
    """Of room in Redis, as `lack_of_room` gives it."""
    fault: str | None = None
    """What is awaited, where a fault of the workers' machines or of the store is in the way."""
    delivery: dict[str, Any] | None = None
    """A `StoredDelivery`'s fields, where a run is held for it."""
    turn: str | None = None
    """The `waiting_reason`, where steps only wait their turn. `fault` then has the words."""


def _readable(checkpoint: object) -> Checkpoint | None:
    try:
        return Checkpoint.model_validate(checkpoint) if checkpoint else None
    except ValueError:
        return None


@dataclass(frozen=True)
class Work:
    """All that a worker needs to run or to judge a step."""

    run_id: str
    epoch: int
    state: RunState
    step_id: str
    step: Step
    stored_tries: str | None
    inputs: Sequence[Node]
    child: str | None = None
    """The run that was last started for the step's item."""
    checkpoint: Checkpoint | None = None
    """Its node's."""
    told: Sequence[Instruction] = ()

    @property
    def tries(self) -> Tries:
        return Tries.model_validate_json(self.stored_tries or "{}")

    @classmethod
    def parse(cls, data: dict[str, Any]) -> "Work":
        inputs = [
            Node(step_id, parse_step(spec), Outcome.model_validate_json(outcome))
            for step_id, spec, outcome in data["inputs"]
        ]
        return cls(
            run_id=data["run"],
            epoch=data["epoch"],
            state=RunState.model_validate_json(data["state"]),
            step_id=data["step"],
            step=parse_step(data["spec"]),
            stored_tries=data.get("tries"),
            inputs=inputs,
            child=data.get("child"),
            checkpoint=_readable(data.get("checkpoint")),
            told=[Instruction.model_validate_json(stored) for stored in data["told"]],
        )


@dataclass(frozen=True)
class Claim:
    ticket: Ticket
    work: Work
    allowances: Sequence[Allowance] = ()


@dataclass(frozen=True)
class Moved:
    """What a script left for its caller to do."""

    grants: Sequence[Grant] = ()
    undecided: Sequence[tuple[str, str | None]] = ()
    """Pairs of run and step; no step stands for a quiet run."""
    final: bool = False
    """Whether the step's node has its final outcome."""
    dead_workers: Sequence[str] = ()


@dataclass(frozen=True)
class StoredSummary:
    run: StoredRun
    about: About
    state: RunState
    running: Sequence[tuple[StoredAttempt, Step]] = ()
    waits: Sequence[Wait] = ()
    moving: bool = False
    delivery: DeliveryRecord | None = None


@dataclass(frozen=True)
class StoredWorker:
    advert: Advert
    draining: bool
    suspended: list[str]
    running: list[tuple[str, StoredAttempt, Step]]
    """Each with its run's id."""


@dataclass(frozen=True)
class WholeRun:
    """A run at one instant."""

    run: StoredRun
    state: RunState
    nodes: dict[str, Node]
    steps: Mapping[str, Step]
    outcomes: Mapping[str, Outcome]
    children: dict[str, str]
    """By step: the run that was last started for its item."""
    step_states: dict[str, str]
    attempts: list[StoredAttempt]
    notices: list[str]
    told: Sequence[Instruction] = ()

    @property
    def is_quiet(self) -> bool:
        busy = {"running", "undecided", "delegated"} | (set() if self.run.halt else {"ready", "delayed"})
        waits = self.run.finished_at or self.run.person or self.run.unchecked
        return not waits and busy.isdisjoint(self.step_states.values())
