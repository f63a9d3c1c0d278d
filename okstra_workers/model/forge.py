"""What a forge says, in the same form for each. Every text in it was written by someone else."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from okstra_workers.model.base import Document

ASIDE = "~"
"""Begins the name of a mark that only saves requests. A change in it is no news."""
LOOK_AGAIN = "~again"
"""A mark: the forge has just begun to work out whether there is a conflict, so the next look is due soon."""
UNREADABLE = "unreadable"
"""The id of a pending check that stands for those that the token may not read. Its summary has the fix."""


def is_news(before: Mapping[str, str], after: Mapping[str, str]) -> bool:
    return any(
        before.get(name) != after.get(name) for name in {*before, *after} if not name.startswith(ASIDE)
    )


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
