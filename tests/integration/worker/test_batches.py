"""Batches: one run for each item, under one id and one budget."""

import subprocess
from collections import Counter
from itertools import pairwise

import pytest

from okstra_workers.model.errors import Conflict
from okstra_workers.service.direct import DirectOperations
from tests.support.fleet import BARE, PATIENCE, is_running, until

FAILED = "STATUS: FAILED"


def batch(fleet, names, client=None, each=(), **job):
    items = [{"name": name} for name in names]
    return fleet.submit(
        "a", client=client, task="Look at <{{name}}>.", forEach={"items": items, **dict(each)}, **job
    )


def statuses(receipt):
    return {packet.packet_id: packet.status for packet in receipt.packets}


def test_each_item_has_its_own_ladders_and_the_batch_one_receipt(standing_fleet):
    standing_fleet.model.rules({"holds": "<bad>", "model": "fast", "text": FAILED})
    run = batch(standing_fleet, ["x", "bad", "{{name}}"])
    receipt = run.wait(PATIENCE)
    assert (receipt.status, len(receipt.attempts), receipt.usage.cost_usd) == ("passed", 11, 0.11)
    bad = receipt.packets[1]
    assert [a.run_id for a in receipt.attempts if a.mode == "escalation"] == [bad.run_id]
    item = standing_fleet.client.run(bad.run_id).receipt()
    assert (bad.item, item.task, item.output) == ({"name": "bad"}, "Look at <bad>.", bad.handoff)
    assert "| name=bad | passed |" in receipt.output
    assert (run.summary().packets_completed, run.summary().usage) == (3, receipt.usage)
    assert "Look at <" in run.attempt_log(receipt.attempts[0].attempt_id).prompt
    assert len(DirectOperations(standing_fleet.url).attempts(run.run_id, "9").items) == 2
    assert bad.run_id not in [listed.run_id for listed in standing_fleet.client.runs()]


def test_a_bad_item_stops_no_other_and_resume_retries_only_the_rest(standing_fleet):
    standing_fleet.model.rules(
        {"holds": "<stuck>", "stage": "synthesis", "error": "refusal"},
        {"holds": "<wrong>", "fail": ["synthesis"]},
    )
    assert batch(standing_fleet, ["ok", "stuck"], each={"minPassed": 1}).wait(PATIENCE).status == "passed"
    run = batch(standing_fleet, ["ok", "stuck", "wrong"])
    receipt = run.wait(PATIENCE)
    assert (receipt.failure.code, receipt.failure.resumable) == ("items_failed", True)
    assert statuses(receipt) == {"ok": "completed", "stuck": "failed", "wrong": "failed"}
    with pytest.raises(Conflict, match="Resume the batch"):
        standing_fleet.client.run(receipt.packets[1].run_id).resume()

    standing_fleet.model.rules()
    run.resume()
    resumed = run.wait(PATIENCE)
    new = Counter(
        (a.run_id.removeprefix(run.run_id), a.stage) for a in resumed.attempts[len(receipt.attempts) :]
    )
    assert (resumed.status, set(new.values())) == ("passed", {1})
    # The stuck item goes on where it stopped. The rejected one starts afresh.
    assert set(new) == {
        (".2", "synthesis"),
        (".2", "verify"),
        *((".3.2", s) for s in ("packet", "synthesis", "verify")),
    }


def test_one_budget_ends_with_whole_items(standing_fleet):
    run = batch(standing_fleet, "abcdefghij", budget={"usd": 0.1})
    receipt = run.wait(PATIENCE)
    assert (receipt.failure.code, receipt.usage.cost_usd) == ("budget_exceeded", 0.09)
    assert Counter(statuses(receipt).values()) == {"completed": 3, "not_run": 7}
    run.resume(budget_usd=0.3)
    receipt = run.wait(PATIENCE)
    assert (receipt.status, receipt.usage.cost_usd) == ("passed", 0.3)


def test_an_item_and_its_packet_are_cancelled_when_the_budget_stops_their_call(standing_fleet):
    standing_fleet.model.rules({"used": [{"inputTokens": 1, "costUsd": 2}], "wait": "never"})
    receipt = batch(standing_fleet, "xy", budget={"usd": 1}, **BARE).wait(PATIENCE)
    assert (receipt.failure.code, statuses(receipt)) == (
        "budget_exceeded",
        {"x": "cancelled", "y": "not_run"},
    )
    assert statuses(standing_fleet.client.run(receipt.packets[0].run_id).receipt()) == {"a": "cancelled"}


def test_an_items_own_budget_fails_that_item_alone(standing_fleet):
    standing_fleet.model.rules(
        {"holds": "<dear>", "usage": {"inputTokens": 1, "outputTokens": 1, "costUsd": 1}}
    )
    receipt = batch(standing_fleet, ["dear", "cheap"], each={"perItemUsd": 0.5}).wait(PATIENCE)
    assert statuses(receipt) == {"dear": "failed", "cheap": "completed"}
    assert receipt.packets[0].error.startswith("budget_exceeded")


