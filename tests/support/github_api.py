"""The stand-in's answers to REST and GraphQL requests. Each is known by its name in GitHub's description."""

import re
from dataclasses import dataclass, field
from typing import Any

from tests.support.github_repository import ACTIONS, user
from tests.support.github_schemas import filled

LONGEST_TEXT = 65_536
ANSWERS = {}
"""By operation: the function, and the permission that a token needs for it."""
_PERMISSIONS = {"maintain": "write", "triage": "read", None: "none"}
_MUTATION = re.compile(
    r"mutation\(\$id: ID!\) \{ (convertPullRequestToDraft|markPullRequestReadyForReview)"
    r"\(input: \{pullRequestId: \$id\}\) \{ clientMutationId \} \}"
)


@dataclass
class Answer:
    status: int
    body: Any = None
    """JSON, or bytes."""
    headers: dict = field(default_factory=dict)
    paged: str | None = None
    """The key of a list to be cut into pages. Empty if the body is that list."""


@dataclass
class Asked:
    repo: Any
    token: Any
    path: dict
    query: dict
    body: Any
    accept: str

    @property
    def pull(self):
        return self.repo.requests[int(self.path.get("pull_number") or self.path["issue_number"])]


def error(status, message, errors=None, **headers):
    body = {"message": message, "documentation_url": "https://docs.github.com/rest"}
    return Answer(status, body | ({"errors": errors} if errors else {}), headers)


def _invalid(message):
    return error(422, "Validation Failed", [{"code": "custom", "message": message}])


def _too_long(text):
    return len(text) > LONGEST_TEXT and _invalid(f"body is too long (maximum is {LONGEST_TEXT} characters)")


def _counted(key, items, **more):
    return Answer(200, {"total_count": len(items), key: items, **more}, paged=key)


def answers(name, needs="metadata"):
    return lambda function: ANSWERS.setdefault(name, (function, needs))[0]


@answers("users.get_authenticated")
def _user(asked):
    if asked.token.is_app:
        return error(403, "Resource not accessible by integration")
    return Answer(200, filled("PublicUser", login=asked.token.login))


@answers("repos.get")
def _repository(asked):
    role = None if asked.token.is_app else asked.repo.roles.get(asked.token.login)
    rights = {"admin": role == "admin", "push": role in ("admin", "maintain", "write"), "pull": bool(role)}
    return Answer(200, asked.repo.shown("FullRepository") | {"permissions": rights})


@answers("repos.get_collaborator_permission_level")
def _permission(asked):
    if asked.repo.roles.get(asked.token.login) == "read":
        return error(403, "Must have push access to view collaborator permission.")
    if (login := asked.path["username"]) == "ghost":
        return error(404, "ghost is not a user")
    role = asked.repo.roles.get(login)
    return Answer(200, {"permission": _PERMISSIONS.get(role, role), "role_name": role or "", "user": None})


@answers("pulls.list", "pull_requests")
def _pulls(asked):
    state, head = asked.query.get("state", "open"), asked.query.get("head")
    owner = asked.repo.name.split("/")[0]
    found = [
        asked.repo.listed(pull)
        for pull in reversed(asked.repo.requests.values())
        if state in ("all", pull.state) and head in (None, f"{pull.fork or owner}:{pull.branch}")
    ]
    return Answer(200, found, paged="")


@answers("pulls.create", "pull_requests")
def _open(asked):
    repo, body = asked.repo, asked.body
    for name in ("head", "base"):
        if not repo.tip(body[name]):
            return error(422, "Validation Failed", [{"field": name, "code": "invalid"}])
    same = (body["head"], body["base"], "open", None)
    if any((pull.branch, pull.base, pull.state, pull.fork) == same for pull in repo.requests.values()):
        return _invalid(f"A pull request already exists for {body['head']}.")
    if repo.git("rev-list", "--count", f"{body['base']}..{body['head']}").strip() == "0":
        return _invalid(f"No commits between {body['base']} and {body['head']}")
    if body.get("draft") and not repo.has_drafts:
        return _invalid("Draft pull requests are not supported in this repository.")
    if len(body["title"]) > 256:
        return _invalid("title is too long (maximum is 256 characters)")
    if refused := _too_long(body["body"]):
        return refused
    more = {"base": body["base"], "draft": body.get("draft", False), "by": asked.token.login}
    return Answer(201, repo.pull(repo.open(body["head"], body["title"], body["body"], **more)))


@answers("pulls.get", "pull_requests")
def _pull(asked):
    if "diff" not in asked.accept:
        return Answer(200, asked.repo.pull(asked.pull.number))
    diff = asked.repo.diff(asked.pull.number)
    if diff.count("\n") > asked.repo.longest_diff:
        return error(406, "Sorry, the diff exceeded the maximum number of lines")
    return Answer(200, diff.encode())


@answers("pulls.update", "pull_requests")
def _edit(asked):
    if refused := _too_long(asked.body.get("body", "")):
        return refused
    vars(asked.pull).update(asked.body, updated_at=asked.repo.now())
    return Answer(200, asked.repo.pull(asked.pull.number))


@answers("pulls.list_files", "pull_requests")
def _files(asked):
    files = []
    for part in re.split(r"^diff --git ", asked.repo.diff(asked.pull.number), flags=re.M)[1:]:
        head, start, hunks = part.partition("\n@@")
        values = {"filename": head.splitlines()[0].partition(" b/")[2], "status": "modified"}
        values |= {"status": "added"} if "\nnew file" in head else {}
        files.append(filled("DiffEntry", **values, **({"patch": f"@@{hunks}".rstrip("\n")} if start else {})))
    return Answer(200, files, paged="")


@answers("issues.list_comments", "pull_requests")
def _comments(asked):
    return Answer(200, asked.pull.comments, paged="")


