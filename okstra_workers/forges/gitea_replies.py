"""Gitea's JSON, in our own forms."""

import re
from collections.abc import Iterable
from typing import Any, Literal
from urllib.parse import urljoin

from okstra_workers.model.forge import Comment, ForgeCheck, PullRequest

SUBMITTED = ("COMMENT", "APPROVED", "REQUEST_CHANGES")
_VERDICTS = {"APPROVED": "approves", "REQUEST_CHANGES": "asks_changes"}
_STATES: dict[str, Literal["pending", "passed", "failed"]] = {
    "success": "passed",
    "skipped": "passed",
    "warning": "passed",
    "failure": "failed",
    "error": "failed",
}
_DRAFT = re.compile(r"(?:(?:WIP:|\[WIP\])\s*)+", re.I)


def titled(title: str, *, draft: bool) -> str:
    """Its title alone makes a pull request a draft."""
    return f"WIP: {title}" if draft else title


def pull_request(pull: Any) -> PullRequest:
    prefix = _DRAFT.match(pull["title"])
    draft = bool(pull.get("draft", prefix))
    return PullRequest(
        number=pull["number"],
        url=pull["html_url"],
        state="merged" if pull["merged"] else pull["state"],
        title=pull["title"][prefix.end() :] if prefix and draft else pull["title"],
        body=pull["body"] or "",
        branch=pull["head"]["label"],  # `ref` changes once the branch is deleted.
        head=pull["head"]["sha"],
        base=pull["base"]["ref"],
        draft=draft,
        conflicts=_conflicts(pull, draft=draft),
    )


def _conflicts(pull: Any, *, draft: bool) -> bool | None:
    """`mergeable` is also false for a draft, and while Gitea checks. So git must confirm a conflict."""
    if pull["mergeable"] or pull["merge_base"] == pull["base"]["sha"]:
        return False
    return None if draft else True


def first_from(branch: str, pulls: Iterable[Any]) -> PullRequest | None:
    """A fork may have a branch of the same name."""
    for pull in pulls:
        if pull and pull["head"]["label"] == branch and pull["head"]["repo_id"] == pull["base"]["repo_id"]:
            return pull_request(pull)
    return None


def check(commit: str, status: Any, forge_url: str) -> ForgeCheck:
    url = status["target_url"] or ""
    return ForgeCheck(
        id=f"{commit}:{status['id']}",  # Statuses are numbered anew for each commit.
        name=status["context"],
        state=_STATES.get(status["status"], "pending"),
        summary=status["description"] or "",
        url=urljoin(forge_url, url) if re.match(r"/\w", url) else url or None,
    )


def commit_of(check: ForgeCheck) -> str:
    return check.id.partition(":")[0]


def comment(said: Any) -> Comment:
    return _comment("comment", said, at=said["created_at"])


def review(said: Any) -> Comment:
    verdict = None if said["dismissed"] else _VERDICTS.get(said["state"])
    return _comment("review", said, at=said["submitted_at"], verdict=verdict)


def line_comment(said: Any) -> Comment:
    """A removed line has a position in the old file only."""
    new, old = said["position"], said["original_position"]
    place = {"path": said["path"], "line": new or None, "hunk": said["diff_hunk"] or None}
    return _comment("line", said, at=said["created_at"], thread=f"{new}:{old}:{said['path']}", **place)


def place_of(thread: str) -> dict[str, str | int]:
    new, old, path = thread.split(":", 2)
    return {"path": path, "new_position": int(new), "old_position": int(old)}


def _comment(kind: Literal["comment", "review", "line"], said: Any, **more: Any) -> Comment:
    user = said["user"] or {"login": "", "id": 0}
    return Comment(
        id=f"{kind}-{said['id']}",
        kind=kind,
        # One that was imported from another forge is shown as the importer's.
        author="" if said.get("original_author") else user["login"],
        is_bot=user["id"] < 0,
        body=said["body"] or "",
        url=said["html_url"] or None,
        **more,
    )


def serial_number(comment: Comment) -> int:
    """All kinds share it, at the end of their addresses.

    Times cannot order them: they are in whole seconds, and a review's `submitted_at` is when it was begun.
    """
    number = re.search(r"#issuecomment-(\d+)$", comment.url or "")
    return int(number[1]) if number else 0
