"""What a run fixes once, so that every worker reads it alike: its caller, agents, models and files."""

import re
from typing import Any, Literal

from pydantic import Field

from okstra_workers.model.base import Document, digest_of
from okstra_workers.model.calls import Usage
from okstra_workers.model.codes import ACCESS_ORDER, Access
from okstra_workers.model.delivery import Carriers, Target
from okstra_workers.model.fields import AmountOrZero, Filled, Panel, Written
from okstra_workers.model.job import Job, eval_of, is_packet_id

LOCAL_TENANT = "local"
"""Owns what is submitted through Redis or Celery, or with a token for every tenant."""
EVERY_TENANT = "*"


class Caller(Document):
    """The defaults describe one who can reach Redis, and so is fully trusted."""

    tenant: str = EVERY_TENANT
    token: str | None = None
    """The name of a remote caller's token."""
    max_access: Access = "write"
    models: list[str] | None = None
    max_budget_usd: float | None = None
    daily_usd: float | None = None
    max_stored_mb: float | None = None
    allowed_repos: list[str] | None = None
    """URL prefixes. None allows any."""
    allowed_callbacks: list[str] | None = None
    needs_gate_sandbox: bool = False
    names_folders: bool = Field(default=False, exclude=True)
    """Whether a token's job may name a folder of this machine as its workspace. For one submission only."""

    @property
    def owner(self) -> str:
        return LOCAL_TENANT if self.tenant == EVERY_TENANT else self.tenant

    def sees(self, tenant: str) -> bool:
        return self.tenant in (EVERY_TENANT, tenant)


class Option(Document):
    answer: str
    rationale: str
    scope_effect: str
    added_work: str
    changes_direction: bool
    recommended: bool = False


class Clarification(Document):
    id: str
    question: str
    options: list[Option] = []
    """Two or more, one of them recommended. None asks for a fact in free text."""


class Decision(Document):
    id: str
    question: str
    answer: str | None
    how: Literal["answered", "assumed", "unanswered"]


class AgentPin(Document):
    name: str
    description: str = ""
    instructions: str = ""
    """For a team, its manager's."""
    model: str | None = None
    access: Access | None = None
    """It can lower a packet's access, and never raise it."""
    members: list[str] = []
    """With members, in their order of work, the agent is a team."""
    digest: str
    """Of its file."""
    fault: str | None = Field(default=None, exclude_if=lambda fault: fault is None)
    """Why its file cannot be used. Such an agent is on the roster only to refuse the jobs that name it."""

    @property
    def member_ids(self) -> dict[str, str]:
        """The members' names, by the ids of their packets."""
        names: dict[str, str] = {}
        for number, name in enumerate(self.members, 1):
            key = name if is_packet_id(name) else "-".join(re.findall(r"[A-Za-z0-9]+", name))[:100]
            while not key or key in names or (key != name and key in self.members):
                key = f"{key or 'member'}-{number}"
            names[key] = name
        return names


class FilledSlot(Document):
    """Who fills one slot of a work order, and why."""

    slot_id: str
    agent: str | None = None
    """None if the slot is empty."""
    decided_by: str
    """name or lead."""
    reason: str
    packet_ids: list[str] = []


ATTACHMENTS_FOLDER = ".okstra-attachments"
"""At the top of a call's checkout, since some CLIs may read nothing outside it."""
OWN_FOLDER = f"{ATTACHMENTS_FOLDER}/okstra"
"""For what the fleet itself attaches."""
BASE_DIFF = f"{OWN_FOLDER}/base.diff"
WHOLE_PATCH = f"{OWN_FOLDER}/changes.diff"


def is_attachment_path(path: str) -> bool:
    return path.partition("/")[0].lower() == ATTACHMENTS_FOLDER


class Reach(Document):
    """How much of the past a snapshot must be able to give."""

    commits: int = 0
    named: dict[str, str] = {}
    """Further commits, by the names that the job has for them. Each is its name until it is looked up."""


def reach_of(job: Job) -> Reach | None:
    if not (terms := eval_of(job)):
        return None
    named = {task.commit: task.commit for task in terms.given}
    return Reach(commits=0 if named else terms.commits, named=named)


