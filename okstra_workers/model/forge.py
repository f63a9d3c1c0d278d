"""What a forge says, in the same form for each. Every text in it was written by someone else."""

from datetime import datetime
from typing import Literal

from okstra_workers.model.base import Document


class RepoFacts(Document):
    default_branch: str


class PullRequest(Document):
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    title: str
    body: str
    branch: str
    head: str
    """The commit at the tip of its branch."""
    base: str
    draft: bool = False
    conflicts: bool | None = None
    """With its base. None while the forge has not worked that out."""


class ForgeCheck(Document):
    """A check run or a commit status: the newest of its name."""

    id: str
    name: str
    state: Literal["pending", "passed", "failed"]
    summary: str = ""
    url: str | None = None


class Comment(Document):
    id: str
    """Unique among all kinds on one pull request."""
    kind: Literal["comment", "review", "line"]
    """In the conversation, a review's own text, or on a line."""
    author: str
    is_bot: bool = False
    body: str
    at: datetime
    url: str | None = None
    verdict: Literal["approves", "asks_changes"] | None = None
    """Of a review."""
    path: str | None = None
    line: int | None = None
    hunk: str | None = None
    thread: str | None = None
    """What the forge needs to put a reply below it."""


class LineComment(Document):
    path: str
    line: int
    """In the new version of the file."""
    body: str
