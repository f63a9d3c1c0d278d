"""A stand-in for GitHub Enterprise Server on loopback: its API, git over HTTP, and a host for logs.

with GitHubStandIn(tmp_path / "github") as github:
    repo = github.repository({"a.txt": "one\\n"})  # see github_repository.py for what people can do to it
    user.env |= github.variables
    user.configure(forges=github.forges())

Each request and reply is checked against GitHub's published description. The block fails if one was wrong.
"""

import base64
import gzip
import hashlib
import json
import secrets
import subprocess
import threading
import time
import traceback
from collections import defaultdict, deque
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.github_api import ANSWERS, Answer, Asked, error, graphql
from tests.support.github_repository import GIT_ENVIRONMENT, Repository, git
from tests.support.github_schemas import API_VERSION, check_reply, operation

TOKEN_VARIABLE = "FORGE_TOKEN"
HOURLY = 5000
POINTS_A_MINUTE = 900
WRITES = ((80, 60), (500, 3600))
_SECONDARY = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."


@dataclass
class Token:
    login: str
    value: str
    is_app: bool = False
    """An installation's, such as an Action's GITHUB_TOKEN."""
    without: tuple = ()
    """Permissions that it lacks: contents (to push), pull_requests, checks, statuses or actions."""
    hourly: int = HOURLY
    used: int = 0
    reset: int = 0
    points: deque = field(default_factory=deque)
    writes: list = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Seen:
    at: float
    method: str
    path: str
    status: int
    is_counted: bool
    """Against the hourly allowance."""


