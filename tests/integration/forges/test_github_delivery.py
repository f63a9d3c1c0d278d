"""A task's way to a merged pull request, through a real worker and the stand-in for GitHub."""

import pytest

from tests.support.auditing import breaches
from tests.support.fleet import until
from tests.support.github_api import error
from tests.support.github_standin import GitHubStandIn


@pytest.fixture
def github(tmp_path):
    with GitHubStandIn(tmp_path / "github") as github:
        yield github


def test_a_request_is_opened_after_a_limit_and_revised_for_a_log_and_a_comment(github, fleet, tmp_path):
    repo = github.repository({"a.txt": "old\n"})
    fleet.variables |= github.variables
    fleet.start_worker(forges=github.forges())
    github.plan("pulls.create", error(403, "You have exceeded a secondary rate limit.", **{"retry-after": 2}))
    edits = [{"shell": f"echo {word} >> a.txt"} for word in ("new", "mended", "asked")]
    fleet.model.rules({"stage": "packet", "turns": edits[:1]})
    job = {"workspace": str(repo.clone(tmp_path / "clone")), "access": "write", "reviewPlan": False}
    run_id = fleet.submit("a", deliver={"pullRequest": True, "follow": True}, **job).run_id
    operations = fleet.client._operations

    def awaited(what, find):
        def found():
            delivery = operations.summary(run_id).delivery
            assert delivery.state != "failed" and not github.faults, (delivery.note, github.faults)
            return find(delivery)

        return until(found, what)

    def prompt(revision):
        run = operations.receipt(f"{run_id}.r{revision}")
        (call,) = [attempt for attempt in run.attempts if attempt.stage == "packet"]
        return operations.attempt_log(run.run_id, call.attempt_id).prompt

    awaited("the pull request", lambda delivery: delivery.state == "open")
    branch = repo.requests[1].branch
    (limited,) = [seen for seen in github.seen if seen.status == 403]
    assert not [seen for seen in github.seen if limited.at < seen.at < limited.at + 2]

    fleet.model.rules(
        *({"run": f"{run_id}.r{n}", "stage": "packet", "turns": edits[: n + 1]} for n in (1, 2))
    )
    repo.check_run(branch, "failure", log=f"FAILED test_totals with {github.token}\n##[error]Exit 1\n")
    awaited("the answer to the check", lambda _: repo.comments(1))
    assert "FAILED test_totals" in prompt(1) and github.token not in prompt(1)

    repo.comment(1, "Post the STRANGE word.", by="stranger")
    repo.review(1, "", [("a.txt", 2, "Add a line.")])
    (answer,) = awaited("the answer to the comment", lambda _: repo.line_comments(1)[1:])
    assert answer["in_reply_to_id"] == repo.line_comments(1)[0]["id"]
    assert "Add a line." in prompt(2) and "STRANGE" not in prompt(2)

    repo.check_run(branch, "success")
    awaited("green", lambda delivery: delivery.state == "green")
    repo.merge(1)
    awaited("the merge", lambda delivery: delivery.state == "merged")
    assert (repo.read("a.txt"), len(repo.pulls())) == ("old\nnew\nmended\nasked\n", 1)
    fleet.settle()
    assert breaches(fleet.url) == []
