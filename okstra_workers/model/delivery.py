"""Bringing a run's patch, or its findings, to a forge: what was asked, and how far it has come."""

from typing import Literal

from okstra_workers.model.base import Document
from okstra_workers.model.following import Following
from okstra_workers.model.job import Deliver
from okstra_workers.model.offers import Offer

State = Literal["open", "green", "merged", "closed", "failed"]
MAX_REVISIONS = 5


class Target(Document):
    """Where a run's files came from, as far as its submitter could tell without a network."""

    url: str
    """The remote, with no password or token."""
    folder: str = ""
    """The workspace's place below the repository's top: empty, or ending in a slash."""
    branch: str | None = None
    """The remote's branch that the workspace was on. It is the base, unless the job names one."""
    author: str | None = None
    """The submitter's git identity, as `Name <address>`."""
    has_uncommitted: bool = False
    upstream: str | None = None
    """Where the branch pulls from, if it pushes to another remote, as with a fork. Reviews belong there."""
    autocrlf: bool = False
    """Whether the submitter's git stores CRLF as LF."""
    filters: dict[str, str] = {}
    """Git attributes that name a filter and are in no commit, by the folder that they rule."""
    is_sent: bool = False
    """Whether a remote caller named it. Then only a configured forge is ever asked."""


class Carriers(Document):
    """Who could carry a delivery when it was asked for."""

    fleet: list[Offer] = []
    submitter: bool = False
    """Whether the asker's own process can. The rest is from its configuration."""
    configured: list[Offer] = []
    known: list[Offer] = []
    """Every forge that it knows, whatever that permits."""


class Order(Document):
    """Only those who ask for a delivery write this."""

    run_id: str
    """The run that holds the record. Its revisions share it."""
    tenant: str
    terms: Deliver
    target: Target
    by_fleet: bool
    """Whether workers carry it. Otherwise a command does, with its user's own token."""
    to_forge: bool = True
    """False for a remote that is on no known forge, and only gets a branch."""
    wanted: list[str]
    """The runs to deliver once they have ended: one, or the items that go together."""
    forced: list[str] = []
    """Runs that a person asked for, though they did not pass."""
    approved: list[str] = []
    """Runs whose changes to CI workflows a person has approved."""
    follows: int = 0
    """How often `deliver --follow` has been given. A further time makes following go on after a stop."""


class Progress(Document):
    """Only the holder of the delivery's lease writes this."""

    base: str | None = None
    """Set once the target has been checked."""
    branch: str | None = None
    head: str | None = None
    """The last commit that we pushed."""
    number: int | None = None
    url: str | None = None
    state: State | None = None
    sent: dict[str, str] = {}
    """By run, the digest of its patch. Saved before each push: a commit's trailer alone could be anyone's."""
    withheld: list[str] = []
    """Uncommitted lines that a model has quoted. They are left out of all that is published."""
    delivered: list[str] = []
    """Runs whose work is on the branch, oldest first."""
    passed_over: list[str] = []
    """Wanted runs that had nothing to deliver, or did not pass."""
    needs_approval: list[str] = []
    """The CI workflows that a wanted patch changes."""
    note: str | None = None
    """Why it failed, waits or was not made."""
    outages: int = 0
    """How many turns in a row found the forge away."""
    following: Following = Following()


class DeliveryRecord(Document):
    branch: str | None = None
    """Once it has been pushed."""
    base: str | None = None
    """The branch to merge it into."""
    url: str | None = None
    """Of the pull request or the review. Where the remote is no known forge, the remote's."""
    state: str | None = None
    """open, green, merged, closed or failed. None until something has been delivered."""
    number: int | None = None
    note: str | None = None
    """Why it failed, waits, was not made, or is no longer followed."""
    pending: bool = False
    """Whether this run is still to be pushed or posted, with no need for a person."""
    asked_for: bool = True
    """False for a revision that nobody has asked to deliver. The record is then its earlier run's."""
    passed_over: bool = False
    """Whether this run had nothing to deliver, or did not pass."""
    needs_approval: list[str] = []
    """CI workflows that the patch changes. It is pushed once a person approves."""
    approval_for: list[str] = []
    """The runs whose patches wait for that."""
    following: bool = False
    revisions: list[str] = []
    """The runs that following has started."""
    by_fleet: bool = False
    """Whether workers carry it. Otherwise it moves only while a command of its submitter runs."""


class DeliveryCounts(Document):
    """A batch's pull requests, each counted once."""

    open: int = 0
    green: int = 0
    merged: int = 0
    closed: int = 0
    pushed: int = 0
    """Branches on a remote that is no known forge, which have no pull request."""
    failed: int = 0
    pending: int = 0
    """With the items that have yet to begin."""
    needs_approval: int = 0
    following: int = 0
    """Those of the others that are being followed."""
    by_fleet: bool = False
    """Whether workers carry them all."""
