"""What a run fixes once, so that every worker reads it alike."""

from typing import Any

from okstra_workers.contracts.agents import AgentPin, FilledSlot
from okstra_workers.contracts.base import Document, digest_of
from okstra_workers.contracts.callers import Caller
from okstra_workers.contracts.codes import ACCESS_ORDER, Access
from okstra_workers.contracts.job import Job
from okstra_workers.contracts.questions import Decision
from okstra_workers.contracts.settings import Price, Roles

ATTACHMENTS_FOLDER = ".okstra-attachments"
"""At the top of a call's checkout, since some CLIs may read nothing outside it."""


def is_attachment_path(path: str) -> bool:
    return path.partition("/")[0].lower() == ATTACHMENTS_FOLDER


class WorkspacePin(Document):
    """A folder's snapshot (`chunks`), or a repository at one commit (`repo`)."""

    digest: str
    commit: str | None = None
    chunks: list[str] = []
    repo: str | None = None
    ref: str | None = None
    include: list[str] = []
    exclude: list[str] = []
    notices: list[str] = []
    allowed_repos: list[str] | None = None
    """A remote caller's allow-list, which binds every fetch of `repo`."""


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


class ModelPin(Document):
    """Only a worker whose model has the same name, runtime, model id and effort serves it."""

    name: str
    runtime: str
    model_id: str | None = None
    effort: str | None = None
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


class Staff(Document):
    """What one party's configuration says about roles, models and limits. Absent means not set."""

    roles: Roles = Roles()
    models: dict[str, ModelPin] = {}
    agents: dict[str, AgentPin] = {}
    gates: list[str] = []
    limits: dict[str, Any] = {}
    require_proven_isolation: bool = False


class Request(Document):
    """A submission."""

    job: Job
    caller: Caller = Caller()
    traceparent: str | None = None
    staff: Staff = Staff()
    workspace: WorkspacePin | None = None
    attachments: list[AttachmentPin] = []
    precedent: str | None = None
    """What can be taken over from the run that the job reuses."""

    @property
    def chunks(self) -> list[str]:
        """All that was stored ahead of the run, and that it must keep."""
        attached = [digest for pin in self.attachments for digest in (*pin.chunks, pin.text) if digest]
        return list(dict.fromkeys([*(self.workspace.chunks if self.workspace else []), *attached]))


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
    attachments: list[AttachmentPin] = []
    staffing: list[FilledSlot] = []
    decisions: list[Decision] = []
    """The planner's questions as they were settled. Every later prompt has them."""
