"""Budgets stop calls that are running, and the default bounds a run without holding it back."""

import re
from collections import Counter

import pytest

from tests.integration.service.test_direct import acting, job
from tests.support.fleet import BARE, PATIENCE


def costing(usd):
    return {"inputTokens": 1, "outputTokens": 1, "costUsd": usd}


def runaway(usage, **match):
    """The first such call reports this much, and never ends."""
    return {"nth": 1, "used": [usage], "wait": "never", **match}


def ending(receipt):
    return receipt.failure.code, receipt.failure.budget_limit


def optional(name):
    return {"packetId": name, "objective": "Try.", "required": False}


def items(names, **each):
    return {"task": "Look at <{{name}}>.", "forEach": {"items": [{"name": name} for name in names], **each}}


@pytest.mark.parametrize(
    ("budget", "usage"),
    [
        ({"usd": 1}, costing(2)),
        ({"perPacketUsd": 1}, costing(2)),
        ({"tokens": 500}, {"inputTokens": 501, "costUsd": 2}),
    ],
)
def test_a_running_call_is_stopped_and_resume_goes_on(standing_fleet, budget, usage):
    standing_fleet.model.rules(runaway(usage, packet="b"))
    run = standing_fleet.submit("a", "b<a", budget=budget, **BARE)
    receipt = run.wait(PATIENCE)
    assert ending(receipt) == ("budget_exceeded", *budget)
    assert f"resume {run.run_id} --budget-usd N" in receipt.failure.message
    assert not re.search(r"\bID\b", receipt.model_dump_json() + str(list(run.events())))
    stopped = receipt.attempts[-1]
    assert (stopped.error_class, stopped.usage.cost_usd) == ("budget_exceeded", 2)
    assert (receipt.usage.cost_usd, receipt.usage.complete) == (2.01, False)

    run.resume()  # A budget that the job set is not raised unasked.
    receipt = run.wait(PATIENCE)
    assert (ending(receipt), len(receipt.attempts)) == (("budget_exceeded", *budget), 2)
    run.resume(budget_usd=3)
    receipt = run.wait(PATIENCE)
    assert receipt.status == "unverified"
    assert [(a.packet_id, a.mode) for a in receipt.attempts] == [("a", "first"), *[("b", "first")] * 2]


def test_calls_on_two_workers_share_what_is_left(fleet):
    workers = [fleet.start_worker(slots=4, wait=False) for _ in range(2)]
    for worker in workers:
        fleet.await_worker(worker)
    # None would cross the default alone.
    fleet.model.rules({"used": [costing(step / 2) for step in range(1, 91)], "wait": "never"})
    receipt = fleet.run(*"abcdefgh", **BARE)
    assert ending(receipt) == ("budget_exceeded", "default")
    assert {attempt.worker_name for attempt in receipt.attempts} == {"w1", "w2"}
    assert {attempt.error_class for attempt in receipt.attempts} == {"budget_exceeded"}
    assert 50 < receipt.usage.cost_usd < 8 * 45 / 2


@pytest.mark.parametrize("budget", [{}, {"tokens": 10**9}, {"perPacketUsd": 1000}])
def test_each_resume_from_the_defaults_stop_grants_it_again(standing_fleet, budget):
    standing_fleet.model.rules(runaway(costing(51), nth=[1, 2], stage="packet"))
    run = standing_fleet.submit(optional("a"), budget=budget)
    for spent in (51, 102):
        receipt = run.wait(PATIENCE)
        assert (ending(receipt), receipt.usage.cost_usd) == (("budget_exceeded", "default"), spent)
        assert "goes on with another $50" in receipt.failure.message
        run.resume()
    receipt = run.wait(PATIENCE)
    assert (receipt.status, receipt.packets[0].status) == ("passed", "completed")


def test_a_result_over_the_default_is_kept_and_no_optional_work_is_dropped(standing_fleet):
    standing_fleet.model.rules({"packet": "a", "usage": costing(60)})
    run = standing_fleet.submit("a", optional("b") | {"needs": ["a"]}, **BARE)
    assert ending(run.wait(PATIENCE)) == ("budget_exceeded", "default")
    run.resume(budget_usd=500)
    receipt = run.wait(PATIENCE)
    assert (receipt.status, [a.packet_id for a in receipt.attempts]) == ("unverified", ["a", "b"])


@pytest.mark.parametrize("stage", ["critic", "verify"])
def test_a_stopped_critic_or_vote_is_made_again(standing_fleet, stage):
    standing_fleet.model.rules(runaway(costing(51), stage=stage))
    run = standing_fleet.submit("a", roles={"critic": "fast"})
    assert ending(run.wait(PATIENCE)) == ("budget_exceeded", "default")
    run.resume()
    receipt = run.wait(PATIENCE)
    once = Counter(["packet", "synthesis", "critic", "verify"])
    assert (receipt.status, Counter(a.stage for a in receipt.attempts)) == ("passed", once + Counter([stage]))


def test_an_optional_packet_that_crosses_its_own_budget_is_left_out(standing_fleet):
    standing_fleet.model.rules(runaway(costing(2), packet="a"))
    receipt = standing_fleet.run(optional("a"), "b", budget={"perPacketUsd": 1})
    assert (receipt.status, [p.status for p in receipt.packets]) == ("passed", ["failed", "completed"])


@pytest.mark.parametrize("usage", [costing(9), None])
def test_the_default_holds_no_call_back_and_needs_no_cost(standing_fleet, usage):
    model, gate = standing_fleet.model, f"together-{bool(usage)}"
    model.rules({"packet": "a", "usage": usage}, {"wait": gate, "usage": usage and costing(0.01)})
    later = [optional(name) | {"needs": ["a"]} for name in "bcd"]
    run = standing_fleet.submit("a", "first", *later, **items("xy"), **BARE)
    model.await_calls(10)  # At the mean of $9, a forecast would not start them all.
    model.release(gate)
    assert run.wait(PATIENCE).status == "unverified"


