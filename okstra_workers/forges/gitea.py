"""Gitea and Forgejo."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote

from okstra_workers.forges import gitea_replies as replies
from okstra_workers.forges.http import MOST_PAGES, Api
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import DeliveryRefused
from okstra_workers.model.forge import Comment, ForgeCheck, LineComment, PullRequest, RepoFacts

_PAGE = 50
_LOG_BYTES = 256 * 1024
_LOGIN = re.compile(r"\w[\w.-]*", re.ASCII)
_WRITES = ("write", "admin", "owner")

_log = logging.getLogger(__name__)


class Gitea:
    longest_text = 65_535
    write_limits: Sequence[tuple[int, float]] = ((5, 1),)
    look_limits: Sequence[tuple[int, float]] = ((20, 1),)

    def __init__(self, url: str, name: str, token: str) -> None:
        self._api = Api(f"{url}/api/v1", token, name)
        self._url, self._name, self._repo = url, name, f"/repos/{name}"

    def close(self) -> None:
        self._api.close()

    def facts(self, *, to_push: bool, to_answer: bool = False) -> RepoFacts:
        repo = self._api.get(self._repo)
        fault = None
        if repo["archived"]:
            fault = "is archived. Unarchive it, or leave it out."
        elif repo["mirror"]:
            fault = "is a mirror, which takes no pull requests. Deliver to the repository that it copies."
        elif not repo["has_pull_requests"]:
            fault = "has pull requests turned off. Turn them on in its settings."
        elif to_push and not repo["permissions"]["push"]:
            fault = "may not be pushed to with this token. Give the token's user write access."
        if fault:
            raise DeliveryRefused(f"{self._name} on {self._api.host} {fault}")
        if not to_push:
            self._api.get(f"{self._repo}/issues/comments", {"limit": 1})  # Comments have their own scope.
        # Only a write shows a token's scopes. Nothing has the number 0, so nothing is written.
        for path in ["pulls/0/reviews"] * (not to_push) + ["issues/0/comments"] * to_answer:
            self._api.request("POST", f"{self._repo}/{path}", body={}, allow=(404, 422))
        return RepoFacts(default_branch=repo["default_branch"])

    def find(self, branch: str) -> PullRequest | None:
        """Gitea cannot list by branch, and a repository may have very many closed requests."""
        newest = list(islice(self._listed("/pulls", state="all"), _PAGE))
        found = replies.first_from(branch, newest)
        if found or len(newest) < _PAGE:
            return found
        if found := replies.first_from(branch, self._listed("/pulls", state="open")):
            return found
        base = quote(self._api.get(self._repo)["default_branch"], safe="")
        reply = self._api.request("GET", f"{self._repo}/pulls/{base}/{quote(branch)}", allow=(404,))
        return None if reply.status == 404 else replies.first_from(branch, [reply.json()])

    def open(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> PullRequest:
        wanted = {"head": branch, "base": base, "title": replies.titled(title, draft=draft), "body": body}
        reply = self._api.request("POST", f"{self._repo}/pulls", body=wanted, allow=(404, 409))
        if reply.status < 300:
            return replies.pull_request(reply.json())
        if found := replies.first_from(branch, self._listed("/pulls", state="open")):
            return found
        raise self._api.refusal(reply, f"Check that it has the branches {branch} and {base}.")

    def edit(self, request: PullRequest, *, body: str, draft: bool) -> None:
        title = {} if draft == request.draft else {"title": replies.titled(request.title, draft=draft)}
        self._api.request("PATCH", f"{self._repo}/pulls/{request.number}", body={"body": body, **title})

    def pull_request(self, number: int) -> PullRequest:
        return replies.pull_request(self._pull(number))

    def news(self, number: int, marks: Mapping[str, str]) -> dict[str, str] | None:
        """Gitea has no conditional requests, and no allowance to spare."""
        pull = self._pull(number)
        request = replies.pull_request(pull)
        seen = [
            request.model_dump_json(),
            # Its times are in whole seconds, so they alone could hide a comment.
            [pull["updated_at"], pull["comments"], request.conflicts is not False and pull["base"]["sha"]],
            [(review["id"], review["state"], review["comments_count"]) for review in self._reviews(number)],
            sorted(check.id for check in self.checks(request.head)) if request.state == "open" else [],
        ]
        found = {"seen": digest_of(ascii(seen))}
        return None if found == marks else found

    def checks(self, commit: str) -> list[ForgeCheck]:
        statuses = self._listed(f"/commits/{quote(commit)}/status", "statuses")
        return [replies.check(commit, status, self._url) for status in statuses]

    def log(self, check: ForgeCheck) -> str:
        """Only the forge's own Actions have logs here."""
        pattern = rf"/{re.escape(self._name)}/actions/runs/\d+/jobs/\d+$"
        if not (page := re.search(pattern, check.url or "", re.I | re.ASCII)):
            return ""
        # Gitea 1.25 lists runs to a repository's owner alone. A public one's logs are on its pages too.
        with suppress(DeliveryRefused):
            for run in self._listed("/actions/runs", "workflow_runs", head_sha=replies.commit_of(check)):
                for job in self._listed(f"/actions/runs/{run['id']}/jobs", "jobs"):
                    if job["html_url"].endswith(page[0]):
                        return self._api.tail(f"{self._repo}/actions/jobs/{job['id']}/logs", _LOG_BYTES)
        text = self._api.tail(f"{self._url}{page[0]}/logs", _LOG_BYTES)
        return text if re.match(r"\d{4}-\d\d-\d\dT", text) else ""  # Not a page that asks to sign in.

    def comments(self, number: int) -> list[Comment]:
        found = [replies.comment(each) for each in self._listed(f"/issues/{number}/comments")]
        for review in self._reviews(number):
            if review["state"] in replies.SUBMITTED:
                found.append(replies.review(review))
                path = f"{self._repo}/pulls/{number}/reviews/{review['id']}/comments"
                found += map(replies.line_comment, self._api.get(path) if review["comments_count"] else [])
        return sorted(found, key=replies.serial_number)

    def is_me(self, login: str) -> bool:
        user = self._api.request("GET", "/user", allow=(403,))
        if user.status == 200:
            return bool(user.json()["login"].lower() == login.lower())
        # Without the scope for that: all but an admin are told their own permission alone.
        if not _LOGIN.fullmatch(login) or self._api.get(self._repo)["permissions"]["admin"]:
            return False
        return self._permission_of(login) is not None

    def _permission_of(self, login: str) -> str | None:
        reply = self._api.request("GET", f"{self._repo}/collaborators/{login}/permission", allow=(403, 404))
        return reply.json()["permission"] if reply.status == 200 else None

    def may_write(self, login: str) -> bool:
        if not _LOGIN.fullmatch(login):
            return False
        # Only a repository's admin may ask this, and its answer leaves out teams with rights by unit.
        if self._permission_of(login) in _WRITES:
            return True
        assignees = self._api.get(f"{self._repo}/assignees")
        if not any(user["login"].lower() == login.lower() for user in assignees):
            return False
        return self._is_no_mere_reader(login)

    def _is_no_mere_reader(self, login: str) -> bool:
        """Assignees are those who may write and, in an organization, also the members of reading teams."""
        reply = self._api.request("GET", f"{self._repo}/teams", allow=(403, 405))
        if reply.status != 200:
            return reply.status == 405  # A person owns it.
        teams = reply.json()
        writing = [team for team in teams if (team["units_map"] or {}).get("repo.code") in _WRITES]
        if len(writing) == len(teams):
            return True
        paths = [f"/teams/{team['id']}/members/{login}" for team in writing]
        if any(self._api.request("GET", path, allow=(403, 404)).status == 200 for path in paths):
            return True
        rights = self._api.request(
            "GET", f"/users/{login}/orgs/{self._name.split('/')[0]}/permissions", allow=(403, 404)
        )
        if rights.status == 200 and rights.json()["is_owner"]:
            return True
        _log.info("%s is not known to have write access to %s, and is taken for a reader.", login, self._name)
        return False

    def reply(self, number: int, text: str, to: Comment | None = None) -> None:
        """Gitea's API has no replies. It shows the comments on one line as a thread."""
        if to and to.thread and not self._has_pending_review(number):
            self._submit(number, {"comments": [{**replies.place_of(to.thread), "body": text}]})
        else:
            self._api.request("POST", f"{self._repo}/issues/{number}/comments", body={"body": text})

    def diff(self, number: int) -> str:
        return self._api.request("GET", f"{self._repo}/pulls/{number}.diff", accept="text/plain").text

    def review(self, number: int, commit: str, body: str, comments: Sequence[LineComment]) -> str:
        if self._has_pending_review(number):
            raise DeliveryRefused(
                f"The token's user has a pending review on pull request {number} of {self._name}, which "
                "posting another would publish. Submit or discard it, then deliver again."
            )
        lines = [{"path": each.path, "new_position": each.line, "body": each.body} for each in comments]
        return self._submit(number, {"commit_id": commit, "body": body, "comments": lines})

    def _submit(self, number: int, review: dict[str, Any]) -> str:
        path = f"{self._repo}/pulls/{number}/reviews"
        posted = self._api.request("POST", path, body={**review, "event": "COMMENT"}).json()
        return str(posted["html_url"] or posted["pull_request_url"])

    def _has_pending_review(self, number: int) -> bool:
        """A user sees their own, and the site's admin everyone's."""
        pending = [review["user"]["id"] for review in self._reviews(number) if review["state"] == "PENDING"]
        if not pending:
            return False
        user = self._api.request("GET", "/user", allow=(403,))
        return user.status == 403 or user.json()["id"] in pending

    def _pull(self, number: int) -> Any:
        reply = self._api.request("GET", f"{self._repo}/pulls/{number}", allow=(404,))
        if reply.status == 404:
            raise self._api.refusal(reply, f"Check that {number} is the number of a pull request.")
        return reply.json()

    def _reviews(self, number: int) -> Iterator[Any]:
        return self._listed(f"/pulls/{number}/reviews")

    def _listed(self, path: str, key: str | None = None, **query: str) -> Iterator[Any]:
        """Most lists link to no next page, some ignore paging, and an admin may have made pages smaller."""
        seen: set[int] = set()
        for page in range(1, MOST_PAGES + 1):
            reply = self._api.request("GET", self._repo + path, {**query, "page": page, "limit": _PAGE})
            items = (reply.json().get(key) if key else reply.json()) or []
            new = [item for item in items if item["id"] not in seen]
            seen.update(item["id"] for item in new)
            yield from new
            if not new or (len(items) < _PAGE and reply.headers.get("x-total-count") == str(len(seen))):
                return
        raise DeliveryRefused(
            f"{self._name} on {self._api.host} has over {MOST_PAGES} pages of {path}. No more are read."
        )
