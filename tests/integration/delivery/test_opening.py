"""From an ended run to its one pull request, on a real Gitea, whatever fails on the way."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.support.auditing import breaches
from tests.support.fleet import PATIENCE, until

WRITE = {"access": "write", "setup": False}
SHORT_LEASE = {"lease_seconds": 2}


class Relay(ThreadingHTTPServer):
    """Stands before the forge. `meddle(request, forward)` gives a reply of its own, or None."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.upstream = httpx.Client(base_url=upstream, trust_env=False, timeout=PATIENCE)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.meddle = lambda request, forward: None

    def handle_error(self, request, address):
        """A killed worker hangs up."""


class _Relaying(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def forward():
            return self.server.upstream.request(
                self.command, self.path, headers=dict(self.headers), content=body
            )

        reply = self.server.meddle(f"{self.command} {self.path}", forward) or forward()
        self.send_response(reply.status_code)
        for name, value in reply.headers.items():
            if name not in ("content-length", "content-encoding", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(reply.content))
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_POST = do_PATCH = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def relay(gitea):
    with Relay(gitea.url) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()
        relay.upstream.close()


def start(fleet, gitea, shell="echo two > a.txt", **forge):
    fleet.variables |= gitea.variables
    fleet.model.rules({"stage": "packet", "shell": shell})
    return fleet.start_worker(forges=gitea.forges(**forge), limits=SHORT_LEASE)


def submit(fleet, url, **job):
    return fleet.submit("fix", **{"workspace": {"repo": url}, "deliver": True, **WRITE, **job})


def opens(request):
    return request.startswith("POST") and request.endswith("/pulls")


@pytest.mark.parametrize("is_opened", [False, True], ids=["before the request", "before its reply"])
def test_a_worker_killed_after_its_push_leaves_one_commit_and_one_request(fleet, gitea, relay, is_opened):
    repo = gitea.repository({"a.txt": "one\n"})
    first, killed = start(fleet, gitea, url=relay.url), threading.Event()

    def kill(request, forward):
        if opens(request) and not killed.is_set():
            if is_opened:
                forward()
            first.kill()
            killed.set()
            return httpx.Response(502)
        return None

    relay.meddle = kill
    run = submit(fleet, f"{relay.url}/{repo.name}.git")
    assert killed.wait(PATIENCE)
    pushed = repo.branches()
    start(fleet, gitea, url=relay.url)
    delivery = run.wait(PATIENCE).delivery
    run.deliver()
    assert run.wait(PATIENCE).delivery == delivery
    (pull,) = repo.pulls()
    assert (delivery.state, delivery.url) == ("open", pull["html_url"])
    assert repo.branches() == pushed and len(repo.subjects(delivery.branch)) == 2
    assert len(fleet.model.calls(stage="packet")) == 1
    assert breaches(fleet.url) == []


def test_a_forge_that_is_down_and_then_limiting_is_waited_for(fleet, gitea, relay):
    repo = gitea.repository({"a.txt": "one\n"})
    start(fleet, gitea, url=relay.url)
    relay.meddle = lambda *_: httpx.Response(503)
    run = submit(fleet, f"{relay.url}/{repo.name}.git")
    until(lambda: "tried again" in (run.summary().delivery.note or ""), "the note")
    assert run.summary().waiting_reason == "forge" and not fleet.model.calls()

    limits = [httpx.Response(429, headers={"Retry-After": "1"})]
    relay.meddle = lambda request, _: limits.pop() if opens(request) and limits else None
    delivery = run.wait(PATIENCE).delivery
    assert (delivery.state, delivery.note, limits, len(repo.pulls())) == ("open", None, [], 1)


def test_each_patch_to_a_workflow_waits_for_its_own_approval(fleet, gitea):
    repo, workflow = gitea.repository({"a.txt": "one\n"}), ".gitea/workflows/ci.yml"
    start(fleet, gitea, f"mkdir -p .gitea/workflows; echo '# more' >> {workflow}")
    run = submit(fleet, repo.url)
    assert run.wait(PATIENCE).delivery.needs_approval == [workflow]
    run.deliver()
    assert run.wait(PATIENCE).delivery.needs_approval == [workflow]
    assert list(repo.branches()) == ["main"]

    run.deliver(approve=True)
    branch = run.wait(PATIENCE).delivery.branch
    revision = run.revise("Once more.")
    assert revision.wait(PATIENCE).delivery.needs_approval == [workflow]
    assert repo.read(workflow, branch) == "# more\n"

    revision.deliver(approve=True)
    revision.wait(PATIENCE)
    assert repo.read(workflow, branch) == "# more\n# more\n"
    assert (len(repo.subjects(branch)), len(repo.pulls())) == (3, 1)


def test_a_patch_that_waits_for_approval_is_made_once_and_waits_until_the_merge(fleet, gitea, relay):
    repo, requests = gitea.repository({"a.txt": "one\n"}), []
    start(fleet, gitea, url=relay.url)
    run = submit(fleet, f"{relay.url}/{repo.name}.git")
    run.wait(PATIENCE)
    fleet.model.rules({"stage": "packet", "shell": "echo more > .travis.yml"})
    revision = run.revise("Once more.")
    assert revision.wait(PATIENCE).delivery.needs_approval
    relay.meddle = lambda request, _: requests.append(request)
    until(lambda: sum("/status" in each for each in requests) > 3, "further looks")
    assert [each for each in requests if ".git/" in each] == []

    repo.merge(1)
    until(lambda: not revision.summary().delivery.needs_approval, "the wait to end")
    assert "merged" in revision.summary().delivery.note


def test_a_run_that_did_not_pass_is_a_draft_on_request_until_a_revision_passes(fleet, gitea):
    repo = gitea.repository({"a.txt": "one\n"})
    start(fleet, gitea)
    edit = {"stage": "packet", "shell": "echo more >> a.txt"}
    fleet.model.rules(edit, {"stage": "verify", "fail": ["fix"]})
    run = submit(fleet, repo.url)
    receipt = run.wait(PATIENCE)
    assert receipt.status == "failed" and "--force" in receipt.delivery.note
    assert list(repo.branches()) == ["main"]

    run.deliver(force=True)
    run.wait(PATIENCE)
    (pull,) = repo.pulls()
    assert pull["draft"] and "did not pass" in pull["body"]

    fleet.model.rules(edit)
    assert run.revise("Mend it.").wait(PATIENCE).status == "passed"
    (pull,) = repo.pulls()
    assert not pull["draft"] and "did not pass" not in pull["body"]


def test_a_revision_opens_the_request_that_was_refused_after_the_push(fleet, gitea, relay):
    repo = gitea.repository({"a.txt": "one\n"})
    start(fleet, gitea, "echo more >> a.txt", url=relay.url)
    relay.meddle = lambda request, _: httpx.Response(403) if opens(request) else None
    run = submit(fleet, f"{relay.url}/{repo.name}.git")
    assert run.wait(PATIENCE).delivery.state == "failed"
    relay.meddle = lambda *_: None
    delivery = run.revise("Once more.").wait(PATIENCE).delivery
    assert (delivery.state, repo.read("a.txt", delivery.branch)) == ("open", "one\nmore\nmore\n")


def test_a_revision_brings_what_a_delivered_run_did_once_it_was_resumed(fleet, gitea):
    repo = gitea.repository({"a.txt": "one\n"})
    start(fleet, gitea)
    fleet.model.rules({"packet": "c", "wait": "never"}, {"stage": "packet", "shell": "echo b > b"})
    second = {"packetId": "c", "objective": "Write c.", "needs": ["b"]}
    run = submit(fleet, repo.url, packets=[{"packetId": "b", "objective": "Write b."}, second], verify=False)
    until(lambda: len(fleet.model.calls(stage="packet")) == 2, "the second call")
    run.cancel()
    run.deliver(force=True)
    branch = run.wait(PATIENCE).delivery.branch

    fleet.model.rules(
        {"stage": "packet", "holds": "Write d.", "shell": "echo d > d"},
        {"stage": "packet", "shell": "echo c > c"},
    )
    run.resume()
    assert run.wait(PATIENCE).changed_files == ["b", "c"]
    run.revise("Write d.").wait(PATIENCE)
    assert repo.git("ls-tree", "--name-only", branch).split() == ["a.txt", "b", "c", "d"]
    assert breaches(fleet.url) == []


def test_an_uncommitted_line_that_a_model_quotes_is_not_published(fleet, gitea, tmp_path):
    known, private = "a line that everyone has", "partner = 'Not Yet Announced'"
    repo = gitea.repository({"a.txt": "one\n", "notes.txt": f"{known}\n"})
    (repo.clone(clone := tmp_path / "clone") / "notes.txt").write_text(f"{known}\n  {private}\n")
    start(fleet, gitea)
    fleet.model.rules(
        {
            "stage": "packet",
            "shell": "echo more >> a.txt",
            "text": f"I saw {known} and `{private}`.\n\nSTATUS: COMPLETED",
        }
    )
    run = submit(fleet, repo.url, workspace={"path": str(clone)})
    assert private in run.wait(PATIENCE).output
    branch = run.revise("Once more.").wait(PATIENCE).delivery.branch
    for text in (repo.pulls()[0]["body"], repo.git("log", branch)):
        assert known in text and "Announced" not in text


def test_a_patch_that_needs_uncommitted_work_is_refused_with_a_command_that_names_its_run(
    fleet, gitea, tmp_path
):
    repo = gitea.repository({"a.txt": "one\n"})
    (repo.clone(clone := tmp_path / "clone") / "a.txt").write_text("uncommitted\n")
    start(fleet, gitea)
    receipt = submit(fleet, repo.url, workspace={"path": str(clone)}).wait(PATIENCE)
    assert (receipt.delivery.state, repo.pulls()) == ("failed", [])
    assert f"`okstra-workers apply {receipt.run_id}`" in receipt.delivery.note


def test_items_that_go_together_share_a_request_without_one_that_clashes(fleet, gitea):
    repo = gitea.repository({"a.txt": "one\n", "b.txt": "one\n"})
    start(fleet, gitea)
    edits = {"first": "echo 1 > a.txt", "second": "echo 2 > b.txt", "third": "echo 3 > a.txt"}
    fleet.model.rules(
        *({"stage": "packet", "holds": f"<{name}>", "shell": line} for name, line in edits.items())
    )
    items = {"items": [{"name": name} for name in edits]}
    batch = submit(fleet, repo.url, task="Do <{{name}}>.", forEach=items, deliver={"together": True})
    receipt = batch.wait(PATIENCE)
    (pull,) = repo.pulls()
    branch = pull["head"]["ref"]
    assert (receipt.deliveries.open, len(repo.subjects(branch))) == (1, 3)
    assert (repo.read("a.txt", branch), repo.read("b.txt", branch)) == ("1\n", "2\n")
    assert f"{batch.run_id}.3" in pull["body"]


def test_a_revision_is_not_pushed_to_a_merged_request(fleet, gitea):
    repo = gitea.repository({"a.txt": "one\n"})
    start(fleet, gitea, "echo more >> a.txt")
    run = submit(fleet, repo.url)
    repo.merge(run.wait(PATIENCE).delivery.number)
    before = repo.branches()
    receipt = run.revise("Once more.").wait(PATIENCE)
    assert (receipt.status, receipt.delivery.state) == ("passed", "merged")
    assert f"okstra-workers apply {receipt.run_id}" in receipt.delivery.note and repo.branches() == before
