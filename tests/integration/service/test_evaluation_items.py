"""An evaluation's items on a fleet: whose failure is whose, and that no call is repeated or lost."""

import json

import pytest

from okstra_workers.model.errors import Conflict, InvalidInput, NotFound
from tests.support.auditing import breaches
from tests.support.fixing_history import CHECK, fixing_history
from tests.support.fleet import PATIENCE, until
from tests.support.skilled_model import answer_to

ALONE = {"name": "alone", "worker": "strong", "alone": True}
ROLES = {"name": "roles", "worker": "fast"}
WRONG = "echo n1=wrong > src/n1.sh"


def right(*numbers):
    return "; ".join(f"echo n{n}={answer_to(n)} > src/n{n}.sh" for n in numbers)


def start(fleet, folder, *compare, tasks=1, batch=None, **more):
    history = fixing_history(folder / "repo", tasks)
    terms = {"eval": {"tasks": tasks, "compare": list(compare)}, **(batch or {})}
    fields = {"workspace": str(history.path), "access": "write", "check": CHECK, "maxPackets": 1}
    return fleet.submit(forEach=terms, **fields | more)


def two_packets(is_first_required):
    a, b = ({"packetId": name, "objective": f"Do {name}.", "doneWhen": ["Done"]} for name in "ab")
    return {"stage": "plan", "text": json.dumps({"packets": [a | {"required": is_first_required}, b]})}


def outcomes(evaluation):
    return [(row.name, row.outcome, row.claimed, row.calls) for row in evaluation.runs]


def test_a_model_alone_has_one_call_whose_patch_is_graded_whatever_it_says(standing_fleet, tmp_path):
    fleet = standing_fleet
    cases = {
        "silent": ({"shell": right(1), "text": ""}, "solved", True),
        "modest": ({"shell": right(1), "text": "STATUS: FAILED"}, "solved", False),
        "boastful": ({"shell": WRONG, "text": "STATUS: COMPLETED"}, "unsolved", True),
        "idle": ({"text": "STATUS: BLOCKED"}, "unsolved", False),
        "slow": ({"shell": right(1), "error": "max_turns"}, "solved", False),
    }
    run_id = "alone-in-five-ways"
    fleet.model.rules(*({"run": f"{run_id}.{n}", **rule} for n, (rule, *_) in enumerate(cases.values(), 1)))
    submitter = type("Named", (), {"submit": lambda job: fleet.client._operations.submit(job, run_id=run_id)})
    start(fleet, tmp_path, *(ALONE | {"name": name} for name in cases), client=submitter, verify=False)
    run = fleet.client.run(run_id)

    receipt = run.wait(PATIENCE)

    assert receipt.status == "passed"
    assert outcomes(run.evaluation()) == [(name, *rest, 1) for name, (_, *rest) in cases.items()]
    assert [call["stage"] for call in fleet.model.calls()] == ["packet"] * 5
    assert [item.status for item in receipt.packets] == [outcome for _, outcome, _ in cases.values()]
    assert [item.run_id for item in receipt.packets] == [f"{run_id}.{n}" for n in range(1, 6)]
    assert "boastful" in receipt.output


def test_the_fleets_failure_is_counted_apart_and_resumed_but_a_models_is_not(standing_fleet, tmp_path):
    fleet = standing_fleet
    works = {"model": "fast", "stage": "packet", "shell": right(1)}
    refuses = {"model": "strong", "error": "refusal"}
    fleet.model.rules(works, refuses, {"stage": "verify", "error": "bad_invocation"})
    run = start(fleet, tmp_path, ROLES, ALONE)

    failure = run.wait(PATIENCE).failure

    assert (failure.code, failure.resumable) == ("items_failed", True)
    assert "failed to run 1 of 2 items" in failure.message
    before = run.evaluation()
    assert outcomes(before) == [("roles", "not_run", False, 2), ("alone", "unsolved", False, 1)]
    assert [(s.ran, s.not_run, s.calls) for s in before.results] == [(0, 1, 0), (1, 0, 1)]
    assert [item.status for item in run.receipt().packets] == ["not_run", "unsolved"]
    assert [item.status for item in run.packets(failures_first=True)] == ["unsolved", "not_run"]

    fleet.model.rules(works, {"model": "strong", "shell": right(1)})
    run.resume()

    assert run.wait(PATIENCE).status == "passed"
    assert outcomes(run.evaluation()) == [("roles", "solved", True, 3), ("alone", "unsolved", False, 1)]
    assert (len(fleet.model.calls()), len(fleet.model.calls(stage="packet"))) == (4, 2)


