"""What users read about runs and workers."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from okstra_workers.model.accounts import Paused
from okstra_workers.model.base import Document, empty_list
from okstra_workers.model.calls import Usage
from okstra_workers.model.checks import Evidence, Proof, Verdict
from okstra_workers.model.delivery import DeliveryCounts, DeliveryRecord
from okstra_workers.model.job import Packet
from okstra_workers.model.outcome import Asked, Gist
from okstra_workers.model.pins import LOCAL_TENANT, Clarification, Decision, EarlierRun, FilledSlot, Onto


class Failure(Document):
    code: str
    message: str
    resumable: bool
    budget_limit: str | None = None
    """With `budget_exceeded`: which limit it was."""
    error_class: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """Of an evaluation's item: the error of the step that ended it, if that was no answer of a model's."""


class WorkspaceRecord(Document):
    digest: str
    commit: str | None = None
    path: str | None = None
    """The folder on the submitter's machine."""
    folder: str = ""
    """Its place below the top of a repository that has a remote: empty, or ending in a slash."""
    repo: str | None = None
    is_past: bool = False
    """Whether the files were those of an earlier commit of that workspace, as for an evaluation's task."""


class RoleRecord(Document):
    """One model that gets the task, and in which role."""

    role: str
    """worker, lead, planner, synthesis, verifier, packet (named by one) or fallback."""
    model: str
    runtime: str
    model_id: str | None = None
    effort: str | None = None
    vendor: str


class CandidateRecord(Document):
    """One try of a packet that has `candidates`."""

    number: int
    outcome: str
    """running, accepted, rejected, failed (it gave no reply), not_chosen or unfinished."""
    chosen: bool = False
    """Whether it is the packet's work. None is, where that comes from the escalation."""
    why: str | None = None
    """Why it is not."""
    patch: str | None = None
    proof: dict[str, Proof] = {}
    """By gate, of those that ran on it."""


class PacketRecord(Document):
    packet_id: str
    number: int | None = None
    """Its place among the run's packets, from 1."""
    status: str
    """pending, running, completed or failed. If the run ended first: cancelled where work on it had begun,
    else not_run. An evaluation's graded item: solved or unsolved."""
    objective: str
    done_when: list[str] = empty_list()
    needs: list[str] = empty_list()
    required: bool = True
    handoff: str | None = None
    claimed_status: str | None = None
    """completed, partial, no_change, blocked, failed or unstated."""
    data: Any = None
    patch: str | None = None
    escalated: bool = False
    candidates: list[CandidateRecord] = empty_list()
    """Its tries, where it may have several."""
    error: str | None = None
    agent: str | None = None
    reused_from: str | None = None
    """The run that paid for it."""
    item: dict[str, str] | None = None
    """In a batch, each packet is an item, and its handoff the output of that item's run."""
    run_id: str | None = None
    """That item's run."""
    delivery: DeliveryRecord | None = None
    """That item's."""
    usage: Usage | None = None
    """Of that item's run, once it has called a model."""


class BatchPlace(Document):
    """Which item of which batch a run is."""

    run_id: str
    packet_id: str
    item: dict[str, str]


class Vote(Document):
    model: str
    verdict: Verdict | None
    """None if this member could not give one."""


class RoundVerdict(Verdict):
    round: int
    """0 for a verdict on the plan."""
    decided_by: str = "verifiers"
    """verifiers; gates, whose failure calls no verifier; or person, who refused changes to tests."""
    votes: list[Vote] = []
    """Those of a panel."""
    dissent: list[Vote] = []
    """The votes that lost."""


