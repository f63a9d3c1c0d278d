"""Failures that are not the model's answer, and the kinds of silence."""

import json
import time
from itertools import pairwise

import pytest

from okstra_workers.ledger.database import PREFIX, run_key
from okstra_workers.model.step import Result, Tries
from okstra_workers.rules.failures import retry_after
from tests.support.fleet import BARE, PATIENCE, await_status, is_running, until

HOUR = 3600


def errors(receipt):
    return [(attempt.mode, attempt.error_class) for attempt in receipt.attempts]


def backdate(fleet, key, field, **hours):
    """Move a record's times back, in place of waiting."""
    record = json.loads(fleet.server.redis.hget(key, field))
    record |= {name: record[name] - round(amount * HOUR * 1000) for name, amount in hours.items()}
    fleet.server.redis.hset(key, field, json.dumps(record))


def retries(error_class):
    tries, delays = Tries(), []
    while len(delays) < 50 and (retry := retry_after(Result(error_class=error_class), tries, 4, 0.5)):
        tries = retry.tries
        delays.append(retry.delay)
    return delays


def test_the_failure_table():
    passing = "connection server_error overloaded truncated_output crashed killed stalled did_not_launch"
    for name in passing.split():
        assert retries(name) == [0.75, 2.25, 6.75]
    assert retries("worker_lost") == [0] * 10
    for name in (
        "rate_limit",
        "usage_limit",
        "auth",
        "no_credit",
        "unknown_model",
        "handed_back",
        "abandoned",
    ):
        assert retries(name) == [0] * 50
    lasting = "bad_invocation context_too_long output_limit max_tokens timeout refusal workspace_unavailable"
    for name in lasting.split():
        assert retries(name) == []


def test_a_crash_is_retried_up_to_max_attempts_and_uses_no_repair(standing_fleet):
    standing_fleet.model.rules({"packet": "a", "nth": 1, "exit": 3}, {"packet": "b", "error": "overloaded"})
    assert errors(standing_fleet.run("a", **BARE)) == [("first", "crashed"), ("first", None)]
    with standing_fleet.submitter(models={"fast": {"max_attempts": 2}}) as client:
        receipt = standing_fleet.run("b", client=client)
    assert (receipt.failure.code, errors(receipt)) == ("packet_failed", [("first", "overloaded")] * 2)


def test_a_slow_call_that_talks_lives_and_a_silent_one_is_stopped_and_retried(standing_fleet):
    model = standing_fleet.model
    model.rules({"packet": "talker", "wait": "slow", "talk": True}, {"nth": 1, "wait": "never"})
    with standing_fleet.submitter(limits={"stall_seconds": 1.5, "stall_confirm_seconds": 0}) as client:
        run = standing_fleet.submit("talker", "silent", client=client, **BARE)
        first, _ = model.await_calls(2, packet="silent")
        assert not is_running(first["pid"])
        (talking,) = until(lambda: [c for c in run.summary().running if c.packet_id == "talker" and c.usage])
        assert (talking.activity, talking.usage.input_tokens, talking.usage.complete) == ("working", 7, False)
        assert talking.last_progress_at > talking.started_at
        for command in (["status", run.run_id], ["workers"]):
            line = next(
                line
                for line in standing_fleet.cli(*command).stdout.splitlines()
                if talking.attempt_id in line
            )
            assert all(part in line for part in ("packet talker", "ago: working", "7"))
        model.release("slow")
        receipt = run.wait(PATIENCE)
    by_packet = sorted((attempt.packet_id, attempt.error_class or "") for attempt in receipt.attempts)
    assert by_packet == [("silent", ""), ("silent", "stalled"), ("talker", "")]
    assert receipt.usage.input_tokens == 200


def test_a_jsonl_command_that_prints_nothing_did_not_launch(fleet):
    silent = {"command": ["sleep", "600"], "launch_grace_seconds": 0.3, "max_attempts": 1}
    fleet.start_worker(models={"fast": silent})
    receipt = fleet.run("a")
    assert errors(receipt) == [("first", "did_not_launch")]
    assert "launch_grace_seconds" in receipt.failure.message


