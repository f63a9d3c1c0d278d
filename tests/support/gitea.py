"""A real Gitea on loopback, and what people do on it.

repo = gitea.repository({"a.txt": "one\\n"})
folder = repo.clone(tmp_path / "clone")
fleet.variables |= gitea.variables  # or: user.env |= gitea.variables
fleet.start_worker(forges=gitea.forges())  # or: user.configure(forges=gitea.forges())
"""

import base64
import secrets
import subprocess
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import httpx

from tests.support.fleet import PATIENCE, ROOT, until
from tests.support.ports import free_port
from tests.support.repositories import write

GITEA = ROOT / ".tools/gitea/bin/gitea"
TOKEN_VARIABLE = "FORGE_TOKEN"
_PASSWORD = "dummy-password"
_SETTINGS = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$2$16
[repository]
DEFAULT_REPO_UNITS = repo.code,repo.issues,repo.pulls
[oauth2]
ENABLED = false
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
REPO_INDEXER_ENABLED = false
[migrations]
ALLOW_LOCALNETWORKS = true
ALLOWED_DOMAINS = 127.0.0.1
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


@dataclass(frozen=True)
class Person:
    login: str
    token: str


class GiteaServer:
    def __init__(self, folder):
        assert GITEA.exists(), "Gitea is missing: run `make tools`"
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=PATIENCE)
        (folder / "app.ini").write_text(_SETTINGS.format(folder=folder, port=self.port))
        self._command = [GITEA, "--config", folder / "app.ini", "--work-path", folder]
        self._environment = {"HOME": str(folder), "PATH": f"{GITEA.parent}:/usr/bin:/bin"}
        self.process = None

    def set_up(self):
        self.start()
        create = ["admin", "user", "create", "--admin", "--username", "keeper", "--password", _PASSWORD]
        create += ["--email", "keeper@example.invalid", "--must-change-password=false"]
        subprocess.run([*self._command, *create], env=self._environment, check=True, capture_output=True)
        self.admin = self.sign_in("keeper")

    def start(self):
        """Also after `kill`, with all that it held."""
        if self.process and self.process.poll() is None:
            return
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*self._command, "web"], cwd=self.folder, env=self._environment, stdout=log, stderr=log
            )
        until(self._answers, "Gitea", 3 * PATIENCE)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        try:
            return self.http.get("/version").is_success
        except httpx.TransportError:
            return False

    def sign_in(self, login, scopes=("all",)):
        wanted = {"name": secrets.token_hex(4), "scopes": list(scopes)}
        reply = self.http.post(f"/users/{login}/tokens", json=wanted, auth=(login, _PASSWORD))
        return Person(login, reply.raise_for_status().json()["sha1"])

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self):
        self.kill()
        self.http.close()


