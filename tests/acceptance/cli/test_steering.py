"""`tell`, `diff`, `revise` and `accounts`, on a git repository, without a fleet and through the API."""

import json
import signal
import subprocess
import time

import pytest

from tests.support.api import Api
from tests.support.commands import User, run_id_in
from tests.support.fleet import Model, toml, until
from tests.support.repositories import commit, contents

FILES = {"a.txt": "old\n"}
ODD = "one\r\n\x1b[2J é한\n"
TURNS = [{"write": {"a.txt": ODD}}, {"write": {"b.txt": "B\n"}}]
HELD = {"wait": "never", "talk": True}
FLAGS = ["--workspace", "project", "--access", "write"]


def embedded(folder, **settings):
    user, model = User(folder), Model(folder / "scripted")
    settings |= {"roles": {"worker": "mine"}, "models": {"mine": model.settings()}}
    user.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
    commit(folder / "project", FILES)
    return user, model


@pytest.fixture(params=["embedded", "api"])
def setting(request, tmp_path):
    limits = {"checkpoint_seconds": 0.1}
    user, model = embedded(tmp_path, limits=limits)
    if request.param == "embedded":
        yield user, model
        return
    fleet = request.getfixturevalue("fleet")
    fleet.start_worker(limits=limits, wait=False)
    with Api(fleet) as api:
        user.config.write_text("")
        user.env |= {"OKSTRA_WORKERS_URL": api.url, "OKSTRA_WORKERS_TOKEN": api.token("acme")}
        yield user, fleet.model


def files_after(patch, folder):
    commit(folder, FILES)
    subprocess.run(["git", "apply"], cwd=folder, input=patch.encode(), check=True)
    return contents(folder)


def test_a_run_is_looked_at_told_and_revised(setting, tmp_path):
    user, model = setting
    told, revised = {"write": {"told.txt": "T\n"}}, {"write": {"revised.txt": "R\n"}}
    model.rules(
        {"packet": "a", "holds": "Add one more", "turns": [*TURNS, told, revised]},
        {"packet": "a", "holds": "-v should hush", "turns": [*TURNS, told]},
        {"packet": "a", "turns": [*TURNS, HELD]},
    )
    with user.started("run", user.job("a", reviewPlan=False), *FLAGS, "--json") as run:
        model.await_calls(event="held")
        run_id = run_id_in(run.stderr)
        until(lambda: "b.txt" in user.json("diff", run_id)["changedFiles"], "a checkpoint")
        so_far = user.command("diff", run_id, PYTHONIOENCODING="ascii")
        assert (so_far.returncode, so_far.stderr[:10]) == (0, "UNFINISHED")
        assert files_after(so_far.stdout, tmp_path / "copy") == {"a.txt": ODD, "b.txt": "B\n"}
        early = user.command("revise", run_id, "Not yet")
        assert (early.returncode, "tell" in early.stderr) == (2, True)
        assert user.json("tell", run_id, "-v should hush", "--packet", "a")["runningCalls"] == 1
        done = run.finish()
    first = json.loads(done.stdout)
    stopped, continued, *_ = first["attempts"]
    assert (done.returncode, continued["continues"]) == (0, stopped["attemptId"])
    assert "It was told:\n  - -v should hush (for a)" in done.stderr
    assert f"okstra-workers revise {run_id} TEXT" in done.stderr

    again = user.command("revise", run_id, "Add", "one", "more", "--label", "by=me", "--out", "out")
    assert again.returncode == 0, again.stderr
    second = json.loads((tmp_path / "out/receipt.json").read_text())
    assert (second["revises"], second["instruction"], second["labels"]) == (
        run_id,
        "Add one more",
        {"by": "me"},
    )
    assert [each["runId"] for each in second["chain"]] == [run_id]
    total = first["usage"]["costUsd"] + second["usage"]["costUsd"]
    assert second["chainUsage"]["costUsd"] == pytest.approx(total)
    assert f"The 2 runs cost ${total:.2f}" in again.stderr
    whole = user.command("diff", second["runId"])
    assert (whole.stdout, whole.stderr) == (second["patch"], "")
    assert user.command("apply", second["runId"]).returncode == 0
    assert sorted(contents(tmp_path / "project")) == ["a.txt", "b.txt", "revised.txt", "told.txt"]


def test_ctrl_c_keeps_the_running_calls_work_as_an_unfinished_patch(tmp_path):
    user, model = embedded(tmp_path, limits={"checkpoint_seconds": 3600})
    model.rules({"packet": "a", "turns": [*TURNS, {"nth": 1, **HELD}]})
    with user.started("run", user.job("a", reviewPlan=False), *FLAGS, "--out", "out") as run:
        model.await_calls(event="held")
        run.signal(signal.SIGINT)
        done = run.finish()
    run_id = run_id_in(done.stderr)
    assert (done.returncode, "an unfinished patch of 2 files" in done.stderr) == (130, True), done.stderr
    assert all(
        f"okstra-workers {command} {run_id}" in done.stderr for command in ("diff", "revise", "resume")
    )
    [saved] = (tmp_path / "out").glob("*.patch")
    assert saved.name == "unfinished.patch"
    assert files_after(saved.read_bytes().decode(), tmp_path / "copy") == {"a.txt": ODD, "b.txt": "B\n"}
    assert user.command("apply", run_id).returncode == 2
    assert contents(tmp_path / "project") == FILES

    assert user.command("resume", run_id, "--out", "out").returncode == 0
    assert [call["turn"] for call in model.calls("paid")] == [1, 2, 3]
    assert [file.name for file in (tmp_path / "out").glob("*.patch")] == ["changes.patch"]


def test_a_pause_is_shown_and_lifted_with_no_worker(tmp_path):
    user, model = embedded(tmp_path)
    assert user.json("accounts") == []
    model.rules({"packet": "a", "nth": 1, "error": "usage_limit", "retryAt": time.time() + 3600})
    paused = user.command("run", user.job("a"))
    assert (paused.returncode, "okstra-workers accounts --resume mine" in paused.stderr) == (3, True)
    assert "The account 'mine' is paused (a usage limit)" in user.command("accounts").stdout

    unknown = user.command("accounts", "--resume", "other")
    assert (unknown.returncode, "Accounts: mine" in unknown.stderr) == (2, True)
    lifted = user.command("accounts", "--resume", "mine", "--json")
    assert [pause["account"] for pause in json.loads(lifted.stdout)] == ["mine"]
    assert f"okstra-workers resume {run_id_in(paused.stderr)}" in lifted.stderr
    assert user.json("resume", run_id_in(paused.stderr))["status"] == "passed"