def test_max_parallel_bounds_the_whole_batch(standing_fleet):
    items = {"items": [{"name": name} for name in "xyz"]}
    attempts = standing_fleet.run("a", "b", forEach=items, maxParallel=1, **BARE).attempts
    assert len(attempts) == 6
    assert all(earlier.finished_at <= later.started_at for earlier, later in pairwise(attempts))


def test_cancel_stops_every_item_and_resume_goes_on(standing_fleet):
    standing_fleet.model.rules({"stage": "synthesis", "nth": 1, "wait": "never"})
    run = batch(standing_fleet, "xy")
    held = standing_fleet.model.await_calls(2, stage="synthesis")
    assert {call.run_id for call in run.summary().running} == {call["run"] for call in held}
    run.cancel()
    until(lambda: not any(is_running(call["pid"]) for call in held), "the CLIs to end")
    run.resume()
    receipt = run.wait(PATIENCE)
    assert Counter(attempt.stage for attempt in receipt.attempts) == {
        "packet": 2,
        "synthesis": 4,
        "verify": 2,
    }


def test_results_beyond_the_context_are_summed_up_as_a_tree_with_nothing_cut(standing_fleet):
    names = [f"n{number}" for number in range(8)]
    results = {name: f"{name} " + "é" * 700 for name in names} | {"n0": "ж" * 5000}
    standing_fleet.model.rules(*({"holds": f"<{name}>", "text": text} for name, text in results.items()))
    with standing_fleet.submitter(models={"strong": {"context_tokens": 2000}}) as client:
        run = batch(standing_fleet, names, client, {"summarize": True}, **BARE)
        receipt = run.wait(PATIENCE)
        calls = [attempt for attempt in receipt.attempts if attempt.stage == "synthesis"]
        *leaves, root = (run.attempt_log(call.attempt_id).prompt for call in calls)
    assert ("".join(leaves).count("é"), "".join(leaves).count("ж")) == (7 * 700, 5000)
    assert max(len(prompt.encode()) for prompt in leaves) <= 3 * 2000
    assert root.count("The synthesis by strong") == len(leaves) > 1
    assert receipt.output.startswith(f"The synthesis by strong in call {len(calls)}.")


def test_a_glob_gives_each_matching_file_and_one_that_matches_none_is_refused(standing_fleet, project):
    def run(glob):
        return standing_fleet.run("a", task="{{path}}", workspace=project, forEach={"glob": glob}, **BARE)

    assert list(statuses(run("src/*.txt"))) == ["src/calc.txt", "src/notes.txt"]
    assert run("*.rs").failure.code == "job_invalid"


def files_with_one_bad(fleet, folder, count):
    for number in range(count):
        (folder / f"f{number}.txt").write_text("text\n")
    fleet.model.rules({"holds": "<f7.txt>", "model": "fast", "text": FAILED})
    job = {"task": "Check <{{path}}>.", "workspace": str(folder), "forEach": {"glob": "*.txt"}}
    receipt = fleet.submit("a", **job, **BARE).wait(PATIENCE + count)
    assert Counter(statuses(receipt).values()) == {"completed": count}
    items = {packet.run_id: packet.packet_id for packet in receipt.packets}
    assert [items[attempt.run_id] for attempt in receipt.attempts if attempt.model == "strong"] == ["f7.txt"]
    assert len(receipt.attempts) == count + 2


def repositories_with_one_missing(fleet, folder, count):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-C"]
    for number in set(range(count)) - {3}:
        (folder / f"r{number}").mkdir()
        (folder / f"r{number}/name").write_text(f"repository {number}\n")
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
            subprocess.run([*git, folder / f"r{number}", *arguments], check=True)
    items = {"items": [{"name": f"r{number}"} for number in range(count)]}
    run = fleet.submit("a", workspace={"repo": f"{folder.as_uri()}/{{{{name}}}}"}, forEach=items, **BARE)
    receipt = run.wait(PATIENCE + count)
    assert Counter(statuses(receipt).values()) == {"completed": count - 1, "failed": 1}
    assert all(part in receipt.failure.message for part in ("'r3'", "workspace_unavailable", "/r3"))
    commits = {fleet.client.run(p.run_id).receipt().workspace.commit for p in receipt.packets if p.handoff}
    assert len(commits) == count - 1


@pytest.mark.parametrize("count", [40, pytest.param(2000, marks=pytest.mark.soak)])
def test_of_many_files_only_the_bad_one_is_escalated(standing_fleet, tmp_path, count):
    files_with_one_bad(standing_fleet, tmp_path, count)


@pytest.mark.parametrize("count", [6, pytest.param(200, marks=pytest.mark.soak)])
def test_of_many_repositories_the_missing_one_fails_clearly(standing_fleet, tmp_path, count):
    repositories_with_one_missing(standing_fleet, tmp_path, count)