class GateRecord(Document):
    name: str
    round: int
    packet_id: str | None = None
    """None for a run on all patches together."""
    candidate: int | None = None
    """The number of that packet's try, if it has `candidates`."""
    packet_ids: list[str] = []
    """The packets whose patches it ran on."""
    status: str
    """passed or failed."""
    exit_code: int | None = None
    sandboxed: bool
    output: str
    command: str | None = None
    worker_name: str | None = None
    cause: str | None = None
    """Why it failed, where its exit code does not say."""
    runs: int = 1
    """How often its command ran, without the baseline."""
    attempt_id: str | None = None
    """Where `output` has only the ends of what it printed, this attempt's stream has the whole."""


class CitationRecord(Evidence):
    made_by: str
    """A packet's id, or synthesis."""


class ProposedPlan(Document):
    """The form in which a plan is shown for approval, and given back edited."""

    packets: list[Packet]
    criteria: list[str] = []
    synthesis_brief: str | None = None


class AttemptRecord(Document):
    attempt_id: str
    run_id: str | None = None
    """In a batch, the run of the item that it was made for."""
    stage: str
    packet_id: str | None = None
    mode: str
    candidate: int | None = None
    """The number of the try that it is part of, where its packet may have several."""
    continues: str | None = None
    """The attempt whose work it went on from."""
    round: int
    role: str
    model: str
    runtime: str
    model_id: str | None = None
    effort: str | None = None
    grants: list[str] = []
    """What it could use beyond its access: MCP servers, `server.tool` and shell commands."""
    worker_name: str
    status: str
    """running, completed, failed, cancelled or superseded."""
    error_class: str | None = None
    message: str | None = None
    """Why it failed or was stopped, or why its reply was refused."""
    usage: Usage | None = None
    prompt_digest: str | None = None
    output_digest: str | None = None
    started_at: datetime
    finished_at: datetime | None = None


class RunningCall(Document):
    attempt_id: str
    run_id: str
    stage: str
    packet_id: str | None = None
    mode: str
    model: str | None = None
    worker_name: str
    started_at: datetime
    last_progress_at: datetime | None = None
    activity: str | None = None
    """The stage that the program itself last declared."""
    action: str | None = None
    """The latest entry of its transcript, as one short line, such as `ran: pytest -q`."""
    usage: Usage | None = None


class WebhookTry(Document):
    at: datetime
    worker_name: str
    status_code: int | None = None
    """The receiver's, if it answered."""
    error: str | None = None
    """None for a try that succeeded, or is still under way."""


class WebhookDelivery(Document):
    webhook_id: str
    """The `webhook-id` header, which every try repeats."""
    type: str
    """run.passed, run.unverified, run.failed, run.cancelled or run.waiting."""
    url: str
    """Its scheme, host and port alone: the rest may be a secret."""
    status: str
    """pending, delivered or failed."""
    created_at: datetime
    next_try_at: datetime | None = None
    tries: list[WebhookTry] = []


class _RunState(Document):
    run_id: str
    epoch: int
    status: str
    """queued, running, waiting, passed, unverified, failed or cancelled."""
    task: str
    tenant: str = LOCAL_TENANT
    labels: dict[str, str] = {}
    is_evaluation: bool = False
    """Whether its job has `forEach.eval`."""
    waiting_for: str | None = None
    waiting_reason: str | None = None
    """worker (none can serve it), account (paused by a limit), room, forge, answers, approval, test_changes,
    slot (all are busy) or limit (on calls at once)."""
    waiting_until: datetime | None = None
    waiting_pauses: tuple[Paused, ...] = ()
    """The pauses that `waitingFor` tells of."""
    failure: Failure | None = None
    submitted_at: datetime
    finished_at: datetime | None = None
    roles: list[RoleRecord] = []
    """Empty until the run's models are pinned."""
    usage: Usage
    delivery: DeliveryRecord | None = None
    deliveries: DeliveryCounts | None = None
    """Of a batch."""


