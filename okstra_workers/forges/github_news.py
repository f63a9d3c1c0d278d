"""Whether a pull request has changed, by conditional requests. GitHub does not count a 304.

An ETag changes with the token, and with whatever a reply holds of the repository, such as its stars.
So beside each ETag is a digest of what matters in that reply, and only a new digest is news.
"""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from okstra_workers.forges.http import MOST_PAGES, Api, Query, Reply
from okstra_workers.model.base import digest_of
from okstra_workers.model.forge import ASIDE, LOOK_AGAIN

_PAGE = 100
_SPARED = 1 / 4
"""Of the hourly allowance. Below it, a look puts off the one request that a busy repository makes dear."""
_NAME = ASIDE + "name"
_OF_PULL = ("state", "merged_at", "draft", "title", "body", "updated_at", "review_comments")
_OF_ITEM = ("id", "state", "status", "conclusion", "body", "run_attempt")


def _digest(value: object) -> str:
    return digest_of(json.dumps(value))[-16:]


def _is_short(reply: Reply) -> bool:
    left, limit = (reply.headers.get(f"x-ratelimit-{name}", "") for name in ("remaining", "limit"))
    return left.isdigit() and limit.isdigit() and int(left) < int(limit) * _SPARED


class Look:
    def __init__(self, api: Api, name: str, marks: Mapping[str, str]) -> None:
        self._api, self._name = api, name
        self.marks = dict(marks)
        self._is_short = False
        self._today = ""

    def at(self, number: int) -> Any:
        """Brings `marks` up to date. Gives the pull request, if it had to be read."""
        # Each comment on a line comes in a review.
        self._list("reviews", f"pulls/{number}/reviews")
        self._list("comments", f"issues/{number}/comments")
        was_due = self.marks.pop(LOOK_AGAIN, None)
        pull = None
        if was_due or not self._is_short or "head" not in self.marks:
            pull = self._pull(number)
        if pull and pull["state"] == "open" and pull["mergeable"] is None and not was_due:
            self.marks[LOOK_AGAIN] = "yes"
        head = self.marks["head"]
        self._list("statuses", f"commits/{head}/status", "statuses")
        if not self._list("checks", f"commits/{head}/check-runs", "check_runs"):
            self._list("workflows", "actions/runs", "workflow_runs", {"head_sha": head})
        return pull

    def _get(self, mark: str, path: str, query: Query | None = None, *, may_be_closed: bool = False) -> Reply:
        # A redirect is counted, so a renamed repository is asked by its new name.
        repo = quote(self.marks.get(_NAME, self._name))
        etag, allow = self.marks.get(ASIDE + mark), (403,) if may_be_closed else ()
        reply = self._api.request("GET", f"/repos/{repo}/{path}", query, etag=etag, allow=allow)
        self._is_short = _is_short(reply)
        self._today = reply.headers.get("date", "")[:16]
        if reply.status == 200:
            self.marks[ASIDE + mark] = reply.headers.get("etag", "")
        return reply

    def _pull(self, number: int) -> Any:
        reply = self._get("pull", f"pulls/{number}")
        if reply.status == 304:
            return None
        pull = reply.json()
        self.marks["pull"] = _digest([pull["base"]["ref"], *(pull.get(name) for name in _OF_PULL)])
        self.marks["head"] = pull["head"]["sha"]
        self.marks[_NAME] = pull["base"]["repo"]["full_name"]
        # Each move of the base makes `mergeable` unknown for a moment. That is no news if it was true.
        if pull["mergeable"] is not None or self.marks.setdefault("mergeable", "True") != "True":
            self.marks["mergeable"] = str(pull["mergeable"])
        return pull

    def _list(self, name: str, path: str, key: str | None = None, query: Query | None = None) -> bool:
        """False if the token may not read it. A refusal is counted, so we ask once a day."""
        closed = f"{ASIDE}{name} closed"
        if closed in self.marks and self.marks[closed] == self._today:
            return False
        self.marks.pop(closed, None)
        for page in range(1, MOST_PAGES + 1):
            mark, paging = f"{name} {page}", {"per_page": _PAGE, "page": page}
            reply = self._get(mark, path, {**(query or {}), **paging}, may_be_closed=bool(key))
            if reply.status == 403:
                self.marks[closed] = self._today
                return False
            if reply.status == 200:
                items = reply.json()[key] if key else reply.json()
                seen = [[item.get(field) for field in _OF_ITEM] for item in items]
                self.marks[mark] = f"{len(items)} {_digest(seen)}"
            # A full page keeps its ETag when another page begins, so `Link` would not tell.
            if not self.marks[mark].startswith(f"{_PAGE} "):
                break
        return True
