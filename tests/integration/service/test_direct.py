"""Tenants, limits, lists and totals: the rules that the API, the dashboard and MCP share."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.model.errors import Conflict, Forbidden, InvalidInput, NotFound, OverLimit
from okstra_workers.model.job import Job
from okstra_workers.model.listings import RunQuery
from okstra_workers.model.pins import Caller
from okstra_workers.service.direct import DirectOperations
from tests.support.fleet import BARE, PATIENCE, packets, until


def acting(fleet, name, **limits):
    caller = Caller(tenant=name, token=name, allowed_repos=["https://example.com/ours"], **limits)
    return DirectOperations(fleet.url).as_caller(caller)


def job(*specs, **fields):
    return Job(task="Test.", packets=packets(*specs), **BARE | fields)


def every(fetch):
    items, cursor = [], None
    while True:
        page = fetch(cursor)
        items += page.items
        if (cursor := page.next_cursor) is None:
            return items


def test_lists_are_filtered_and_paged_with_no_gap_and_keys_are_per_tenant(fleet):
    alice, bob = acting(fleet, "alice"), acting(fleet, "bob")
    with ThreadPoolExecutor(8) as pool:
        same = set(pool.map(lambda _: bob.submit(job("a"), idempotency_key="k"), range(8)))
        ids = list(pool.map(lambda n: alice.submit(job("a", labels={"n": str(n % 2)})), range(220)))
    assert len(same) == 1
    assert alice.submit(job("b"), idempotency_key="k") not in same
    with pytest.raises(Conflict):
        bob.submit(job("b"), idempotency_key="k")
    alice.cancel(ids[1])

    def found(operations, **query):
        return [
            run.run_id
            for run in every(lambda cursor: operations.runs(RunQuery(cursor=cursor, limit=37, **query)))
        ]

    assert sorted(found(alice, labels={"n": "1"})) == sorted(ids[1::2])
    assert found(alice, status="cancelled") == [ids[1]]
    assert (found(bob), found(bob, tenant="alice"), found(bob, status="cancelled")) == (list(same), [], [])
    assert len(set(found(DirectOperations(fleet.url)))) == 222
    assert (bob.fleet().open_runs, alice.fleet().open_runs) == (1, 220)


def test_pages_and_the_overview_add_up_to_the_receipt(standing_fleet):
    operations = DirectOperations(standing_fleet.url)
    receipt = standing_fleet.run("a", "b<a", "c<b")
    run_id = receipt.run_id
    assert every(lambda cursor: operations.packets(run_id, cursor, 2)) == receipt.packets
    assert every(lambda cursor: operations.attempts(run_id, cursor, 2)) == receipt.attempts
    assert operations.overview(run_id) == receipt.model_copy(update={"packets": [], "attempts": []})


def test_a_tenant_sees_nothing_of_anothers_work(standing_fleet):
    carol, dave = acting(standing_fleet, "carol"), acting(standing_fleet, "dave")
    standing_fleet.model.rules({"packet": "a", "wait": "tenants"})
    run_id = carol.submit(job("a", "b", maxParallel=1))
    (call,) = until(lambda: carol.summary(run_id).running)
    for refused in (
        dave.summary,
        dave.receipt,
        dave.overview,
        dave.packets,
        dave.events,
        dave.cancel,
        dave.resume,
    ):
        with pytest.raises(NotFound):
            refused(run_id)
    with pytest.raises(NotFound):
        dave.abandon(call.attempt_id, "Mine now")
    assert (dave.workers()[0].running, dave.fleet().backlog) == ([], [])
    assert [(entry.model, entry.steps) for entry in carol.fleet().backlog] == [("fast", 1)]
    standing_fleet.model.release("tenants")
    standing_fleet.client.run(run_id).wait(PATIENCE)
    assert [(row.model, row.calls, row.usage.cost_usd) for row in carol.spend()] == [("fast", 2, 0.02)]
    assert dave.spend() == []


def test_a_token_is_held_to_its_limits(standing_fleet):
    limited = acting(standing_fleet, "limited", max_access="none", models=["fast"], max_budget_usd=0.02)
    with pytest.raises(Forbidden) as refused:
        limited.submit(
            job("a", workspace="https://example.com/ours/x", roles={"lead": "strong"}, budget={"usd": 1})
        )
    assert [problem.place for problem in refused.value.problems] == ["access", "roles.lead", "budget.usd"]
    for workspace in ("/etc", "https://example.com/ours-not"):
        with pytest.raises(InvalidInput, match="workspace"):
            limited.submit(job("a", workspace=workspace, access="none"))

    def ended(**fields):
        return standing_fleet.client.run(limited.submit(job("a", "b", "c", **fields))).wait(PATIENCE)

    assert "may not use model 'strong'" in ended().failure.message
    receipt = ended(roles={"lead": "fast"})
    assert (receipt.failure.code, receipt.usage.cost_usd) == ("budget_exceeded", 0.02)
    with pytest.raises(Forbidden):
        limited.resume(receipt.run_id, 5)


def test_a_days_spend_stops_runs_that_were_already_submitted(standing_fleet):
    daily = acting(standing_fleet, "daily", daily_usd=0.03)
    standing_fleet.model.rules({"packet": "held", "wait": "daily"})
    held = standing_fleet.client.run(daily.submit(job("held", "after<held"), idempotency_key="first"))
    standing_fleet.model.await_calls(run=held.run_id)
    standing_fleet.client.run(daily.submit(job("a", "b", "c"))).wait(PATIENCE)
    standing_fleet.model.release("daily")
    assert "for today" in held.wait(PATIENCE).failure.message
    with pytest.raises(OverLimit):
        daily.submit(job("a"))
    assert daily.submit(job("held", "after<held"), idempotency_key="first") == held.run_id


def test_requests_are_counted_across_servers(standing_fleet):
    for _ in range(2):
        DirectOperations(standing_fleet.url).take_request("busy", 2)
    with pytest.raises(OverLimit) as refused:
        DirectOperations(standing_fleet.url).take_request("busy", 2)
    assert 0 < refused.value.retry_after <= 60