class Summary(_RunState):
    """A run at a glance. Its size does not grow with the run's, and `task` is cut to its opening."""

    packets_total: int = 0
    packets_completed: int = 0
    packets_failed: int = 0
    round: int = 1
    running: list[RunningCall] = []
    imported: bool = False
    """Whether it came from an archive, and so says only what its author chose."""
    gist: Gist | None = None
    """What its typed output concludes, such as its findings."""
    webhook_failure: str | None = None
    """Why the last webhook that failed has not arrived. The receipt has it among the notices."""


class ToldRecord(Document):
    text: str
    packet_id: str | None = None
    """The one packet that it is for."""
    at: datetime


class Receipt(_RunState):
    schema_version: Literal["okstra.receipt.v1"] = "okstra.receipt.v1"
    batch: BatchPlace | None = None
    """Of an item's run."""
    asked: Asked = Asked()
    workspace: WorkspaceRecord | None = None
    output: str | None = None
    data: Any = None
    patch: str | None = None
    unfinished_patch: str | None = None
    """Of a failed or cancelled run: all its work, also that of calls which were cut off. It did not pass."""
    packets: list[PacketRecord] = []
    verdicts: list[RoundVerdict] = []
    attempts: list[AttemptRecord] = []
    notices: list[str] = []
    plan_verdicts: list[RoundVerdict] = []
    gates: list[GateRecord] = []
    evidence: list[CitationRecord] = []
    changed_files: list[str] = []
    changed_tests: list[str] = []
    proof: dict[str, Proof] = {}
    """By gate, on all patches together."""
    test_diff: str | None = None
    """The patch's changes to tests and their settings, where it passes only with them."""
    no_change: bool = False
    """Whether a writing run passed because nothing needed changing."""
    critique: str | None = None
    questions: list[Clarification] = []
    """Those that the run is waiting on."""
    proposed_plan: ProposedPlan | None = None
    """While the run waits for its approval."""
    decisions: list[Decision] = []
    agents: dict[str, str] = {}
    """Those that the run could use, each with the digest of its file."""
    staffing: list[FilledSlot] = []
    """For a work order: who fills each slot, and why."""
    reused: list[str] = []
    """What was taken over from an earlier run: packets by id, and other stages by name."""
    webhooks: list[WebhookDelivery] = []
    told: list[ToldRecord] = []
    """Its instructions besides the task, oldest first. A revision has those of its chain too."""
    revises: str | None = None
    """The run that this one continues. `task` stays that of the first."""
    instruction: str | None = None
    """What this revision was asked to change."""
    chain: list[EarlierRun] = []
    """The runs that led to this revision, oldest first."""
    chain_usage: Usage | None = None
    """Of those runs and this one together."""
    onto: Onto | None = None
    """Of a revision of a pull request's branch. Its patch is only what it adds to that commit."""


class Event(Document):
    """One change in a run. Ids rise, and a reader can continue after any of them."""

    event_id: str
    at: datetime
    type: str
    message: str
    """The event as one sentence. It may hold a model's words."""
    stage: str | None = None
    packet_id: str | None = None
    attempt_id: str | None = None


def every_verdict(run: Receipt) -> list[RoundVerdict]:
    """In order, and each once: those on a plan that ended the run are in both lists."""
    return [*run.plan_verdicts, *(verdict for verdict in run.verdicts if verdict.round)]


class AttemptLog(Document):
    attempt_id: str
    prompt: str | None = None
    output: str | None = None
    log: str | None = None
    """The process's own stdout and stderr. Of more than 4 million characters, the ends."""
    transcript: str | None = None
    """The same for a person to read: what the agent said, ran and changed."""
    notices: list[str] = empty_list()
    """What is missing or cut, and why."""


class WorkerRecord(Document):
    name: str
    worker_id: str
    host: str
    pid: int
    slots: int
    busy: int
    models: list[str]
    gates: list[str] = []
    benched: list[str] = []
    draining: bool = False
    out: str | None = None
    """Why it takes no steps for now: a fault of its machine, or of its way to the store."""
    started_at: datetime
    running: list[RunningCall] = []
