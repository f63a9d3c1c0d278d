"""What waits, and why: the list of runs that need a person, and the backlog's causes."""

from contextlib import closing

import pytest

from okstra_workers.diagnostics.doctor.server import server_findings
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.delivery_records import Put
from okstra_workers.model.accounts import Paused
from okstra_workers.model.job import Job
from okstra_workers.model.listings import RunQuery
from okstra_workers.model.pins import Caller
from okstra_workers.service.direct import DirectOperations
from tests.integration.ledger.test_accounts import Plan
from tests.integration.ledger.test_deliveries import Desk
from tests.support.adverts import advert_of
from tests.support.fleet import BARE, packets
from tests.support.played_worker import LEASE_MS


@pytest.fixture
def desk(played):
    with closing((desk := Desk(played)).operations):
        yield desk


@pytest.fixture
def plan(played):
    played.moves.leave("w")
    return Plan(played.fleet, played.ledger)


def needing(operations, tenant="*"):
    page = operations.as_caller(Caller(tenant=tenant)).runs(RunQuery(needs_person=True))
    return [run.run_id for run in page.items]


def causes(plan):
    backlog = plan.fleet.client._operations.fleet().backlog
    return [(line.model, each.steps, each.waiting_for) for line in backlog for each in line.causes]


def rejoin(plan, name="w", **changes):
    plan.moves.leave(name)
    advert = advert_of(plan.staff, name, name, slots=8, lease_ms=LEASE_MS)
    plan.adverts[name] = advert.model_copy(update=changes)
    plan.moves.heartbeat(plan.adverts[name], [], draining=False)


def submit(plan, *names, **job):
    run = plan.fleet.submit(*names, **BARE, **job)
    plan.coordinator.adjudicate(run.run_id)
    return run


def test_a_run_is_listed_for_its_tenant_while_it_needs_a_person(played, desk):
    redis, operations = played.fleet.server.redis, desk.operations
    approved, cancelled, going = (played.fleet.submit("a", approve=what) for what in ("plan", "plan", None))
    played.sweep()
    assert (
        set(needing(operations)) == set(needing(operations, "local")) == {approved.run_id, cancelled.run_id}
    )
    assert needing(operations, "other") == []
    listed = played.fleet.cli("status", "--needs-person").stdout
    assert [run.run_id in listed for run in (approved, cancelled, going)] == [True, True, False]
    approved.approve()
    cancelled.cancel()
    assert (needing(operations), redis.keys(f"{PREFIX}runs:person*")) == ([], [])
    cancelled.resume()
    played.sweep()
    assert needing(operations) == [cancelled.run_id]


@pytest.mark.parametrize("reply", ["cancel", "approve"])
def test_an_ended_run_is_listed_while_its_workflows_need_approval(played, desk, reply):
    desk.end(desk.submit("r"))
    desk.turn(needs_approval=[".github/workflows/ci.yml"], base="main")
    assert needing(desk.operations) == ["r"]
    if reply == "cancel":
        desk.operations.cancel("r")
    else:
        desk.deliveries.put(Put("r", desk.asking(approved=["r"])))
    assert played.fleet.server.redis.keys(f"{PREFIX}runs:person*") == []


def test_a_run_that_format_1_left_waiting_is_listed_before_and_after_the_upgrade(stored):
    waiting = {
        each["runId"] for each in stored.receipts.values() if each["waitingReason"] in ("answers", "approval")
    }
    with closing(DirectOperations(stored.url)) as operations:
        assert set(needing(operations)) == waiting != set()
        stored.submit("a")
        assert stored.redis.zcard(f"{PREFIX}runs:person") == len(waiting)
        assert set(needing(operations)) == waiting


def test_the_backlog_names_a_pause_with_its_end(plan):
    plan.limit(plan.call("strong"), model_only=True)
    [line] = plan.fleet.client._operations.fleet().backlog
    [cause], summary = line.causes, plan.run.summary()
    assert cause.waiting_for.startswith("model 'opus' on account 'plan', paused until")
    assert (cause.waiting_for, cause.waiting_reason) == (summary.waiting_for, "account")
    assert cause.waiting_until == summary.waiting_until is not None
    assert cause.waiting_pauses == summary.waiting_pauses == (Paused(account="plan", vendor_model="opus"),)
    assert f"1 step for strong: waiting for {cause.waiting_for}" in plan.fleet.cli("workers").stdout


def test_the_backlog_says_how_to_go_on_with_an_embedded_run_that_nothing_serves(plan):
    with closing(
        DirectOperations(plan.fleet.server.url, plan.settings.model_copy(update={"redis_url": None}))
    ) as own:
        run_id = own.submit(Job.model_validate({"task": "t", "packets": packets("a"), **BARE}))
    plan.coordinator.adjudicate(run_id)
    assert causes(plan) == [
        ("fast", 1, f"`okstra-workers resume {run_id}`, since no command serves that run")
    ]


def test_the_backlog_tells_busy_slots_from_the_limits_of_an_account_and_of_a_job(plan):
    rejoin(plan, slots=2)
    submit(plan, "a", "b", maxParallel=1)
    assert plan.begun() == ["fast"]
    own_limit = ("fast", 1, "a call to end, since the job has a maxParallel of 1")
    assert causes(plan) == [own_limit]

    calling, kept_waiting = submit(plan, "a", "b"), submit(plan, "a")
    assert plan.begun() == ["fast"]
    slot = "a free slot, since every worker that could do the work is busy"
    assert causes(plan) == [("fast", 2, slot), own_limit]
    summary = kept_waiting.summary()
    assert (summary.status, summary.waiting_reason, summary.waiting_for) == ("running", "slot", slot)
    assert calling.summary().waiting_for is None

    rejoin(plan, "roomy", caps={"plan": 2})
    full = "a call to end, since account 'plan' is at its max_parallel of 2"
    assert (plan.begun(), causes(plan), kept_waiting.summary().waiting_for) == (
        [],
        [("fast", 2, full), own_limit],
        full,
    )


def test_the_backlog_names_a_budget_that_holds_a_call_back(plan):
    submit(plan, "a", "b", budget={"usd": 1})
    assert plan.begun() == ["fast"]
    assert causes(plan) == [("fast", 1, "a call to end, since the budget may not cover one more beside it")]


def test_the_backlog_names_a_model_out_of_use_a_worker_that_is_out_and_the_lack_of_one(plan):
    rejoin(plan, "full", out="Its disk is full.")
    plan.end(plan.call("fast"), error_class="auth", message="Log in.")
    out_of_use = "a worker that can use model 'fast', which is out of use on w (auth)"
    assert causes(plan) == [("fast", 1, out_of_use)]
    assert (plan.run.summary().status, plan.run.summary().waiting_for) == ("waiting", out_of_use)
    said = [finding.message for finding in server_findings(plan.settings)]
    assert f"Steps wait for {out_of_use}." in said
    plan.moves.leave("w")
    assert causes(plan) == [("fast", 1, "a worker, since full is out. Its disk is full.")]
    plan.moves.leave("full")
    assert causes(plan) == [("fast", 1, "a worker with model 'fast' (command, sonnet)")]