class GitHubStandIn:
    def __init__(self, folder, clock=time.time):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.clock = folder, clock
        self.ids, self.lock = count(1000), threading.RLock()
        self.repositories, self.tokens = {}, {}
        self.seen, self.faults = [], []
        self.storage_headers = []
        """Those of each request to the storage host."""
        self._planned = defaultdict(deque)
        self._limited_until = 0
        self._servers = [serve(self._answer), serve(self._stored_log)]
        self.url, self.storage_url = (f"http://127.0.0.1:{each.server_port}" for each in self._servers)
        self.token = self.new_token().value
        self.variables = {TOKEN_VARIABLE: self.token}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        assert not self.faults, "\n".join(self.faults)

    def forges(self, **more):
        """The value of the setting `forges`."""
        forge = {"kind": "github", "url": self.url, "token_env": TOKEN_VARIABLE, "poll_seconds": 0.5}
        return {"work": forge | {"repos": ["acme/*"]} | more}

    def new_token(self, login="bot", **more):
        token = Token(login, f"dummy-{secrets.token_hex(16)}", **more)
        self.tokens[token.value] = token
        return token

    def action_token(self, **more):
        return self.new_token("github-actions[bot]", is_app=True, hourly=1000, **more)

    def repository(self, files=None, *, name=None, branch="main", bot="write", message="Start"):
        """A private one, with one commit, or none if `files` is {}. `bot` is the role of `token`'s user."""
        repo = Repository(self, name or f"acme/repo{len(self.repositories) + 1}", branch, bot)
        git(self.folder, "init", "--quiet", "--bare", "--template=", f"--initial-branch={branch}", repo.bare)
        with (repo.bare / "config").open("a") as config:
            config.write("[gc]\nauto = 0\n[uploadpack]\nallowFilter = true\nallowAnySHA1InWant = true\n")
        self.repositories[repo.name.lower()] = repo
        if files != {}:
            repo.push(files or {"README.md": "Hello\n"}, message=message)
        return repo

    def limit(self, seconds):
        """A secondary limit on every token, from now."""
        self._limited_until = self.clock() + seconds

    def plan(self, name, answer):
        """For the next request of that operation, such as `pulls.create`. `answer` may be a function."""
        self._planned[name].append(answer)

    def counted(self):
        return sum(seen.is_counted for seen in self.seen)

    def _answer(self, method, target, headers, content):
        try:
            url = urlsplit(target)
            assert not any(value in target for value in self.tokens), "a token is in an address"
            if not url.path.startswith("/api/"):
                return self._git(method, url, headers, content)
            with self.lock:
                answer = self._api(method, url, headers, json.loads(content) if content else None)
        except Exception:
            self.faults.append(f"{method} {target}\n{traceback.format_exc()}")
            answer = error(400, "The stand-in found a fault")
        answer.headers["date"] = formatdate(self.clock(), usegmt=True)
        return answer

    def _api(self, method, url, headers, body):
        assert headers["user-agent"] and headers["x-github-api-version"] == API_VERSION
        token = self.tokens.get(headers.get("authorization", "").removeprefix("Bearer "))
        if not token:
            return error(401, "Bad credentials")
        limited = self._limit(token, method)
        if limited:
            answer = limited
        elif (method, url.path) == ("POST", "/api/graphql"):
            planned = self._planned["graphql"]
            answer = planned.popleft() if planned else graphql(self.repositories.values(), body)
        else:
            answer = self._rest(method, url, headers, body, token)
        is_counted = not limited and answer.status != 304
        token.used += is_counted
        self.seen.append(Seen(self.clock(), method, url.path, answer.status, is_counted))
        state = {"limit": token.hourly, "remaining": token.hourly - token.used, "reset": token.reset}
        answer.headers |= {f"x-ratelimit-{name}": value for name, value in state.items()}
        return answer

    def _limit(self, token, method):
        now = self.clock()
        if now >= token.reset:
            token.used, token.reset = 0, int(now) + 3600
        if token.used >= token.hourly:
            return error(403, "API rate limit exceeded for user ID 1.")
        if now < self._limited_until:
            return error(403, _SECONDARY, **{"retry-after": int(self._limited_until - now) + 1})
        while token.points and token.points[0] <= now - 60:
            token.points.popleft()
        token.points.extend([now] * (1 if method == "GET" else 5))
        token.writes += [now] * (method == "POST")
        is_too_much = any(sum(at > now - span for at in token.writes) > most for most, span in WRITES)
        if len(token.points) > POINTS_A_MINUTE or (method == "POST" and is_too_much):
            return error(403, _SECONDARY)
        return None

    def _rest(self, method, url, headers, body, token):
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        if is_by_id := path.startswith("/repositories/"):
            _, _, id_, *rest = path.split("/")
            path = "/".join([f"/repos/{self._by_id(id_).name}", *rest])
        name, arguments = _route(method, path)
        described = operation(name).check_request(arguments, query, body)
        full_name = f"{arguments.get('owner')}/{arguments.get('repo')}"
        repo = self._visible(full_name, token)
        if repo and repo.name.lower() != full_name.lower() and not is_by_id:
            moved = url._replace(path=url.path.replace(f"/repos/{full_name}", f"/repositories/{repo.id}"))
            return Answer(301 if method == "GET" else 307, b"", {"location": self.url + moved.geturl()})
        asked = Asked(repo, token, arguments, query, body, headers["accept"])
        if self._planned[name]:
            planned = self._planned[name].popleft()
            return planned(asked) if callable(planned) else planned
        answer = self._page(_operate(name, method, asked), url, query)
        if isinstance(answer.body, bytes):
            return answer
        content = json.dumps(answer.body).encode()
        if method == "GET" and answer.status == 200:
            # As has been observed of GitHub: a digest of the token and the whole body.
            answer.headers["etag"] = f'W/"{hashlib.sha256(token.value.encode() + content).hexdigest()}"'
            if headers.get("if-none-match") == answer.headers["etag"]:
                return Answer(304, b"", {"etag": answer.headers["etag"]})
        check_reply(described, answer.status, answer.body)
        return Answer(answer.status, content, answer.headers)

    def _by_id(self, id_):
        return next(repo for repo in self.repositories.values() if repo.id == int(id_))

    def _visible(self, name, token):
        repo = self.repositories.get(name.lower())
        return repo if repo and (token.is_app or repo.roles.get(token.login)) else None

    def _page(self, answer, url, query):
        if answer.paged is None:
            return answer
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        items = answer.body[answer.paged] if answer.paged else answer.body
        part = items[(page - 1) * size : page * size]
        link = f'<{self.url}{url.path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        body = answer.body | {answer.paged: part} if answer.paged else part
        return Answer(200, body, {"link": link} if len(items) > page * size else {})

    def _stored_log(self, _method, target, headers, _content):
        self.storage_headers.append({name.lower(): value for name, value in headers.items()})
        _, repo_id, job = urlsplit(target).path.split("/")
        return Answer(200, self._by_id(repo_id).logs[int(job)].encode())

    def _git(self, method, url, headers, content):
        _, owner, name, rest = url.path.split("/", 3)
        scheme, _, encoded = headers.get("authorization", "").partition(" ")
        password = base64.b64decode(encoded).decode().partition(":")[2] if scheme.lower() == "basic" else ""
        if not (token := self.tokens.get(password)):
            return Answer(401, b"Invalid username or token.", {"www-authenticate": 'Basic realm="GitHub"'})
        text = {"content-type": "text/plain"}
        if not (repo := self._visible(f"{owner}/{name.removesuffix('.git')}", token)):
            return Answer(404, b"Repository not found.", text)
        if is_push := "git-receive-pack" in url.geturl():
            if repo.archived:
                return Answer(403, b"This repository was archived so it is read-only.", text)
            if "contents" in token.without or repo.roles.get(token.login) in ("read", "triage"):
                return Answer(403, f"Permission to {repo.name}.git denied to {token.login}.".encode(), text)
        variables = {
            "GIT_PROJECT_ROOT": str(repo.bare),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": f"/{rest}",
            "REQUEST_METHOD": method,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": headers.get("content-type", ""),
            "GIT_PROTOCOL": headers.get("git-protocol", ""),
            "REMOTE_USER": token.login,
        }
        command = ["git", "http-backend"]
        done = subprocess.run(
            command, input=content, env=GIT_ENVIRONMENT | variables, capture_output=True, check=False
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        given = {
            name.lower(): value
            for name, value in (line.split(": ", 1) for line in head.decode().splitlines())
        }
        if is_push and method == "POST":
            repo.was_pushed_to()
        return Answer(int(given.pop("status", "200")[:3]), body, given)


def _route(method, path):
    for name in ANSWERS:
        if operation(name).method == method and (found := operation(name).pattern.fullmatch(path)):
            return name, {key: unquote(value) for key, value in found.groupdict().items()}
    raise AssertionError("The stand-in does not know this operation")


def _operate(name, method, asked):
    function, needs = ANSWERS[name]
    if "repo" in asked.path and not asked.repo:
        return error(404, "Not Found")
    if needs in asked.token.without:
        kind = "integration" if asked.token.is_app else "personal access token"
        return error(403, f"Resource not accessible by {kind}")
    if method != "GET" and asked.repo.archived:
        return error(403, "Repository was archived so is read-only.")
    try:
        return function(asked)
    except KeyError as missing:
        if not isinstance(missing.args[0], int):
            raise
        return error(404, "Not Found")


def serve(answer, tls=None):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self):
            given = answer(self.command, self.path, self.headers, self.content())
            body = given.body if isinstance(given.body, bytes) else json.dumps(given.body).encode()
            self.send_response_only(given.status)
            for name, value in {"content-length": len(body), **given.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = respond

        def content(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            while self.headers.get("transfer-encoding") == "chunked":
                size = int(self.rfile.readline(), 16)
                content += self.rfile.read(size + 2)[:-2]
                if not size:
                    break
            return gzip.decompress(content) if self.headers.get("content-encoding") == "gzip" else content

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            """A client that was killed is no fault."""

    server = Server(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server