class WorkspacePin(Document):
    """A folder's snapshot (`chunks`), a repository at one commit (`repo`), or the past of either (`at`)."""

    digest: str
    """Of the list of its archive's chunks. In format 1, of the whole archive."""
    archive_digest: str | None = None
    """For `repo`: what `digest` was in format 1, by which the results of such a run are reused."""
    commit: str | None = None
    base: str | None = None
    """The merge base of `commit` and the job's `workspace.base`."""
    chunks: list[str] = []
    extras: str | None = None
    """The digest of what travels beside a snapshot: its history, and the files for gates alone."""
    extra_chunks: list[str] = []
    repo: str | None = None
    ref: str | None = None
    include: list[str] = []
    exclude: list[str] = []
    fixtures: list[str] = []
    withheld: list[str] = []
    """For `repo`: a worker that knows other secrets must still get the same files."""
    projects: list[str] = []
    """The kinds of project at its top."""
    notices: list[str] = []
    allowed_repos: list[str] | None = None
    """A remote caller's allow-list, which binds every fetch of `repo`."""
    delivered_for: str | None = Field(default=None, exclude_if=lambda tenant: tenant is None)
    """The tenant of a job that delivers to `repo`, whose forge's token may also fetch it."""
    reach: Reach | None = Field(default=None, exclude_if=lambda reach: reach is None)
    """For `repo`, whose history each worker packs for itself."""
    present: "WorkspacePin | None" = Field(default=None, exclude_if=lambda pin: pin is None)
    """The pin from whose history a worker derives `commit`."""

    @property
    def at(self) -> str | None:
        """The past commit that it stands for."""
        return self.commit if self.present else None

    @property
    def is_from_git(self) -> bool:
        """Whether each worker makes its files for itself, as git stores them."""
        return bool(self.repo or self.present)

    def at_commit(self, commit: str, projects: list[str]) -> "WorkspacePin":
        """For a full id. It has a digest of its own, so nothing cached for another commit serves it."""
        present = self.present or self
        return WorkspacePin(
            digest=digest_of(repr((present.digest, present.extras, present.commit, commit))),
            commit=commit,
            fixtures=present.fixtures,
            projects=projects,
            present=present,
        )

    @property
    def all_chunks(self) -> list[str]:
        """All that a worker reads from the store for it."""
        return self.present.all_chunks if self.present else [*self.chunks, *self.extra_chunks]


class AttachmentPin(Document):
    name: str
    digest: str
    size: int
    chunks: list[str]
    text: str | None = None
    """The digest of what prompts hold of it. None if it is binary or too large."""

    @property
    def path(self) -> str:
        return f"{ATTACHMENTS_FOLDER}/{self.name}"


class Price(Written):
    """USD a million tokens."""

    input: AmountOrZero = Field(description="For input that is not cached.")
    output: AmountOrZero = Field(description="For output, reasoning included.")
    cached_input: AmountOrZero | None = Field(
        default=None, description="For input read from the cache. Default: the same as `input`."
    )
    cache_write: AmountOrZero | None = Field(
        default=None, description="For input written to the cache. Default: the same as `input`."
    )


class Roles(Written):
    """Which model does what."""

    worker: Filled | None = Field(default=None, description="Does the packets. Default: the only model.")
    lead: Filled | None = Field(
        default=None, description="Plans, synthesises and takes escalations. Default: the worker."
    )
    planner: Filled | None = Field(default=None, description="Makes the plan. Default: the lead.")
    synthesis: Filled | None = Field(default=None, description="Joins the handoffs. Default: the lead.")
    verifier: Panel = Field(
        default=[], description="Judges the result. Several models vote as a panel. Default: the lead."
    )
    critic: Filled | None = Field(
        default=None, description="Tells the verifiers what the synthesis left out. Default: none."
    )


class ModelPin(Document):
    """Only a worker whose model has the same name, runtime, model id and effort serves it."""

    name: str
    runtime: str
    model_id: str | None = None
    effort: str | None = None
    program: str | None = None
    """A digest of its command and options, which counts for reuse alone. Format 1 has none."""
    vendor: str = ""
    account: str = ""
    fallback: str | None = None
    price: Price | None = None
    reports_cost: bool = False
    """Whether a dollar budget can be measured on it."""
    unproven: dict[str, str] = {}
    """By access: why the runtime cannot prove that a call has only the granted tools."""
    accesses: list[Access] = list(ACCESS_ORDER)
    """What its runtime can give."""
    shell_commands: list[str] = []
    mcp_grants: list[str] = []
    """`server` or `server.tool`. What these names stand for stays on the workers."""
    grants: list[str] = []
    """Both kinds together."""
    gives_mcp: bool = False
    """Whether its runtime can be given MCP servers, its own or another model's."""
    context_tokens: int = 128_000
    limits: dict[str, Any] = {}
    """The call limits that this model overrides."""

    @property
    def capability(self) -> str:
        """What a worker advertises, and a step asks for."""
        identity = repr((self.name, self.runtime, self.model_id, self.effort))
        return f"model:{digest_of(identity)[-16:]}"

    @property
    def for_reuse(self) -> str:
        return self.capability + (self.program or "")


