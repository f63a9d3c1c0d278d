"""Findings posted on a real Gitea, by a real worker."""

import json

import pytest

from okstra_workers.config.loading import load_settings
from okstra_workers.delivery.reviewing import post_review
from okstra_workers.delivery.turn import Turn
from okstra_workers.forges.access import reach
from okstra_workers.model.delivery import Order, Progress, Target
from okstra_workers.model.job import Deliver
from okstra_workers.views.sarif import sarif_of
from tests.support.fleet import PATIENCE, until

BEFORE = "".join(f"step_{number}()\n" for number in range(1, 21))
AFTER = BEFORE + "def mean(rows):\n    return sum(rows) / len(rows)\n"
EMPTY = {"severity": "high", "location": "a.py:22", "summary": "Division by zero when the list is empty."}
ORDER = {"severity": "low", "location": "`a.py:2`", "summary": "This step must come before the first."}


class Reviewed:
    """A pull request that adds lines 21 and 22 to app/a.py. The token may only read."""

    def __init__(self, fleet, gitea, folder):
        self.fleet, self.gitea, self.folder = fleet, gitea, folder
        self.repo = gitea.repository({"app/a.py": BEFORE}, bot="read")
        self.repo.push({"app/a.py": AFTER}, "change")
        self.repo.open("change")
        gitea.git(self.repo.clone(folder), "checkout", "--quiet", "change")
        fleet.variables |= gitea.variables
        fleet.start_worker(forges=gitea.forges())

    def push(self, text):
        commit = self.repo.push({"app/a.py": text}, "change")
        until(lambda: self.repo.git("rev-parse", "refs/pull/1/head").strip() == commit, "the new head")

    def start(self, *findings, text=None, wait=None, **job):
        reply = text or json.dumps({"summary": "Read it all.", "findings": findings})
        reads = [{"type": "read", "path": path} for path in ("a.py", "app/a.py")]
        packet = {"stage": "packet", "events": reads, "text": reply} | ({"wait": wait} if wait else {})
        self.fleet.model.rules(packet, {"stage": "synthesis", "text": reply})
        usual = {"workspace": str(self.folder / "app"), "deliver": {"review": 1}}
        return self.fleet.submit("a", **usual | ({} if text else {"outputSchema": {"type": "object"}}) | job)

    def delivery(self, run):
        receipt = run.wait(PATIENCE)
        assert receipt.status == "passed", receipt.failure

        def ended():
            delivery = self.fleet.client._operations.summary(run.run_id).delivery
            return not delivery.pending and delivery

        delivery = until(ended, "the review")
        assert delivery.state == "open", delivery.note
        return delivery

    def review(self, *findings, **job):
        return self.delivery(self.start(*findings, **job))

    @property
    def ours(self):
        return [each for each in self.repo.reviews(1) if each["user"]["login"] == self.gitea.bot.login]

    @property
    def lines(self):
        return [(each["path"], each["position"]) for each in self.repo.line_comments(1)]


@pytest.fixture
def request_(fleet, gitea, tmp_path):
    return Reviewed(fleet, gitea, tmp_path / "clone")


def test_findings_are_posted_once_however_they_move_and_are_worded(request_):
    delivery = request_.delivery(run := request_.start(EMPTY, ORDER))
    (first,) = request_.ours
    assert delivery.url == first["html_url"]
    assert request_.lines == [("app/a.py", 22)]
    assert "`app/a.py:2`" in first["body"]
    results = json.loads(sarif_of(run.receipt()))["runs"][0]["results"]
    places = [each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for each in results]
    assert places == ["app/a.py"] * 2
    assert EMPTY["summary"] in request_.repo.line_comments(1)[0]["body"]
    assert ORDER["summary"] in first["body"] and EMPTY["summary"] not in first["body"]

    request_.push("import os\n" * 30 + AFTER)
    request_.gitea.git(request_.folder, "pull", "--quiet")
    again = [
        {"location": "a.py:52", "summary": "An empty list raises ZeroDivisionError."},
        ORDER | {"location": "a.py:32"},
    ]
    delivery = request_.review(*again)
    assert (len(request_.ours), delivery.url) == (1, first["html_url"])
    assert "no other was posted" in delivery.note

    request_.review(*again, {"location": "a.py:52", "summary": "A generator has no length."})
    assert "1 new finding" in request_.ours[1]["body"] and "2 from earlier" in request_.ours[1]["body"]
    assert request_.lines == [("app/a.py", 22), ("app/a.py", 52)]


def test_a_finding_follows_its_line_when_the_head_has_moved(request_):
    gone = {"location": "a.py:21", "summary": "The name is unclear."}
    run = request_.start(EMPTY, gone, wait="go")
    request_.fleet.model.await_calls()
    request_.push("import os\n" * 5 + AFTER.replace("mean", "average"))
    request_.fleet.model.release("go")
    request_.delivery(run)

    (review,) = request_.ours
    assert request_.lines == [("app/a.py", 27)]
    assert gone["summary"] in review["body"] and "The pull request is at" in review["body"]


def test_a_stranger_s_copy_of_a_marker_silences_nothing(request_):
    request_.review(ORDER)
    (first,) = request_.ours
    request_.repo.review(1, first["body"], by=request_.gitea.person())
    request_.repo.api("DELETE", f"/pulls/1/reviews/{first['id']}", by=request_.gitea.server.admin)

    request_.review(ORDER)
    assert [ORDER["summary"] in each["body"] for each in request_.ours] == [True]


def test_an_output_is_posted_once_though_the_turn_is_repeated(request_, tmp_path, monkeypatch):
    run = request_.start(text="It looks sound. Fixes #1\nLIMITATIONS: none\nSTATUS: COMPLETED")
    url = request_.delivery(run).url

    # As after a crash, with nothing saved.
    monkeypatch.setenv("FORGE_TOKEN", request_.gitea.token)
    settings = load_settings(request_.fleet.config(forges=request_.gitea.forges()))
    target, terms = Target(url=request_.repo.url), Deliver(review=1)
    order = Order(run_id=run.run_id, tenant="local", terms=terms, target=target, by_fleet=True, wanted=[])
    reached = reach(settings, target.url, "local", own=False)
    turn = Turn(
        order, Progress(), reached, request_.fleet.client._operations, settings, tmp_path, lambda *_: None
    )
    post_review(turn, run.run_id)
    turn.forge.close()

    (review,) = request_.ours
    assert "It looks sound." in review["body"] and "#1" not in review["body"]
    assert (turn.progress.url, turn.progress.state, turn.progress.delivered) == (url, "open", [run.run_id])


def test_a_run_on_a_repository_s_address_is_placed_too(request_):
    workspace = {"repo": request_.repo.url, "ref": "change"}
    run = request_.start(EMPTY | {"location": "app/a.py:22"}, workspace=workspace, wait="go")
    request_.fleet.model.await_calls()
    request_.push("import os\n" + AFTER)
    request_.fleet.model.release("go")
    request_.delivery(run)
    assert request_.lines == [("app/a.py", 23)]