def test_a_default_that_is_configured_needs_no_cost_either_and_inf_lifts_it(standing_fleet):
    fleet = standing_fleet
    fleet.model.rules({"packet": "a", "usage": None}, {"wait": "costless", "usage": None})
    with fleet.submitter(limits={"default_budget_usd": 1}) as client:
        run = fleet.submit("a", "b", "c", client=client, **BARE)
        fleet.model.await_calls(3)
        fleet.model.release("costless")
        assert run.wait(PATIENCE).status == "unverified"
    fleet.model.rules({"usage": costing(1000)})
    with fleet.submitter(limits={"default_budget_usd": "inf"}) as client:
        assert fleet.run("a", client=client).status == "passed"


def test_a_batchs_budget_stops_its_last_item_and_ends_the_batch(standing_fleet):
    standing_fleet.model.rules(runaway(costing(51), holds="<dear>"))
    run = standing_fleet.submit("a", **items(["cheap", "dear"], minPassed=1), **BARE)
    receipt = run.wait(PATIENCE)
    assert ending(receipt) == ("budget_exceeded", "default")
    assert "The batch's default budget of $50" in receipt.failure.message
    run.resume()
    receipt = run.wait(PATIENCE)
    assert [packet.status for packet in receipt.packets] == ["completed"] * 2
    assert receipt.usage.cost_usd == 51.02


def test_an_items_budget_stops_that_item_alone_and_reuse_goes_on(standing_fleet):
    standing_fleet.model.rules(runaway(costing(2), holds="<dear>"))
    receipt = standing_fleet.run("a", **items(["dear", "cheap"], perItemUsd=1), **BARE)
    assert [packet.status for packet in receipt.packets] == ["failed", "completed"]
    assert "forEach.perItemUsd of $1 is spent" in receipt.packets[0].error
    standing_fleet.model.rules()
    again = standing_fleet.run("a", **items(["dear", "cheap"], perItemUsd=3), reuse=receipt.run_id, **BARE)
    assert (again.status, len(again.attempts)) == ("unverified", 1)


@pytest.mark.parametrize(
    ("limit", "each", "budget"),
    [("perItemUsd", {"perItemUsd": 1}, {}), ("perPacketUsd", {}, {"perPacketUsd": 1})],
)
def test_resume_with_a_budget_lifts_the_limit_that_stopped_an_item(standing_fleet, limit, each, budget):
    standing_fleet.model.rules(runaway(costing(2), holds="<dear>", packet="b"))
    run = standing_fleet.submit("a", "b<a", **items(["dear", "cheap"], **each), budget=budget, **BARE)
    receipt = run.wait(PATIENCE)
    assert ending(receipt) == ("items_failed", limit)
    assert f"resume {run.run_id} --budget-usd N" in receipt.failure.message
    of_item = standing_fleet.client.run(f"{run.run_id}.1").summary().failure.message
    assert f"resume {run.run_id} --budget-usd N" in of_item and f"`--reuse {run.run_id}`" in of_item
    run.resume()  # It is not lifted unasked.
    assert (ending(run.wait(PATIENCE)), len(run.receipt().attempts)) == (("items_failed", limit), 4)
    run.resume(budget_usd=5)
    receipt = run.wait(PATIENCE)
    assert (receipt.status, [attempt.packet_id for attempt in receipt.attempts[4:]]) == ("unverified", ["b"])


def test_resume_lifts_the_limit_that_left_a_run_with_no_packet(standing_fleet):
    standing_fleet.model.rules(runaway(costing(2)))
    run = standing_fleet.submit(optional("a"), budget={"perPacketUsd": 1}, **BARE)
    assert ending(run.wait(PATIENCE)) == ("budget_exceeded", "perPacketUsd")
    run.resume(budget_usd=5)
    assert run.wait(PATIENCE).status == "unverified"


@pytest.mark.parametrize(
    ("limits", "fields", "limit"),
    [({"max_budget_usd": 1}, {}, "maxBudgetUsd"), ({"daily_usd": 1}, {"budget": {"usd": 100}}, "dailyUsd")],
)
def test_a_tokens_limits_stop_a_running_call(standing_fleet, limits, fields, limit):
    standing_fleet.model.rules(runaway(costing(2)))
    run_id = acting(standing_fleet, f"stopped-by-{limit}", **limits).submit(job("a", **fields))
    assert ending(standing_fleet.client.run(run_id).wait(PATIENCE)) == ("budget_exceeded", limit)


def test_the_default_is_granted_again_only_up_to_the_ceiling(standing_fleet):
    standing_fleet.model.rules(runaway(costing(51), nth=[1, 2]))
    with standing_fleet.submitter(limits={"max_budget_usd": 80}) as client:
        run = standing_fleet.submit("a", client=client, **BARE)
        assert ending(run.wait(PATIENCE)) == ("budget_exceeded", "default")
        run.resume()
        assert ending(run.wait(PATIENCE)) == ("budget_exceeded", "maxBudgetUsd")


@pytest.mark.parametrize(("usd", "limit"), [(1, "usd"), (0.1, None)])
def test_a_programs_own_stop_ends_the_run_the_same_way(standing_fleet, usd, limit):
    standing_fleet.model.rules({"nth": 1, "used": [costing(usd)], "error": "max_budget"})
    run = standing_fleet.submit("a", budget={"usd": 1}, **BARE)
    assert ending(run.wait(PATIENCE)) == ("budget_exceeded", limit)
    run.resume(budget_usd=2)
    assert [attempt.mode for attempt in run.wait(PATIENCE).attempts] == ["first"] * 2
