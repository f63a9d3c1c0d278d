"""Who gets the next slot, and what a run may spend."""

import pytest

from okstra_workers.model.errors import InvalidInput
from tests.support.fleet import BARE, PATIENCE, await_status, until


def numbered(count):
    return [f"p{number}" for number in range(count)]


def most_at_once(attempts):
    return max(sum(b.started_at <= a.started_at < b.finished_at for b in attempts) for a in attempts)


def test_a_small_run_behind_10_000_packets_gets_the_next_free_slot(fleet):
    fleet.start_worker(slots=1)
    fleet.model.rules({"packet": "p0", "wait": "go"}, {"packet": "p1", "wait": "never"})
    large = fleet.submit(*numbered(10_000), **BARE)
    fleet.model.await_calls()
    small = fleet.submit("small", **BARE)
    await_status(small, "running")
    fleet.model.release("go")
    assert small.wait(PATIENCE).status == "unverified"
    assert [call["packet"] for call in fleet.model.await_calls(3)] == ["p0", "small", "p1"]
    assert (large.summary().packets_total, large.summary().packets_completed) == (10_000, 1)


def test_priority_comes_first_and_then_runs_take_turns(fleet):
    fleet.start_worker(slots=1)
    fleet.model.rules({"packet": "blocker", "wait": "go"})
    fleet.submit("blocker", **BARE)
    fleet.model.await_calls()
    priorities = {"l": "low", "a": "normal", "b": "normal", "h": "high"}
    runs = [
        fleet.submit(f"{name}1", f"{name}2", priority=priority, **BARE)
        for name, priority in priorities.items()
    ]
    for run in runs:
        await_status(run, "running")
    fleet.model.release("go")
    order = "".join(call["packet"][0] for call in fleet.model.await_calls(9)[1:])
    assert order in ("hhababll", "hhbaball")


def test_max_parallel_bounds_one_run(standing_fleet):
    standing_fleet.model.rules({"packet": ["p0", "p1"], "wait": "two"})
    run = standing_fleet.submit(*numbered(8), maxParallel=2, **BARE)
    standing_fleet.model.await_calls(2)
    standing_fleet.model.release("two")
    assert most_at_once(run.wait(PATIENCE).attempts) == 2


def test_a_run_says_which_model_is_missing_and_goes_on_when_it_comes(fleet):
    gpu = {"gpu": fleet.model.settings(model_id="large")}
    with fleet.submitter(models=gpu) as client:
        pinned = fleet.submit("a", client=client, roles={"worker": "gpu"}, **BARE)
        summary = pinned.summary()
        assert (summary.status, summary.waiting_for) == ("queued", "a worker")
        fleet.start_worker()
        named = fleet.submit("a", roles={"worker": "gpu"}, **BARE)
        assert "'gpu'" in await_status(named, "waiting").waiting_for

        fleet.start_worker("other", models={"gpu": fleet.model.settings(model_id="small")})
        assert named.wait(PATIENCE).attempts[0].model_id == "small"
        assert await_status(pinned, "waiting").waiting_for == "a worker with model 'gpu' (command, large)"
        assert pinned.receipt().status == "waiting"
        fleet.start_worker("right", models=gpu)
        assert pinned.wait(PATIENCE).attempts[0].worker_name == "right"


def test_a_budget_holds_under_concurrency_and_resume_raises_it(standing_fleet):
    run = standing_fleet.submit(*numbered(20), budget={"usd": 0.1})
    receipt = run.wait(PATIENCE)
    assert (receipt.failure.code, receipt.failure.resumable) == ("budget_exceeded", True)
    # Two calls' worth is held back, for the synthesis and the verifier.
    assert (len(receipt.attempts), receipt.usage.cost_usd) == (8, 0.08)
    first, *rest = receipt.attempts
    assert first.finished_at <= rest[0].started_at
    assert {packet.status for packet in receipt.packets} == {"completed", "not_run"}

    run.resume(budget_usd=0.22)
    receipt = run.wait(PATIENCE)
    assert (receipt.status, receipt.epoch, receipt.usage.cost_usd) == ("passed", 2, 0.22)


def test_what_is_held_back_finishes_a_run_whose_other_packets_are_optional(standing_fleet):
    optional = [{"packetId": name, "objective": "Try.", "required": False} for name in numbered(6)]
    receipt = standing_fleet.run(*optional, budget={"usd": 0.05})
    assert (receipt.status, receipt.usage.cost_usd) == ("passed", 0.05)
    assert [packet.status for packet in receipt.packets] == ["completed"] * 3 + ["not_run"] * 3


def test_a_token_budget_leaves_out_cached_input(standing_fleet):
    usage = {"inputTokens": 50, "cachedInputTokens": 9000, "cacheWriteTokens": 20, "outputTokens": 30}
    standing_fleet.model.rules({"usage": usage})
    receipt = standing_fleet.run(*numbered(9), budget={"tokens": 450}, **BARE)
    assert (receipt.failure.code, len(receipt.attempts)) == ("budget_exceeded", 4)


def test_a_packets_own_budget_stops_its_ladder(standing_fleet):
    standing_fleet.model.rules({"packet": "a", "text": "STATUS: FAILED"})
    receipt = standing_fleet.run("a", budget={"perPacketUsd": 0.025})
    assert (receipt.failure.code, [a.mode for a in receipt.attempts]) == (
        "budget_exceeded",
        ["first", "repair"],
    )
    assert not receipt.packets[0].escalated


def test_a_budget_that_cannot_be_measured_is_refused(standing_fleet):
    fleet = standing_fleet
    with (
        fleet.submitter(models={"fast": {"output": "text"}}) as client,
        pytest.raises(InvalidInput, match="'fast'"),
    ):
        fleet.submit("a", client=client, budget={"usd": 1}, roles={"lead": "fast"})
    fleet.model.rules({"usage": {"inputTokens": 1_000_000, "outputTokens": 0}})
    receipt = fleet.run("a", "b", budget={"usd": 100})
    assert (receipt.failure.code, len(receipt.attempts)) == ("budget_unmeasurable", 1)

    priced = {"price": {"input": 2, "output": 9}}
    with fleet.submitter(models={"fast": priced, "strong": priced}) as client:
        assert fleet.run("a", "b", client=client, budget={"usd": 100}).usage.cost_usd == 8


def test_the_configuration_gives_a_default_budget_and_a_ceiling(standing_fleet):
    with standing_fleet.submitter(limits={"default_budget_usd": 0.02, "max_budget_usd": 1}) as client:
        run = standing_fleet.submit(*numbered(4), client=client, **BARE)
        assert run.wait(PATIENCE).usage.cost_usd == 0.02
        with pytest.raises(InvalidInput, match="max_budget_usd"):
            run.resume(budget_usd=2)
        with pytest.raises(InvalidInput, match="max_budget_usd"):
            standing_fleet.submit("a", client=client, budget={"usd": 2})


def test_a_deadline_stops_running_calls_and_resume_restarts_it(standing_fleet):
    standing_fleet.model.rules({"nth": 1, "wait": "never"})
    run = standing_fleet.submit("a", deadlineSeconds=3, **BARE)
    receipt = run.wait(PATIENCE)
    assert (receipt.failure.code, receipt.attempts[0].status) == ("deadline_exceeded", "cancelled")
    assert receipt.packets[0].status == "cancelled"
    until(lambda: not standing_fleet.server.redis.hlen("okstra:1:held"), "the slot")
    run.resume()
    assert run.wait(PATIENCE).status == "unverified"