@answers("issues.create_comment", "pull_requests")
def _comment(asked):
    text = asked.body["body"]
    return _too_long(text) or Answer(201, asked.repo.comment(asked.pull.number, text, by=asked.token.login))


def _pending(asked, *, own):
    reviews = [review for review in asked.pull.reviews if review["state"] == "PENDING"]
    return [review["id"] for review in reviews if (review["user"] == user(asked.token.login)) == own]


@answers("pulls.list_reviews", "pull_requests")
def _reviews(asked):
    hidden = _pending(asked, own=False)
    return Answer(200, [review for review in asked.pull.reviews if review["id"] not in hidden], paged="")


@answers("pulls.list_review_comments", "pull_requests")
def _lines(asked):
    hidden = _pending(asked, own=False)
    return Answer(
        200, [line for line in asked.pull.lines if line["pull_request_review_id"] not in hidden], paged=""
    )


def _is_in_diff(asked, path, line):
    hunks = re.findall(r"^@@ \S+ \+(\d+)(?:,(\d+))? @@", asked.repo.diff(asked.pull.number, path), re.M)
    return any(int(start) <= line < int(start) + int(size or 1) for start, size in hunks)


@answers("pulls.create_review", "pull_requests")
def _review(asked):
    body = asked.body
    assert body["event"] == "COMMENT", "the product neither approves nor blocks"
    lines = [(each["path"], each["line"], each["body"]) for each in body.get("comments", ())]
    if _pending(asked, own=True):
        return error(422, "Unprocessable Entity", ["User can only have one pending review per pull request"])
    if not all(_is_in_diff(asked, path, line) for path, line, _ in lines):
        return error(422, "Unprocessable Entity", ["Line could not be resolved"])
    if any(map(_too_long, [body["body"], *(text for *_, text in lines)])):
        return error(422, "Unprocessable Entity", ["Body is too long (maximum is 65536 characters)"])
    return Answer(200, asked.repo.review(asked.pull.number, body["body"], lines, by=asked.token.login))


@answers("pulls.create_reply_for_review_comment", "pull_requests")
def _reply(asked):
    top = {line["id"]: line for line in asked.pull.lines if "in_reply_to_id" not in line}[
        int(asked.path["comment_id"])
    ]
    if _pending(asked, own=True):
        return error(422, "user_id can only have one pending review per pull request")
    lines = [(top["path"], top["line"], asked.body["body"])]
    asked.repo.review(asked.pull.number, "", lines, by=asked.token.login, reply_to=top["id"])
    return Answer(201, filled("PullRequestReviewComment", **asked.pull.lines[-1]))


@answers("repos.get_combined_status_for_ref", "statuses")
def _statuses(asked):
    commit = asked.path["ref"]
    latest = list(
        {status["context"]: status for sha, status in asked.repo.statuses if sha == commit}.values()
    )
    states = {status["state"] for status in latest}
    state = "failure" if states & {"failure", "error"} else "success" if states == {"success"} else "pending"
    repository = filled("MinimalRepository", id=asked.repo.id, full_name=asked.repo.name)
    return _counted("statuses", latest, state=state, sha=commit, repository=repository, commit_url="", url="")


@answers("checks.list_for_ref", "checks")
def _check_runs(asked):
    return _counted("check_runs", asked.repo.latest_check_runs(head_sha=asked.path["ref"])[::-1])


@answers("checks.get", "checks")
def _check_run(asked):
    return Answer(200, {run["id"]: run for run in asked.repo.check_runs}[int(asked.path["check_run_id"])])


@answers("checks.list_annotations", "checks")
def _annotations(asked):
    return Answer(200, asked.repo.annotations[int(asked.path["check_run_id"])], paged="")


def _jobs_of(repo, run):
    return repo.latest_check_runs(check_suite={"id": run["check_suite_id"]})


@answers("actions.list_workflow_runs_for_repo", "actions")
def _workflow_runs(asked):
    found = []
    for run in reversed(asked.repo.workflow_runs):
        ends = {job["conclusion"] for job in _jobs_of(asked.repo, run)} or {None}
        conclusion = None if None in ends else "failure" if "failure" in ends else "success"
        found.append(run | {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion})
    return _counted("workflow_runs", [run for run in found if run["head_sha"] == asked.query["head_sha"]])


@answers("actions.list_jobs_for_workflow_run", "actions")
def _jobs(asked):
    run = {run["id"]: run for run in asked.repo.workflow_runs}[int(asked.path["run_id"])]
    shared = ("id", "name", "status", "conclusion", "html_url", "head_sha")
    jobs = [
        {name: job[name] for name in shared}
        for job in _jobs_of(asked.repo, run)
        if job["app"]["slug"] == ACTIONS
    ]
    return _counted("jobs", [filled("Job", run_id=run["id"], **job) for job in jobs])


@answers("actions.download_job_logs_for_workflow_run", "actions")
def _log(asked):
    if asked.repo.logs[job := int(asked.path["job_id"])] is None:
        return error(410, "The logs have expired")
    return Answer(302, b"", {"location": f"{asked.repo.github.storage_url}/{asked.repo.id}/{job}?sig=signed"})


def graphql(repositories, body):
    """The description does not cover GraphQL, so only the two mutations that we know are taken."""
    mutation = _MUTATION.fullmatch(body["query"])[1]
    _, repo_id, number = body["variables"]["id"].split("_")
    repo = next(repo for repo in repositories if repo.id == int(repo_id))
    if not repo.has_drafts:
        return Answer(200, {"errors": [{"type": "UNPROCESSABLE", "message": "Drafts are not supported"}]})
    repo.requests[int(number)].draft = mutation == "convertPullRequestToDraft"
    return Answer(200, {"data": {mutation: {"clientMutationId": None}}})
