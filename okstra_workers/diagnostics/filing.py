"""Filing drafts through `gh`, and remembering what was sent."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from okstra_workers.diagnostics.bug_reports import IssueDraft, signature_line
from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.process.locks import try_lock

_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Post:
    """A new issue, or a comment on one."""

    draft: IssueDraft
    issue: int | None
    """The issue that gets a comment. None opens one."""

    def shown(self) -> str:
        if self.issue:
            return f"=== Comment on issue #{self.issue}\n{self.draft.comment}"
        return f"=== New issue: {self.draft.title}\n{self.draft.body}"


def destination(repo: str | None) -> str:
    """With its host, so that what is shown is where `gh` goes."""
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*/[\w.-]+", repo or "", re.ASCII):
        raise InvalidInput("`errors submit` has no default destination. Give --repo OWNER/NAME.")
    return f"{os.environ.get('GH_HOST') or 'github.com'}/{repo}"


@contextmanager
def tracker(repo: str, state_dir: Path) -> Iterator["Tracker"]:
    """One at a time, so that two commands cannot both send the same draft."""
    try:
        state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (state_dir / "errors-sent.lock").open("w") as lock:
            if not try_lock(lock):
                raise OkstraError("Another `errors submit` is running. Let it finish first.")
            yield Tracker(repo, state_dir / "errors-sent.json")
    except OSError as error:
        raise OkstraError(f"Could not note what is sent: {error}. Make {state_dir} writable.") from None


class Tracker:
    """GitHub's search lags behind new issues, so a local record backs it up."""

    def __init__(self, repo: str, record: Path) -> None:
        self._repo, self._record = repo, record
        try:
            self._sent: dict[str, Any] = json.loads(record.read_text())["sent"] if record.exists() else {}
        except (ValueError, KeyError, TypeError):
            raise InvalidInput(f"{record} is damaged. Delete it: issues are also found by search.") from None

    def post_for(self, draft: IssueDraft) -> Post | None:
        """None if this sighting has been reported."""
        sent = self._sent.get(self._key(draft), {})
        if sent and sent["until"] >= draft.last_seen.timestamp():
            return None
        try:
            issue = sent.get("issue") or self._search(draft.signature)
            if issue is None:
                return Post(draft, None)
            thread = json.loads(self._gh("view", str(issue), "--json", "body,comments"))
            texts = [thread["body"], *(comment["body"] for comment in thread["comments"])]
        except (ValueError, KeyError, TypeError):
            raise OkstraError("`gh` did not answer with the expected JSON. Update it.") from None
        return None if any(draft.sighting in text for text in texts) else Post(draft, issue)

    def send(self, post: Post) -> str:
        draft, issue = post.draft, post.issue
        if issue:
            url = self._gh("comment", str(issue), "--body-file", "-", text=draft.comment).strip()
        else:
            url = self._gh("create", "--title", draft.title, "--body-file", "-", text=draft.body).strip()
            issue = int(number[1]) if (number := re.search(r"/issues/(\d+)", url)) else None
        self._sent[self._key(draft)] = {"issue": issue, "until": draft.last_seen.timestamp()}
        unfinished = self._record.with_suffix(".part")
        unfinished.write_text(json.dumps({"format": 1, "sent": self._sent}))
        unfinished.replace(self._record)
        return url

    def _key(self, draft: IssueDraft) -> str:
        return f"{self._repo.lower()} {draft.signature}"

    def _search(self, signature: str) -> int | None:
        search = f"{signature} in:body"
        found = self._gh("list", "--state", "all", "--search", search, "--json", "number,body")
        line = signature_line(signature)
        return min((int(each["number"]) for each in json.loads(found) if line in each["body"]), default=None)

    def _gh(self, action: str, *arguments: str, text: str = "") -> str:
        argv = ["gh", "issue", action, *arguments, "--repo", self._repo]
        try:
            ran = subprocess.run(
                argv, input=text, capture_output=True, encoding="utf-8", timeout=_TIMEOUT_SECONDS, check=False
            )
        except OSError as error:
            raise InvalidInput(
                f"Could not start `gh`: {error.strerror}. Install GitHub's CLI, "
                "or file the text of `okstra-workers errors plan` yourself."
            ) from None
        except subprocess.TimeoutExpired:
            raise OkstraError(f"`gh issue {action}` did not answer. Look at {self._repo} first.") from None
        if ran.returncode:
            raise OkstraError(f"`gh issue {action}` failed: {ran.stderr.strip()}\nCheck `gh auth status`.")
        return ran.stdout
