"""The command line, on a machine that knows only the API's address and a token."""

import csv
import json

import pytest

from tests.support.commands import User, run_id_in
from tests.support.fleet import BARE, PATIENCE


@pytest.fixture
def user(tmp_path, api, standing_fleet):
    user = User(tmp_path)
    user.config.write_text("")
    user.env["OKSTRA_WORKERS_TOKEN"] = api.token("acme")
    return user


def test_run_uploads_its_files_and_status_finds_it(user, api, standing_fleet, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/app.py").write_text("uploaded")
    (tmp_path / "note.txt").write_text("attached")
    standing_fleet.model.rules({"packet": "a", "shell": f"cat app.py > {tmp_path}/seen"})
    flags = ["--workspace", "code", "--attach", "note.txt", "--label", "by=cli"]
    receipt = user.json("--url", api.url, "run", user.job("a"), *flags)
    assert (receipt["status"], receipt["tenant"], receipt["labels"]) == ("passed", "acme", {"by": "cli"})
    assert (tmp_path / "seen").read_text() == "uploaded"
    log = standing_fleet.client.run(receipt["runId"]).attempt_log(receipt["attempts"][0]["attemptId"])
    assert "note.txt" in log.prompt
    filters = ["--label", "by=cli", "--status", "passed", "--limit", "1000", "--json"]
    listed = user.command("status", *filters, OKSTRA_WORKERS_URL=api.url)
    assert [run["runId"] for run in json.loads(listed.stdout)] == [receipt["runId"]]
    assert not user.state.exists()


def test_the_flag_wins_and_is_kept_in_the_next_command(user, api, standing_fleet):
    standing_fleet.model.rules({"wait": "never"})
    run = standing_fleet.submit("a")  # Not the token's tenant's, so the API would not find it.
    done = user.command("cancel", run.run_id, "--url", standing_fleet.url, OKSTRA_WORKERS_URL=api.url)
    assert f"resume {run.run_id} --url {standing_fleet.url}" in done.stderr
    assert run.summary().status == "cancelled"


@pytest.mark.parametrize("where", ["api", "embedded"])
def test_a_batch_and_what_follows_it_work_the_same_without_redis_at_hand(
    where, tmp_path, api, standing_fleet
):
    user = User(tmp_path)
    if where == "api":
        user.config.write_text("")
        user.env |= {"OKSTRA_WORKERS_URL": api.url, "OKSTRA_WORKERS_TOKEN": api.token("zenith")}
        standing_fleet.model.rules({"packet": "refused", "error": "refusal", "message": "No."})
    (tmp_path / "towns.csv").write_text("town\nOslo\nBergen\n")
    batch = {"task": "Visit {{town}}", "forEach": {"file": "towns.csv"}, "labels": {"trip": "north"}, **BARE}

    first = user.json("run", user.job("go", **batch), "--out", "out")
    rows = csv.DictReader((tmp_path / "out/items.csv").read_text().splitlines())
    assert [(row["town"], row["_status"]) for row in rows] == [("Oslo", "completed"), ("Bergen", "completed")]
    again = user.command("run", user.job("go", **batch), "--reuse", first["runId"])
    assert "at no cost: 2 items." in again.stderr
    failed = user.command("run", user.job("refused", **batch))
    assert "Failed items:\n  - Oslo: " in user.command("status", run_id_in(failed.stderr)).stdout

    [spent] = [row for row in user.json("usage", "--by", "label:trip")["rows"] if "north" in row["name"]]
    assert spent["calls"] == 4
    assert {group["code"]: group["runs"] for group in user.json("errors")}["refusal"] == 1


def test_what_follows_a_cancel_at_once_has_the_last_work_of_its_call(user, api, standing_fleet, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/app.py").write_text("old\n")
    turns = [{"write": {"app.py": "new\n"}}]
    standing_fleet.model.rules({"resumed": True, "turns": turns}, {"turns": [*turns, {"wait": "never"}]})
    job = user.job("a", workspace="code", access="write", reviewPlan=False, **BARE)
    with user.started("run", job, "--out", "out", OKSTRA_WORKERS_URL=api.url) as following:
        [call] = standing_fleet.model.await_calls(event="held")
        run = standing_fleet.client.run(call["run"])
        run.cancel()
        revision = run.revise("Finish it.").wait(PATIENCE)
        assert following.finish().returncode == 5
    assert "+new" in (tmp_path / "out/unfinished.patch").read_text()
    assert "+new" in revision.patch and len(standing_fleet.model.calls("paid")) == 1
