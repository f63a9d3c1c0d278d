"""What is asked of the fleet."""

from typing import Annotated

from pydantic import ConfigDict, Field

from okstra_workers.contracts.base import Document
from okstra_workers.contracts.codes import Access, Priority

SYNTHESIS_ID = "synthesis"
MAX_PACKETS = 10_000
MAX_PLANNED_PACKETS = 64
MAX_CRITERIA = 32
MAX_DONE_WHEN = 16
PACKET_ID_PATTERN = r"^[A-Za-z0-9._:/@-]{1,128}$"

PacketId = Annotated[str, Field(pattern=PACKET_ID_PATTERN)]


class _JobPart(Document):
    model_config = ConfigDict(extra="forbid")


class Workspace(_JobPart):
    path: str | None = None
    repo: str | None = None
    ref: str | None = None
    include: list[str] = []
    exclude: list[str] = []


class Packet(_JobPart):
    packet_id: PacketId
    objective: str
    done_when: list[str] = Field(default=[], max_length=MAX_DONE_WHEN)
    expected_output: str | None = None
    inputs: list[str] = []
    needs: list[PacketId] = []
    access: Access | None = None
    required: bool = True
    model: str | None = None


class RoleOverrides(_JobPart):
    worker: str | None = None
    lead: str | None = None
    planner: str | None = None
    synthesis: str | None = None
    verifier: list[str] = []


class Budget(_JobPart):
    usd: float | None = Field(default=None, gt=0)
    tokens: int | None = Field(default=None, gt=0)
    per_packet_usd: float | None = Field(default=None, gt=0)


class Job(_JobPart):
    task: str
    workspace: Workspace | None = None
    access: Access | None = None
    packets: list[Packet] = Field(default=[], max_length=MAX_PACKETS)
    max_packets: int = Field(default=8, ge=1, le=MAX_PLANNED_PACKETS)
    criteria: list[str] = Field(default=[], max_length=MAX_CRITERIA)
    synthesis_brief: str | None = None
    verifier_brief: str | None = None
    synthesize: bool = True
    verify: bool = True
    roles: RoleOverrides = RoleOverrides()
    budget: Budget = Budget()
    priority: Priority = "normal"
    max_parallel: int | None = Field(default=None, ge=1)
    deadline_seconds: float | None = Field(default=None, gt=0)
    labels: dict[str, str] = {}


def access_of(job: Job) -> Access:
    """The default and the ceiling for the job's packets."""
    return job.access or ("read" if job.workspace else "none")
