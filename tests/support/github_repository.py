"""A repository on the stand-in for GitHub: its state, what people do to it, and how the API shows it."""

import subprocess
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from tests.support.github_schemas import filled
from tests.support.repositories import write

GIT_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
_IDENTITY = ["-c", "user.name=Ada", "-c", "user.email=ada@example.invalid"]
ACTIONS = "github-actions"


def _git(folder, *args):
    command = ["git", "-C", folder, *_IDENTITY, *args]
    return subprocess.run(command, env=GIT_ENVIRONMENT, capture_output=True, text=True, check=False)


def git(folder, *args):
    done = _git(folder, *args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def user(login):
    """None stands for a deleted account."""
    return login and filled("SimpleUser", login=login, type="Bot" if login.endswith("[bot]") else "User")


@dataclass
class Pull:
    number: int
    branch: str
    base: str
    title: str
    body: str
    draft: bool
    author: str
    updated_at: str
    head: str
    state: str = "open"
    merged_at: str | None = None
    fork: str | None = None
    """The owner of the fork that its branch is in."""
    tried: tuple | None = None
    """The base's and the head's commits, when a merge was last tried."""
    comments: list = field(default_factory=list)
    reviews: list = field(default_factory=list)
    lines: list = field(default_factory=list)


class Repository:
    """Replies are GitHub's JSON. `by` is a login: one that is not in `roles` is a stranger."""

    def __init__(self, github, name, branch, role):
        self.github, self.name, self.branch = github, name, branch
        self.id = next(github.ids)
        self.bare = github.folder / f"{self.id}.git"
        self.roles = {"owner": "admin", "bot": role}
        self.archived, self.has_drafts, self.stars = False, True, 0
        self.longest_diff = 20_000
        """In lines."""
        self.pushed_at = self.now()
        self.requests, self.check_runs, self.workflow_runs, self.statuses = {}, [], [], []
        self.logs, self.annotations = {}, {}
        self._merged = cache(lambda base, head: _git(self.bare, "merge-tree", "--write-tree", base, head))

    @property
    def url(self):
        return f"{self.github.url}/{self.name}.git"

    def now(self):
        return datetime.fromtimestamp(self.github.clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def git(self, *args):
        """On the server's own copy, as in `git("show", "main:a.txt")`."""
        return git(self.bare, *args)

    def tip(self, branch):
        ref = self.bare / "refs/heads" / branch  # never packed, and much quicker than git
        return ref.read_text().strip() if ref.is_file() else None

    def branches(self):
        listed = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    def read(self, path, ref=None):
        return self.git("show", f"{ref or self.branch}:{path}")

    def subjects(self, ref=None):
        """Newest first."""
        return self.git("log", "--format=%s", ref or self.branch, "--").splitlines()

    def clone(self, folder):
        """A user's clone. It has an identity, and holds no token."""
        git(self.bare, "clone", "--quiet", *_IDENTITY, self.bare, folder)
        git(folder, "remote", "set-url", "origin", self.url)
        return folder

    def push(self, files, branch=None, *, message="Change"):
        """One commit on that branch, or on a new one from the default. Gives its id."""
        branch = branch or self.branch
        with tempfile.TemporaryDirectory(dir=self.github.folder) as folder:
            git(folder, "clone", "--quiet", self.bare, ".")
            if parent := self.tip(branch) or self.tip(self.branch):
                git(folder, "checkout", "--quiet", "--detach", parent)
            write(Path(folder), files)
            git(folder, "add", "--all", "--force")
            git(folder, "commit", "--quiet", "--allow-empty", "-m", message)
            git(folder, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
        self.was_pushed_to()
        return self.tip(branch)

    def was_pushed_to(self):
        with self.github.lock:
            self.pushed_at = self.now()
            for pull in self.requests.values():
                if pull.state == "open" and (tip := self.tip(pull.branch)) not in (None, pull.head):
                    pull.head, pull.updated_at = tip, self.now()
                    self.point(f"refs/pull/{pull.number}/head", tip)

    def point(self, ref, commit):
        write(self.bare, {ref: commit + "\n"})

    def archive(self):
        self.archived = True

    def rename(self, name):
        self.name = name
        self.github.repositories[name.lower()] = self

    def open(self, branch, title="A change", body="", *, base=None, draft=False, by="owner", fork=None):
        """Gives the pull request's number."""
        number, head = len(self.requests) + 1, self.tip(branch)
        self.point(f"refs/pull/{number}/head", head)
        self.requests[number] = Pull(
            number, branch, base or self.branch, title, body, draft, by, self.now(), head, fork=fork
        )
        return number

    def merge(self, number):
        pull = self.requests[number]
        base = self.tip(pull.base)
        tree = self._merged(base, pull.head).stdout.strip()
        merged = self.git("commit-tree", "-p", base, "-p", pull.head, "-m", "Merge", tree).strip()
        with self.github.lock:
            self.point(f"refs/heads/{pull.base}", merged)
            pull.merged_at = self.pushed_at = self.now()
            self.close(number)

    def close(self, number):
        self.requests[number].state, self.requests[number].updated_at = "closed", self.now()

    def _said(self, model, number, text, by, **more):
        """Leaves the request's `updated_at` alone: GitHub's docs do not promise that it moves."""
        id_ = next(self.github.ids)
        url = f"{self.github.url}/{self.name}/pull/{number}#{id_}"
        return filled(model, id=id_, user=user(by), body=text, html_url=url, **more)

    def comment(self, number, text, *, by="owner"):
        said = self._said("IssueComment", number, text, by, created_at=self.now())
        self.requests[number].comments.append(said)
        return said

    def review(self, number, text="", lines=(), *, state="COMMENTED", by="owner", reply_to=None):
        """`lines` are (path, line, text). `state` may be APPROVED, CHANGES_REQUESTED or PENDING too."""
        pull = self.requests[number]
        submitted = {} if state == "PENDING" else {"submitted_at": self.now()}
        review = self._said(
            "PullRequestReview", number, text, by, state=state, commit_id=pull.head, **submitted
        )
        more = {"pull_request_review_id": review["id"], "created_at": self.now(), "diff_hunk": "@@ -1 +1 @@"}
        more |= {"in_reply_to_id": reply_to} if reply_to else {}
        with self.github.lock:
            pull.reviews.append(review)
            for path, line, body in lines:
                pull.lines.append(self._said("ReviewComment", number, body, by, path=path, line=line, **more))
        return review

    def submit(self, review):
        review |= {"state": "COMMENTED", "submitted_at": self.now()}

    def comments(self, number):
        return list(self.requests[number].comments)

    def reviews(self, number):
        return list(self.requests[number].reviews)

    def line_comments(self, number):
        return list(self.requests[number].lines)

    def status(self, ref, state, name="ci", description="", url=None):
        """On a commit, or a branch's tip. `state` is pending, success, failure or error."""
        values = {"state": state, "context": name, "description": description, "target_url": url}
        self.statuses.append(
            (self.tip(ref) or ref, filled("SimpleCommitStatus", id=next(self.github.ids), **values))
        )

    def workflow_run(self, ref, workflow=1):
        """Each start of a workflow has a suite of its own."""
        ids = {"id": next(self.github.ids), "check_suite_id": next(self.github.ids), "workflow_id": workflow}
        run = filled("WorkflowRun", **ids, name="CI", head_sha=self.tip(ref) or ref, event="pull_request")
        self.workflow_runs.append(run)
        return run

    def check_run(self, ref, conclusion, name="test", *, log=None, app=ACTIONS, run=None, notes=(), **output):
        """`conclusion` None is under way. Without `run`, it is in the commit's last workflow run.

        `notes` are (path, line, text). `output` may give title, summary and text.
        """
        commit, id_ = self.tip(ref) or ref, next(self.github.ids)
        with self.github.lock:
            if app == ACTIONS and not run:
                earlier = [each for each in self.workflow_runs if each["head_sha"] == commit]
                run = earlier[-1] if earlier else self.workflow_run(commit)
            self.logs[id_] = log
            self.annotations[id_] = [
                filled("CheckAnnotation", path=path, start_line=line, message=text)
                for path, line, text in notes
            ]
            made = filled(
                "CheckRun",
                id=id_,
                name=name,
                head_sha=commit,
                status="completed" if conclusion else "in_progress",
                conclusion=conclusion,
                html_url=f"{self.github.url}/{self.name}/runs/{id_}",
                app=filled("Integration", id=sum(app.encode()), slug=app),
                check_suite={"id": run["check_suite_id"] if run else 0},
                output=filled("CheckRunPropOutput", annotations_count=len(notes), **output),
            )
            self.check_runs.append(made)
        return made

    def latest_check_runs(self, **wanted):
        """A job that is run again replaces the earlier one in its own suite only."""
        runs = [run for run in self.check_runs if wanted.items() <= run.items()]
        return list({(run["check_suite"]["id"], run["name"]): run for run in runs}.values())

    def diff(self, number, *paths):
        pull = self.requests[number]
        return self.git("diff", f"{self.tip(pull.base)}...{pull.head}", "--", *paths)

    def shown(self, model="Repository"):
        owner, name = self.name.split("/")
        names = {"id": self.id, "name": name, "full_name": self.name, "owner": user(owner)}
        state = {"archived": self.archived, "pushed_at": self.pushed_at, "stargazers_count": self.stars}
        return filled(model, **names, **state, default_branch=self.branch)

    def pulls(self):
        """In any state, oldest first."""
        return [self.listed(pull) for pull in list(self.requests.values())]

    def listed(self, pull, model="PullRequestSimple"):
        repo = self.shown()
        head_repo = repo | {"id": 0, "owner": user(pull.fork)} if pull.fork else repo
        return filled(
            model,
            **{
                name: getattr(pull, name)
                for name in ("number", "state", "title", "draft", "merged_at", "updated_at")
            },
            node_id=f"PR_{self.id}_{pull.number}",
            html_url=f"{self.github.url}/{self.name}/pull/{pull.number}",
            body=pull.body or None,
            user=user(pull.author),
            head=filled(f"{model}PropHead", ref=pull.branch, sha=pull.head, repo=head_repo),
            base=filled(f"{model}PropBase", ref=pull.base, repo=repo),
        )

    def pull(self, number):
        """As on GitHub, the first to ask after a push only starts the trial merge."""
        pull, mergeable = self.requests[number], None
        pair = (self.tip(pull.base), pull.head)
        if pull.state == "open" and pull.tried == pair:
            mergeable = self._merged(*pair).returncode == 0
        pull.tried = pair
        counts = {"comments": len(pull.comments), "review_comments": len(pull.lines)}
        return (
            self.listed(pull, "PullRequest")
            | counts
            | {"mergeable": mergeable, "merged": bool(pull.merged_at)}
        )