class Gitea:
    """One test's part of the server.

    `owner` is a person who owns the repositories and acts by default. `bot` may write to each of them,
    and its token is the product's.
    """

    def __init__(self, server, folder):
        self.server, self.url, self.folder = server, server.url, folder
        self._numbers = count(1)
        self.owner, self.bot = self.person("owner"), self.person("bot")
        self.token = self.bot.token
        self.variables = {TOKEN_VARIABLE: self.token}

    def forges(self, **more):
        """The value of the setting `forges`."""
        forge = {"kind": "gitea", "url": self.url, "token_env": TOKEN_VARIABLE, "poll_seconds": 0.2}
        return {"work": forge | {"repos": [f"{self.owner.login}/*"]} | more}

    def api(self, method, path, body=None, *, by=None, **params):
        headers = {"Authorization": f"token {(by or self.owner).token}"}
        reply = self.server.http.request(method, path, json=body, params=params, headers=headers)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def person(self, name="stranger"):
        """Someone new, who can read and comment on what is public."""
        login = f"{name}-{secrets.token_hex(4)}"
        user = {"username": login, "email": f"{login}@example.invalid", "password": _PASSWORD}
        self.api("POST", "/admin/users", user | {"must_change_password": False}, by=self.server.admin)
        return self.server.sign_in(login)

    def repository(
        self, files=None, *, name=None, branch="main", private=False, bot="write", message="Start"
    ):
        """With one commit, or none if `files` is {}. `bot` is the bot's permission, or None."""
        name = name or f"repo{next(self._numbers)}"
        self.api("POST", "/user/repos", {"name": name, "default_branch": branch, "private": private})
        repository = Repository(self, f"{self.owner.login}/{name}", branch)
        if bot:
            repository.admit(self.bot, bot)
        if files != {}:
            repository.push(files or {"README.md": "Hello\n"}, message=message)
        return repository

    def git(self, folder, *args, by=None):
        """As that person, with no setting of this machine."""
        by = by or self.owner
        basic = base64.b64encode(f"{by.login}:{by.token}".encode()).decode()
        settings = [f"user.name={by.login}", f"user.email={by.login}@example.invalid"]
        settings += [f"http.{self.url}.extraHeader=Authorization: Basic {basic}"]
        command = ["git", "-C", folder, *(word for each in settings for word in ("-c", each)), *args]
        environment = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Repository:
    """Replies are Gitea's own JSON. `by` is a Person, and the owner by default."""

    def __init__(self, gitea, name, branch="main"):
        self.gitea, self.name, self.branch = gitea, name, branch
        self.url = f"{gitea.url}/{name}.git"
        self.bare = gitea.server.folder / "data/gitea-repositories" / f"{name.lower()}.git"

    def api(self, method, path="", body=None, **more):
        return self.gitea.api(method, f"/repos/{self.name}{path}", body, **more)

    def _all(self, path, **params):
        found = []
        for page in count(1):
            found += (items := self.api("GET", path, page=page, limit=50, **params))
            if len(items) < 50:
                break
        return found

    def git(self, *args):
        """Reads the server's own copy, as in `git("show", "main:a.txt")`."""
        return self.gitea.git(self.bare, *args)

    def branches(self):
        """Each name with its commit."""
        listed = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    def read(self, path, ref=None):
        return self.git("show", f"{ref or self.branch}:{path}")

    def subjects(self, ref=None):
        """Newest first."""
        return self.git("log", "--format=%s", ref or self.branch, "--").splitlines()

    def clone(self, folder):
        """A user's clone. It has an identity, and holds no token."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.invalid"]
        self.gitea.git(folder.parent, "clone", "--quiet", *identity, self.url, folder)
        return folder

    def push(self, files, branch=None, *, message="Change", by=None):
        """One commit on that branch, or on a new one from the default. None removes a file. Gives its id."""
        branch, known = branch or self.branch, self.branches()
        with tempfile.TemporaryDirectory(dir=self.gitea.folder) as folder:

            def git(*args):
                return self.gitea.git(folder, *args, by=by).strip()

            git("clone", "--quiet", self.bare, ".")
            if known:
                git("checkout", "--quiet", "--detach", known.get(branch) or known[self.branch])
            write(Path(folder), {name: text for name, text in files.items() if text is not None})
            for name in (name for name, text in files.items() if text is None):
                Path(folder, name).unlink()
            git("add", "--all", "--force")
            git("commit", "--quiet", "--allow-empty", "-m", message)
            git("push", "--quiet", self.url, f"HEAD:refs/heads/{branch}")
            commit = git("rev-parse", "HEAD")
        if not known:
            until(lambda: not self.api("GET")["empty"], "Gitea to see the first push")
        return commit

    def admit(self, person, permission="write"):
        self.api("PUT", f"/collaborators/{person.login}", {"permission": permission})
        return person

    def collaborator(self, permission="write"):
        return self.admit(self.gitea.person("colleague"), permission)

    def archive(self):
        self.api("PATCH", "", {"archived": True})

    def open(self, branch, title="A change", body="", *, base=None, by=None):
        """Gives the pull request's number."""
        wanted = {"head": branch, "base": base or self.branch, "title": title, "body": body}
        return self.api("POST", "/pulls", wanted, by=by)["number"]

    def pulls(self):
        """In any state, oldest first."""
        return sorted(self._all("/pulls", state="all"), key=lambda pull: pull["number"])

    def pull(self, number):
        return self.api("GET", f"/pulls/{number}")

    def comment(self, number, text, *, by=None):
        return self.api("POST", f"/issues/{number}/comments", {"body": text}, by=by)

    def comments(self, number):
        """Those of the conversation."""
        return self.api("GET", f"/issues/{number}/comments")

    def review(self, number, text="", lines=(), *, event="COMMENT", by=None):
        """`lines` are (path, line, text). `event` may be APPROVED, REQUEST_CHANGES or PENDING too."""
        comments = [{"path": path, "new_position": line, "body": body} for path, line, body in lines]
        wanted = {"body": text, "event": event, "comments": comments}
        return self.api("POST", f"/pulls/{number}/reviews", wanted, by=by)

    def begin_review(self, number, path, line, text):
        """As the owner's browser does. The API would also post the review's own text. `review` submits it."""
        head = self.api("GET", f"/pulls/{number}")["head"]["sha"]
        form = {"origin": "diff", "side": "proposed", "path": path, "line": line, "content": text}
        with httpx.Client(base_url=self.gitea.url, trust_env=False, timeout=PATIENCE) as browser:
            login = {"user_name": self.gitea.owner.login, "password": _PASSWORD}
            browser.post("/user/login", data=login, follow_redirects=True).raise_for_status()
            form |= {"latest_commit_id": head, "_csrf": browser.cookies.get("_csrf")}
            browser.post(f"/{self.name}/pulls/{number}/files/reviews/comments", data=form).raise_for_status()

    def reviews(self, number):
        return self._all(f"/pulls/{number}/reviews")

    def line_comments(self, number):
        """Each has `path`, `position` (its line) and `body`."""
        reviews = [review["id"] for review in self.reviews(number) if review["comments_count"]]
        found = [each for n in reviews for each in self.api("GET", f"/pulls/{number}/reviews/{n}/comments")]
        return sorted(found, key=lambda comment: comment["id"])

    def status(self, ref, state, name="ci", description="", url=""):
        """On a commit, or a branch's tip. `state` is pending, success, failure, error or warning."""
        wanted = {"state": state, "context": name, "description": description, "target_url": url}
        return self.api("POST", f"/statuses/{self.branches().get(ref, ref)}", wanted)

    def merge(self, number, how="merge"):
        def merged():
            reply = self.gitea.server.http.post(
                f"/repos/{self.name}/pulls/{number}/merge",
                json={"Do": how},
                headers={"Authorization": f"token {self.gitea.owner.token}"},
            )
            assert reply.is_success or "try again later" in reply.text, reply.text
            return reply.is_success

        until(merged, "the merge")

    def close(self, number):
        self.api("PATCH", f"/pulls/{number}", {"state": "closed"})
