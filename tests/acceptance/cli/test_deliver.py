"""`--pr` and `deliver` without a fleet, on a real Gitea."""

import csv
import json
import signal

import pytest

from tests.acceptance.cli.test_answer import at_a_terminal, pasted
from tests.support.commands import User, run_id_in
from tests.support.fleet import BARE, Model, toml, until

WORKFLOW = ".gitea/workflows/ci.yml"


@pytest.fixture
def model(tmp_path):
    model = Model(tmp_path / "scripted")
    model.rules({"stage": "packet", "shell": "echo more >> README.md"})
    return model


@pytest.fixture
def user(tmp_path, gitea, model):
    user = User(tmp_path)
    settings = {"roles": {"worker": "mine"}, "models": {"mine": model.settings()}, "forges": gitea.forges()}
    user.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
    user.env |= gitea.variables
    yield user
    until(lambda: not user.leftovers(), "every process to end")


@pytest.fixture
def repo(gitea, tmp_path):
    repo = gitea.repository()
    repo.clone(tmp_path / "clone")
    return repo


def job(user, **fields):
    return user.job("edit", **{"workspace": "clone", "access": "write", **BARE, **fields})


def test_a_failed_delivery_is_no_success_and_the_printed_command_makes_it(user, repo, model):
    model.rules({"stage": "packet", "wait": "go", "shell": "echo more >> README.md"})
    with user.started("run", job(user), "--pr", "--json", "--out", "out") as command:
        model.await_calls()
        repo.archive()
        model.release("go")
        done = command.finish()
    receipt = json.loads(done.stdout)
    assert (done.returncode, receipt["status"], receipt["delivery"]["state"]) == (5, "unverified", "failed")
    assert json.loads((user.folder / "out/receipt.json").read_text())["delivery"] == receipt["delivery"]
    assert "The patch is kept." in done.stderr

    repo.api("PATCH", body={"archived": False})
    again = user.command(*pasted("again:", done.stderr))
    [pull] = repo.pulls()
    assert (again.returncode, again.stdout) == (0, pull["html_url"] + "\n"), again.stderr
    waited = user.command("wait", receipt["runId"])
    assert (waited.returncode, waited.stderr.splitlines()[-1]) == (0, pull["html_url"])


def test_changes_to_workflows_are_shown_to_a_person_before_they_are_pushed(user, repo, model):
    model.rules({"stage": "packet", "turns": [{"write": {WORKFLOW: "on: push\n"}}]})
    done = user.command("run", job(user), "--pr")
    run_id = run_id_in(done.stderr)
    assert (done.returncode, list(repo.branches())) == (3, ["main"]), done.stderr
    assert pasted("To approve it:", done.stderr) == ["deliver", run_id, "--approve"]
    with at_a_terminal(user, "deliver", run_id, exit_code=0) as screen:
        screen.reply("[a]pprove and push", "a\n")
    assert "+on: push" in screen.text
    assert repo.read(WORKFLOW, repo.pulls()[0]["head"]["ref"]) == "on: push\n"


def test_following_is_interrupted_in_a_revision_and_a_later_command_goes_on(user, repo, model):
    with user.started("run", job(user), "--follow") as command:
        until(lambda: "Following it" in command.stderr, "the following")
        [pull] = repo.pulls()
        model.rules({"stage": "packet", "wait": "go", "shell": "echo asked >> README.md"})
        repo.comment(pull["number"], "Please add a line.")
        model.await_calls(2, stage="packet")
        command.signal(signal.SIGINT)
        done = command.finish()
    assert done.returncode == 130
    model.release("go")
    with user.started(*pasted("while this runs:", done.stderr), "--json") as command:
        until(lambda: "asked" in repo.read("README.md", pull["head"]["ref"]), "the revision's commit")
        repo.merge(pull["number"])
        done = command.finish()
    delivery = json.loads(done.stdout)["delivery"]
    assert (done.returncode, delivery["state"], len(delivery["revisions"])) == (0, "merged", 1)


@pytest.mark.soak
def test_a_batch_is_checked_delivered_and_followed_by_the_command_that_runs_it(user, gitea, model):
    kept, archived = gitea.repository(), gitea.repository()
    archived.archive()
    batch = job(
        user,
        workspace={"repo": "{{repo}}"},
        forEach={"items": [{"repo": each.url} for each in (kept, archived)]},
    )
    with user.started("run", batch, "--follow", "--out", "out") as command:
        until(lambda: "Following it" in command.stderr, "the following")
        [pull] = kept.pulls()
        assert len(model.calls()) == 1
        kept.status(pull["head"]["sha"], "failure")
        until(lambda: len(kept.subjects(pull["head"]["ref"])) == 3, "the revision's commit")
        kept.close(pull["number"])
        done = command.finish()
    assert done.returncode == 5, done.stderr
    assert "0 open, 0 green, 0 merged, 1 closed, 1 failed" in done.stderr
    assert "`resume` tries them again" in done.stderr and "try the delivery again" not in done.stderr
    rows = csv.DictReader((user.folder / "out/items.csv").read_text().splitlines())
    assert [(row["_delivery"], row["_url"]) for row in rows] == [("closed", pull["html_url"]), ("failed", "")]


@pytest.mark.soak
def test_an_item_that_is_left_out_of_a_shared_pull_request_is_no_success(user, repo, model):
    model.rules({"stage": "packet", "shell": "echo $OKSTRA_CALL_RUN_ID > README.md"})
    ran = user.command(
        "run", job(user, task="Do {{name}}.", forEach={"items": [{"name": "a"}, {"name": "b"}]})
    )
    done = user.command(*pasted("To open pull requests:", ran.stderr), "--together")
    [pull] = repo.pulls()
    assert (done.returncode, done.stdout) == (5, pull["html_url"] + "\n"), done.stderr
    assert f"{run_id_in(ran.stderr)}.2 is not delivered." in done.stderr


@pytest.mark.soak
def test_a_revision_does_not_fail_for_a_delivery_that_it_is_no_part_of(user, repo):
    run_id = run_id_in(user.command("run", job(user)).stderr)
    repo.archive()
    assert user.command("deliver", run_id).returncode == 5
    revised = user.command("revise", run_id, "Once more.")
    assert (revised.returncode, "not part of it" in revised.stderr) == (0, True), revised.stderr

    repo.api("PATCH", body={"archived": False})
    assert user.command("deliver", run_id).returncode == 0
    late = user.command("deliver", run_id, "--draft")
    assert (late.returncode, "is open already" in late.stderr) == (2, True)
