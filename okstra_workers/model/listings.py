"""Lists, and what can be read about a whole fleet."""

from datetime import date, datetime
from typing import Generic, Literal, TypeVar

from pydantic import Field

from okstra_workers.model.accounts import Paused
from okstra_workers.model.base import Document
from okstra_workers.model.calls import Usage

MAX_PAGE = 500
MAX_FILE_BYTES = 50 * 2**20

Item = TypeVar("Item")
RunStatus = Literal["queued", "running", "waiting", "passed", "unverified", "failed", "cancelled"]


class Page(Document, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None
    """None on the last page."""


class RunQuery(Document):
    status: RunStatus | None = None
    labels: dict[str, str] = {}
    tenant: str | None = None
    since: datetime | None = None
    needs_person: bool = False
    """Only runs that wait for a person's answer or approval, with the items of batches."""
    cursor: str | None = None
    limit: int = Field(default=20, ge=1, le=MAX_PAGE)


class RunReference(Document):
    run_id: str


class FileRecord(Document):
    digest: str
    size: int


class SnapshotExcerpt(Document):
    """Of a run's snapshot, what it takes to apply the patch to files that have changed or moved since."""

    originals: dict[str, str] = {}
    """The files that the patch edits, as the run saw them: in base64, by git's id of each blob."""
    blob_ids: dict[str, str] = {}
    """By path, for up to 1,000 of its files."""
    earlier_patches: list[str] = []
    """For a revision: the patches of the runs that it continues, oldest first. The folder may have one."""


class BacklogCause(Document):
    """What some of those steps wait for, as in a run's summary. Nothing, if they are about to start."""

    steps: int
    waiting_for: str | None = None
    waiting_reason: str | None = None
    waiting_until: datetime | None = None
    waiting_pauses: tuple[Paused, ...] = ()
    """The pauses that `waitingFor` tells of."""


class Backlog(Document):
    """Steps that are ready, and have not started."""

    model: str
    """A model's name, `gate:NAME`, or `any` for what every worker can do."""
    steps: int
    oldest_wait_seconds: float
    causes: list[BacklogCause] = []
    """The commonest first."""


class PausedAccount(Document):
    name: str
    until: datetime
    error_class: str
    message: str


class FleetStatus(Document):
    workers: int
    slots: int
    busy: int
    open_runs: int
    backlog: list[Backlog]
    paused_accounts: list[PausedAccount]


class SpendRow(Document):
    """The calls of one model for one tenant that ended on one day, in UTC."""

    day: date
    tenant: str
    model: str
    calls: int
    usage: Usage


class ModelCounters(Document):
    """Since the ledger began. They only rise."""

    model: str
    usage: Usage
    attempts: dict[str, int]
    """By error class, or `none`."""