class GatePin(Document):
    """Only a worker whose gate of this name has the same command, set-up, folder and variables runs it."""

    command: str
    capability: str


class Staff(Document):
    """What one party's configuration says about roles, models and limits. Absent means not set."""

    roles: Roles = Roles()
    models: dict[str, ModelPin] = {}
    agents: dict[str, AgentPin] = {}
    gate_pins: dict[str, GatePin] = {}
    limits: dict[str, Any] = {}
    require_proven_isolation: bool = False


class EarlierRun(Document):
    """A run that a revision continues, as it was when it was revised."""

    run_id: str
    instruction: str | None = None
    """None for the first, which had only the task."""
    status: str
    usage: Usage


class Onto(Document):
    """A revision's files are a pull request's branch, which holds the earlier work already."""

    commit: str
    """The branch's tip."""
    merges: str | None = None
    """A commit of the base that was merged into those files. They have markers where it conflicts."""


class Revision(Document):
    """What a run that revises another keeps of it. It needs nothing else of that run."""

    instruction: str
    chain: list[EarlierRun]
    """Oldest first."""
    work: str
    """The digest of what it goes on from: an `EarlierWork`."""
    patches: list[str] = []
    """The whole patch of each run in the chain, which a person may have applied."""
    onto: Onto | None = None


class Request(Document):
    """A submission."""

    job: Job
    caller: Caller = Caller()
    traceparent: str | None = None
    staff: Staff = Staff()
    workspace: WorkspacePin | None = None
    attachments: list[AttachmentPin] = []
    is_item: bool = False
    """Of a batch."""
    contender: Literal["roles", "alone"] | None = Field(default=None, exclude_if=lambda how: how is None)
    """Of an evaluation's item: whether it takes the whole pipeline, or is one call."""
    reusable: str | None = Field(None, alias="precedent")  # its name in format 1
    """What can be taken over from the run that the job reuses."""
    revision: Revision | None = None
    """With it, `job` is the first run's, with what the revisions have set."""
    target: Target | None = None
    """Of a folder that is in a repository with a remote."""
    carriers: Carriers | None = None
    """Of a batch that has `deliver`, for its items."""

    @property
    def chain(self) -> list[str]:
        """The runs that it revises, oldest first."""
        return [earlier.run_id for earlier in self.revision.chain] if self.revision else []

    @property
    def chunks(self) -> list[str]:
        """All that was stored ahead of the run, and that it must keep."""
        attached = [digest for pin in self.attachments for digest in (*pin.chunks, pin.text) if digest]
        own = self.workspace.all_chunks if self.workspace else []
        return list(dict.fromkeys([*own, *attached]))


class Setup(Document):
    """A run's fixed terms. `job` has no packets: each travels with its step."""

    job: Job
    caller: Caller = Caller()
    traceparent: str | None = None
    worker: str
    lead: str
    planner: str
    synthesis: str
    verifiers: list[str]
    critic: str | None = None
    models: dict[str, ModelPin]
    agents: dict[str, AgentPin] = {}
    limits: dict[str, Any] = {}
    require_proven_isolation: bool = False
    workspace: WorkspacePin | None = None
    target: Target | None = None
    attachments: list[AttachmentPin] = []
    gates: list[str] = []
    """The configured gates that the job or its packets name."""
    gate_pins: dict[str, GatePin] = {}
    baselines: dict[str, str] = {}
    """By gate, the digest of its `Preflight`. Only a job that writes has them."""
    projects: list[str] = []
    """Those of the workspace whose chosen set-up works."""
    staffing: list[FilledSlot] = []
    decisions: list[Decision] = []
    """The planner's questions as they were settled. Every later prompt has them."""
    revision: Revision | None = None

    @property
    def roles(self) -> Roles:
        """An evaluation may have left some empty."""
        names = ("worker", "lead", "planner", "synthesis", "critic")
        return Roles(verifier=self.verifiers, **{role: getattr(self, role) or None for role in names})

    @property
    def is_of_the_past(self) -> bool:
        """Whether its files are a past commit's, as those of an evaluation's item are."""
        return bool(self.workspace and self.workspace.at)