def test_a_usage_limit_pauses_the_account_on_every_worker_until_one_call_has_probed(fleet):
    for _ in range(2):
        fleet.start_worker(slots=2, limits={"max_attempts": 1})
    resets = time.time() + HOUR
    fleet.model.rules({"error": "usage_limit", "retryAt": resets, "message": "Out for today."})
    first = fleet.submit("a", **BARE)
    summary = await_status(first, "waiting")
    assert all(part in summary.waiting_for for part in ("'fast'", "Out for today."))
    assert summary.waiting_until.timestamp() == pytest.approx(resets, abs=0.01)
    assert fleet.cli("wait", first.run_id).returncode == 3

    second = fleet.submit("b", "c", "d", **BARE)
    await_status(second, "waiting")
    fleet.model.rules({"model": "fast", "wait": "probed"})
    assert fleet.run("other", roles={"worker": "strong"}, **BARE).status == "unverified"
    assert len(fleet.model.calls(model="fast")) == 1

    backdate(fleet, f"{PREFIX}accounts", "fast", ends=1)
    fleet.model.await_calls(2, model="fast")
    fleet.run("other", roles={"worker": "strong"}, **BARE)
    assert len(fleet.model.calls(model="fast")) == 2
    backdate(fleet, f"{PREFIX}accounts", "fast", probedAt=31 / HOUR)
    fleet.model.await_calls(5, model="fast")
    fleet.model.release("probed")
    assert errors(first.wait(PATIENCE)) == [("first", "usage_limit"), ("first", None)]
    assert second.wait(PATIENCE).status == "unverified"


def test_a_rate_limited_verifier_waits_and_is_never_read_as_a_rejection(fleet):
    fleet.start_worker(limits={"max_attempts": 1})
    fleet.model.rules({"stage": "verify", "nth": 1, "error": "rate_limit"})
    receipt = fleet.run("a")
    assert (receipt.status, [verdict.status for verdict in receipt.verdicts]) == ("passed", ["passed"])
    assert errors(receipt)[2:] == [("first", "rate_limit"), ("first", None)]


def test_a_limit_is_given_up_on_after_a_day(fleet):
    fleet.start_worker()
    fleet.model.rules({"error": "usage_limit", "retryAt": time.time() + 100 * HOUR})
    run = fleet.submit("a")
    await_status(run, "waiting")
    backdate(fleet, f"{PREFIX}accounts", "fast", since=25)
    backdate(fleet, run_key(run.run_id, "steps"), "packet:a#1", readyAt=25)
    failure = run.wait(PATIENCE).failure
    assert (failure.code, failure.resumable) == ("packet_failed", True)
    assert "24 hours" in failure.message


def test_a_fallback_serves_only_while_the_account_is_paused(fleet):
    fleet.start_worker(models={"fast": {"fallback": "spare"}, "spare": fleet.model.settings()})
    fleet.model.rules({"packet": "b", "model": "fast", "error": "usage_limit", "retryAt": time.time() + HOUR})
    receipt = fleet.run("a", "b<a", "c<b", **BARE)
    assert [(a.packet_id, a.model) for a in receipt.attempts] == [
        ("a", "fast"),
        ("b", "fast"),
        ("b", "spare"),
        ("c", "spare"),
    ]
    assert ("fallback", "spare") in [(role.role, role.model) for role in receipt.roles]


def test_a_model_is_suspended_where_it_cannot_log_in_and_resume_lifts_that(fleet):
    fleet.start_worker("bad", slots=1)
    fleet.model.rules({"worker": "bad", "error": "auth", "message": "Please log in."})
    run = fleet.submit("a", "b", **BARE)
    receipt = run.wait(PATIENCE)
    assert all(part in receipt.failure.message for part in ("Please log in.", "doctor"))
    assert (errors(receipt), fleet.client.workers()[0].benched) == ([("first", "auth")], ["fast"])

    fleet.start_worker("good", slots=1)
    run.resume()
    receipt = run.wait(PATIENCE)
    assert receipt.status == "unverified"
    assert [a.worker_name for a in receipt.attempts if a.status == "completed"] == ["good", "good"]
    assert [a.worker_name for a in receipt.attempts if a.error_class == "auth"] == ["bad", "bad"]


def test_an_accounts_max_parallel_is_the_lowest_that_any_worker_states(fleet):
    fleet.start_worker(accounts={"fast": {"max_parallel": 5}})
    fleet.start_worker(accounts={"fast": {"max_parallel": 1}})
    runs = [fleet.submit("a", "b", "c", **BARE) for _ in range(2)]
    attempts = sorted((a for run in runs for a in run.wait(PATIENCE).attempts), key=lambda a: a.started_at)
    assert len(attempts) == 6
    assert all(earlier.finished_at <= later.started_at for earlier, later in pairwise(attempts))