@pytest.mark.parametrize(("usd", "graded"), [(0.015, 0), (0.045, 2)], ids=["in an item", "between tasks"])
def test_a_budget_ends_with_all_that_finished_graded_and_resume_pays_only_for_the_rest(
    standing_fleet, tmp_path, usd, graded
):
    fleet = standing_fleet
    fleet.model.rules({"stage": "packet", "shell": right(1, 2)})
    run = start(fleet, tmp_path, ROLES, ALONE, tasks=2, budget={"usd": usd})

    stopped = run.wait(PATIENCE)

    assert (stopped.failure.code, stopped.failure.resumable) == ("budget_exceeded", True)
    before = run.evaluation()
    assert [row.outcome for row in before.runs] == ["solved"] * graded + ["pending"] * (4 - graded)
    assert sum(row.calls for row in before.runs) == len(fleet.model.calls())
    assert "roles" in stopped.output

    run.resume(budget_usd=1)

    receipt, after = run.wait(PATIENCE), run.evaluation()
    assert [(score.solved, score.calls, score.cost_usd) for score in after.results] == [
        (2, 4, 0.04),
        (2, 2, 0.02),
    ]
    assert (receipt.status, receipt.usage.cost_usd, len(fleet.model.calls())) == ("passed", 0.06, 6)


def test_a_model_that_no_live_worker_has_is_refused_at_once(standing_fleet, tmp_path):
    with pytest.raises(InvalidInput, match="did you mean 'strong'"):
        start(standing_fleet, tmp_path, ROLES, ALONE | {"worker": "storng"})


def test_an_item_that_spends_its_own_budget_is_graded_as_it_stands(standing_fleet, tmp_path):
    standing_fleet.model.rules({"stage": "packet", "shell": WRONG})
    run = start(standing_fleet, tmp_path, ROLES, batch={"perItemUsd": 0.015})

    assert run.wait(PATIENCE).status == "passed"
    (row,) = run.evaluation().runs
    assert (row.outcome, row.claimed, row.calls) == ("unsolved", False, 1)
    assert "perItemUsd" in row.reason


def test_a_cancel_and_a_killed_worker_lose_no_call_and_nothing_else_applies_to_it(fleet, tmp_path):
    worker = fleet.start_worker(limits={"lease_seconds": 2})
    works = {"stage": "packet", "shell": right(1)}
    fleet.model.rules({"stage": "verify", "wait": "never"}, works)
    run = start(fleet, tmp_path, ROLES, ALONE)
    fleet.model.await_calls(stage="verify")
    until(lambda: run.evaluation().runs[1].ran, "the grade of the model alone")
    operations, item = fleet.client._operations, f"{run.run_id}.1"
    for run_id in (run.run_id, item):
        with pytest.raises(Conflict, match="an evaluation, whose contenders must all get the same task"):
            operations.tell(run_id, "Hurry.")
    run.cancel()
    assert outcomes(run.evaluation()) == [("roles", "pending", False, 2), ("alone", "solved", True, 1)]

    run.resume()
    fleet.model.await_calls(2, stage="verify")
    worker.kill()
    fleet.model.rules(works)
    fleet.start_worker(limits={"lease_seconds": 2})

    assert run.wait(PATIENCE).status == "passed"
    result = run.evaluation()
    assert outcomes(result) == [("roles", "solved", True, 4), ("alone", "solved", True, 1)]
    assert [score.cost_is_complete for score in result.results] == [False, True]
    assert len(fleet.model.calls(stage="packet")) == 2
    assert breaches(fleet.url) == []
    with pytest.raises(NotFound, match=f"is no evaluation. Its batch is {run.run_id}"):
        operations.evaluation(item)
    for run_id in (run.run_id, item):
        with pytest.raises(Conflict, match="an evaluation, whose work is on past commits"):
            operations.deliver(run_id)
        with pytest.raises(Conflict, match="an evaluation, whose work is on past commits"):
            fleet.submit(revises=run_id)
    refused = fleet.cli("apply", run.run_id)
    assert refused.returncode and "there is nothing to apply" in refused.stderr

    archive = tmp_path / "run.zip"
    for command in (
        ("export", run.run_id, "--out", archive),
        ("prune", "--older-than", "0h"),
        ("import", archive),
    ):
        assert (done := fleet.cli(*command)).returncode == 0, done.stderr
    assert run.evaluation() == result
    assert breaches(fleet.url) == []


