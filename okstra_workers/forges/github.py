"""GitHub: github.com, Enterprise Server, and Enterprise Cloud on ghe.com."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from okstra_workers.forges import github_checks
from okstra_workers.forges.github_comments import comments_of
from okstra_workers.forges.github_news import Look
from okstra_workers.forges.http import Api
from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from okstra_workers.model.forge import Comment, ForgeCheck, LineComment, PullRequest, RepoFacts, is_news

# The version that every supported Enterprise Server knows.
_HEADERS = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
_WHOLE_PAGES = {"per_page": 100}
_LONGEST_TITLE = 256
_DRAFT = "[Draft] "
"""Begins the title, where the repository's plan has no drafts."""
_NO_DRAFTS = "draft pull requests are not supported"


def api_of(url: str) -> tuple[str, str]:
    """The addresses of the REST and the GraphQL API, for that of the web pages."""
    host = (urlsplit(url).hostname or "").removeprefix("www.").removeprefix("api.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}", f"https://api.{host}/graphql"
    return f"{url.rstrip('/')}/api/v3", f"{url.rstrip('/')}/api/graphql"


def _request_of(pull: Any) -> PullRequest:
    mergeable = pull.get("mergeable")
    return PullRequest(
        number=pull["number"],
        url=pull["html_url"],
        state="merged" if pull["merged_at"] else pull["state"],
        title=pull["title"].removeprefix(_DRAFT),
        body=pull["body"] or "",
        branch=pull["head"]["ref"],
        head=pull["head"]["sha"],
        base=pull["base"]["ref"],
        draft=bool(pull.get("draft")) or pull["title"].startswith(_DRAFT),
        conflicts=None if mergeable is None else not mergeable,
    )


def _diff_of(file: Any) -> str:
    old, new = f"a/{file.get('previous_filename', file['filename'])}", f"b/{file['filename']}"
    sides = (
        "/dev/null" if file["status"] == "added" else old,
        "/dev/null" if file["status"] == "removed" else new,
    )
    return f"diff --git {old} {new}\n--- {sides[0]}\n+++ {sides[1]}\n{file['patch']}\n"


class GitHub:
    longest_text = 65_536
    # GitHub allows 80 a minute and 500 an hour, which the token's user also spends on its web pages.
    write_limits: Sequence[tuple[int, float]] = ((1, 1), (60, 60), (450, 3600))
    look_limits: Sequence[tuple[int, float]] = ((150, 60),)  # of 5 requests each. GitHub allows 900.

    def __init__(self, url: str, name: str, token: str) -> None:
        rest, self._graphql = api_of(url)
        self._api = Api(rest, token, name, _HEADERS)
        self._name, self._repo = name, f"/repos/{quote(name)}"
        self._last_look: Any = None

    def close(self) -> None:
        self._api.close()

    def facts(self, *, to_push: bool, to_answer: bool = False) -> RepoFacts:
        repo, where = self._api.get(self._repo), f"{self._name} on {self._api.host}"
        if not isinstance(repo, dict) or "default_branch" not in repo:
            raise DeliveryRefused(
                f"{self._api.host} does not answer as GitHub does. Check `kind` in [forges]."
            )
        if repo.get("archived") or repo.get("disabled"):
            state = "archived" if repo.get("archived") else "disabled"
            raise DeliveryRefused(
                f"{where} is {state}, so nothing can be added. Restore it, or leave it out."
            )
        if to_push and repo.get("has_pull_requests") is False:
            raise DeliveryRefused(f"{where} takes no pull requests. Turn them on in its settings.")
        # These are the user's rights. An app's token is told that it may not even pull, so git decides.
        rights = repo.get("permissions") or {}
        if to_push and rights.get("pull") and not rights.get("push"):
            raise DeliveryRefused(f"The token may not push to {where}. Give its user write access.")
        return RepoFacts(default_branch=repo["default_branch"])

    def find(self, branch: str) -> PullRequest | None:
        # The filter takes the present owner, and is ignored if GitHub does not know the one that it is given.
        repo = self._api.get(self._repo)
        query = {"head": f"{repo['owner']['login']}:{branch}", "state": "all"}
        ours = [
            pull
            for pull in self._api.pages(f"{self._repo}/pulls", {**query, **_WHOLE_PAGES})
            if pull["head"]["ref"] == branch and (pull["head"]["repo"] or {}).get("id") == repo["id"]
        ]
        newest = max(ours, key=lambda pull: (pull["state"] == "open", pull["number"]), default=None)
        return _request_of(newest) if newest else None

    def open(self, branch: str, base: str, title: str, body: str, *, draft: bool) -> PullRequest:
        # GitHub would allow a second one, into another base.
        if (found := self.find(branch)) and found.state == "open":
            return found
        path = f"{self._repo}/pulls"
        asked = {"head": branch, "base": base, "title": title[:_LONGEST_TITLE], "body": body, "draft": draft}
        reply = self._api.request("POST", path, body=asked, allow=(403, 422))
        if reply.status == 422 and _NO_DRAFTS in reply.reason.lower():
            asked |= {"title": (_DRAFT + title)[:_LONGEST_TITLE], "draft": False}
            reply = self._api.request("POST", path, body=asked, allow=(403, 422))
        if reply.status < 300:
            return _request_of(reply.json())
        if "already exists" in reply.reason:
            if (found := self.find(branch)) and found.state == "open":
                return found
            raise ForgeAway(f"{self._api.host} has a pull request from {branch}, and does not list it yet.")
        fix = None
        if "GitHub Actions is not permitted" in reply.reason:
            fix = "Allow that in the repository's Settings > Actions > General, or use another token."
        raise self._api.refusal(reply, fix)

    def edit(self, request: PullRequest, *, body: str, draft: bool) -> None:
        path = f"{self._repo}/pulls/{request.number}"
        pull = self._api.request("PATCH", path, body={"body": body}).json()
        title = pull["title"]
        if draft and not _request_of(pull).draft:
            if not self._mutate("convertPullRequestToDraft", pull):
                title = (_DRAFT + title)[:_LONGEST_TITLE]
        elif not draft:
            title = title.removeprefix(_DRAFT)
            if pull.get("draft"):
                self._mutate("markPullRequestReadyForReview", pull)
        if title != pull["title"]:
            self._api.request("PATCH", path, body={"title": title})

    def _mutate(self, mutation: str, pull: Any) -> bool:
        """REST cannot turn a draft on or off. False if it could not be made a draft."""
        query = f"mutation($id: ID!) {{ {mutation}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
        reply = self._api.request(
            "POST", self._graphql, body={"query": query, "variables": {"id": pull["node_id"]}}
        )
        errors = reply.json().get("errors")
        # GraphQL says 200 whatever happened.
        if errors and "rate limit" in reply.reason.lower():
            raise self._api.limit(reply)
        if errors and pull.get("draft"):
            raise self._api.refusal(reply, "Mark the pull request as ready yourself, then deliver it again.")
        return not errors

    def pull_request(self, number: int) -> PullRequest:
        pull, self._last_look = self._last_look, None
        if not pull or pull["number"] != number:
            pull = self._api.get(f"{self._repo}/pulls/{number}")
        return _request_of(pull)

    def news(self, number: int, marks: Mapping[str, str]) -> dict[str, str] | None:
        self._last_look = None
        look = Look(self._api, self._name, marks)
        pull = look.at(number)
        if is_news(marks, look.marks):
            # Asked again, GitHub may have forgotten the conflict that the marks now count as told.
            self._last_look = pull
        return None if look.marks == marks else look.marks

    def checks(self, commit: str) -> list[ForgeCheck]:
        return github_checks.checks_of(self._api, self._repo, commit)

    def log(self, check: ForgeCheck) -> str:
        return github_checks.log_of(self._api, self._repo, check)

    def comments(self, number: int) -> list[Comment]:
        # Reviews last: they tell which of the lines are still pending.
        said, lines, reviews = (
            list(self._api.pages(f"{self._repo}/{path}", _WHOLE_PAGES))
            for path in (f"issues/{number}/comments", f"pulls/{number}/comments", f"pulls/{number}/reviews")
        )
        return comments_of(said, lines, reviews)

    def may_write(self, login: str) -> bool:
        # Not a comment's `author_association`: a member or a collaborator may have only read access.
        path = f"{self._repo}/collaborators/{quote(login, safe='')}/permission"
        reply = self._api.request("GET", path, allow=(403, 404))
        # A token that only reviews may be a reader's, and GitHub tells a reader nobody's rights.
        if reply.status == 403 and "push access" not in reply.reason:
            raise self._api.refusal(reply)
        return reply.status == 200 and reply.json()["permission"] in ("admin", "maintain", "write")

    def is_me(self, login: str) -> bool:
        reply = self._api.request("GET", "/user", allow=(403,))
        if reply.status == 403:
            # An app's token is not told its name. No person can have one like this.
            return login.endswith("[bot]")
        return bool(reply.json()["login"].lower() == login.lower())

    def reply(self, number: int, text: str, to: Comment | None = None) -> None:
        if to and to.thread:
            # Refused if the thread was deleted, or while the token's user has a review under way.
            path = f"{self._repo}/pulls/{number}/comments/{int(to.thread)}/replies"
            if self._api.request("POST", path, body={"body": text}, allow=(404, 422)).status < 300:
                return
        self._api.request("POST", f"{self._repo}/issues/{number}/comments", body={"body": text})

    def diff(self, number: int) -> str:
        path = f"{self._repo}/pulls/{number}"
        reply = self._api.request("GET", path, accept="application/vnd.github.diff", allow=(406, 422))
        if reply.status == 200:
            return reply.text
        # Too large to be given whole. A file that has no patch here takes no comment on a line.
        files = self._api.pages(f"{path}/files", _WHOLE_PAGES)
        return "".join(_diff_of(file) for file in files if file.get("patch"))

    def review(self, number: int, commit: str, body: str, comments: Sequence[LineComment]) -> str:
        lines = [{"path": c.path, "line": c.line, "side": "RIGHT", "body": c.body} for c in comments]
        asked = {"commit_id": commit, "event": "COMMENT", "body": body, "comments": lines}
        reply = self._api.request("POST", f"{self._repo}/pulls/{number}/reviews", body=asked, allow=(422,))
        if reply.status == 422:
            is_pending = "pending review" in reply.reason
            raise self._api.refusal(
                reply, "Submit or discard yours, then deliver it again." if is_pending else None
            )
        return str(reply.json()["html_url"])