@pytest.mark.soak
def test_a_large_evaluation_overruns_the_default_budget_with_every_finished_item_graded(fleet, tmp_path):
    fleet.start_worker(slots=6)
    fleet.model.rules({"shell": right(1, 2, 3), "usage": {"inputTokens": 1, "outputTokens": 1, "costUsd": 1}})
    run = start(fleet, tmp_path, *(ALONE | {"name": f"model {n}"} for n in range(18)), tasks=6)

    stopped, result = run.wait(10 * PATIENCE), run.evaluation()

    assert stopped.failure.budget_limit == "default"
    assert sum(row.calls for row in result.runs) == len(stopped.attempts)
    ungraded = [row.run_id for row in result.runs if row.run_id and not row.ran]
    assert all(fleet.client.run(run_id).summary().failure for run_id in ungraded)

    run.resume(budget_usd=200)

    receipt, result = run.wait(10 * PATIENCE), run.evaluation()
    assert sum(score.calls for score in result.results) == len(receipt.attempts)
    assert [(score.ran, score.solved) for score in result.results] == [(6, 3)] * 18
    assert breaches(fleet.url) == []


@pytest.mark.parametrize(("required", "own"), [(True, 1), (False, 0)])
def test_resume_repeats_no_packet_that_its_model_had_failed_before_a_cancel(
    standing_fleet, tmp_path, required, own
):
    fleet, plan = standing_fleet, two_packets(required)
    held = {"packet": "b", "wait": f"go-{required}", "shell": "echo b > b.txt"}
    fleet.model.rules(plan, {"packet": "a", "wait": f"fail-{required}", "error": "refusal"}, held)
    run = start(fleet, tmp_path, ROLES, maxPackets=2)
    fleet.model.await_calls(2, stage="packet")
    fleet.model.release(f"fail-{required}")
    item = fleet.client.run(f"{run.run_id}.1")
    until(lambda: item.receipt().packets[0].status == "failed", "the failure of packet a")
    run.cancel()

    fleet.model.rules({"packet": "a", "shell": right(1)}, {"packet": "b", "shell": held["shell"]})
    run.resume()

    assert run.wait(PATIENCE).status == "passed"
    (row,) = run.evaluation().runs
    assert (row.outcome, row.calls) == ("unsolved", len(fleet.model.calls()))
    assert (len(fleet.model.calls(packet="a")), row.reason.count("refusal")) == (1, own)


def test_an_optional_packet_that_the_fleet_lost_is_no_failure_of_the_models(standing_fleet, tmp_path):
    fleet, other = standing_fleet, {"packet": "b", "shell": "echo b > b.txt"}
    fleet.model.rules(two_packets(False), {"packet": "a", "error": "bad_invocation"}, other)
    run = start(fleet, tmp_path, ROLES, maxPackets=2)
    run.wait(PATIENCE)
    assert run.evaluation().runs[0].outcome == "not_run"

    fleet.model.rules({"packet": "a", "shell": right(1)}, other)
    run.resume()

    run.wait(PATIENCE)
    assert outcomes(run.evaluation()) == [("roles", "solved", True, len(fleet.model.calls()))]
