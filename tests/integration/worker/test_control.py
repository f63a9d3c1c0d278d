"""Cancelling, abandoning, resuming and draining."""

import json
import signal
from collections import Counter

import pytest

from okstra_workers.model.errors import Conflict
from tests.support.fleet import BARE, PATIENCE, is_running, until


def test_cancel_ends_the_clis_on_every_worker_and_resume_pays_only_for_the_rest(fleet):
    fleet.start_worker(slots=1)
    fleet.start_worker(slots=1)
    fleet.model.rules({"packet": ["b", "c"], "nth": 1, "wait": "never", "talk": True})
    run = fleet.submit("a", "b<a", "c<a")
    running = fleet.model.await_calls(3)[1:]
    until(lambda: all(call.usage for call in run.summary().running))
    assert fleet.cli("cancel", run.run_id).returncode == 0
    until(lambda: not any(is_running(call["pid"]) for call in running), "the CLIs to end")
    receipt = run.receipt()
    assert [attempt.status for attempt in receipt.attempts] == ["completed", "cancelled", "cancelled"]
    assert (receipt.status, receipt.usage.input_tokens, receipt.usage.complete) == ("cancelled", 114, False)

    resumed = fleet.cli("resume", run.run_id, "--json")
    assert (resumed.returncode, json.loads(resumed.stdout)["epoch"]) == (0, 2)
    assert len(fleet.model.calls(packet="a")) == 1


def test_a_run_cancelled_before_it_starts_can_be_resumed(fleet):
    run = fleet.submit("a")
    run.cancel()
    assert [packet.status for packet in run.receipt().packets] == ["not_run"]
    run.resume()
    assert run.summary().status == "queued"
    fleet.start_worker()
    assert run.wait(PATIENCE).status == "passed"


def test_abandon_stops_one_attempt_records_why_and_retries_its_step(standing_fleet):
    fleet = standing_fleet
    fleet.model.rules({"nth": 1, "wait": "never"})
    run = fleet.submit("a", **BARE)
    (call,) = fleet.model.await_calls(run=run.run_id)
    attempt_id = run.summary().running[0].attempt_id
    assert fleet.cli("abandon", attempt_id, "--reason", "Going in circles").returncode == 0
    first, second = run.wait(PATIENCE).attempts
    assert (first.status, first.error_class, first.message) == ("cancelled", "abandoned", "Going in circles")
    assert (second.status, second.mode) == ("completed", "first")
    until(lambda: not is_running(call["pid"]), "the CLI to end")
    refused = fleet.cli("abandon", second.attempt_id, "--reason", "Too late")
    assert (refused.returncode, "No attempt" in refused.stderr) == (2, True)


def test_102_packets_that_stop_at_the_97th_resume_with_no_finished_call_repeated(standing_fleet):
    names = [f"p{number}" for number in range(1, 103)]
    standing_fleet.model.rules({"packet": "p97", "nth": 1, "error": "refusal"})
    run = standing_fleet.submit(*names, maxParallel=1)
    assert Counter(p.status for p in run.wait(PATIENCE).packets) == {
        "completed": 96,
        "failed": 1,
        "not_run": 5,
    }
    run.resume()
    assert run.wait(PATIENCE).status == "passed"
    calls = Counter(call["packet"] for call in standing_fleet.model.calls(stage="packet", run=run.run_id))
    assert calls == Counter([*names, "p97"])


@pytest.mark.parametrize("reply", ["STATUS: FAILED", ""])
def test_resume_gives_a_repair_and_never_a_second_escalation(standing_fleet, reply):
    standing_fleet.model.rules({"packet": "a", "text": reply})
    run = standing_fleet.submit("a")
    run.wait(PATIENCE)
    run.resume()
    receipt = run.wait(PATIENCE)
    assert [(a.mode, a.model) for a in receipt.attempts[2:]] == [
        ("escalation", "strong"),
        ("first", "fast"),
        ("repair", "fast"),
    ]
    assert (receipt.failure.code, receipt.packets[0].escalated) == ("packet_failed", True)


def test_resume_asks_only_the_verifier_that_could_not_run(standing_fleet):
    standing_fleet.model.rules({"stage": "verify", "nth": 1, "error": "timeout"})
    run = standing_fleet.submit("a")
    assert run.wait(PATIENCE).failure.code == "verifier_unavailable"
    run.resume()
    receipt = run.wait(PATIENCE)
    assert [attempt.stage for attempt in receipt.attempts] == ["packet", "synthesis", "verify", "verify"]
    assert (receipt.status, receipt.failure, receipt.verdicts[0].round) == ("passed", None, 1)


@pytest.mark.parametrize("failed", [[], ["synthesis"]])
def test_a_run_with_a_final_verdict_cannot_be_resumed_or_cancelled(standing_fleet, failed):
    standing_fleet.model.rules({"fail": failed})
    run = standing_fleet.submit("a")
    ended = run.wait(PATIENCE)
    with pytest.raises(Conflict, match="cannot be resumed"):
        run.resume()
    run.cancel()
    assert run.receipt() == ended


@pytest.mark.parametrize("how", ["signal", "drain"])
def test_a_draining_worker_finishes_its_calls_and_takes_no_new_one(fleet, how):
    leaving = fleet.start_worker("leaving", slots=2)
    fleet.model.rules({"packet": "a", "wait": "go"})
    run = fleet.submit("a", **BARE)
    fleet.model.await_calls()
    if how == "signal":
        leaving.signal(signal.SIGTERM)
    else:
        assert fleet.cli("drain", "leaving").returncode == 0
    until(lambda: fleet.client.workers()[0].draining)
    later = fleet.submit("b", **BARE)
    until(lambda: later.summary().status == "waiting")
    fleet.model.release("go")
    assert leaving.process.wait(PATIENCE) == 0
    assert [attempt.status for attempt in run.wait(PATIENCE).attempts] == ["completed"]
    assert (fleet.client.workers(), later.receipt().attempts) == ([], [])


def test_a_second_signal_hands_calls_back_at_no_cost_in_attempts(fleet):
    leaving = fleet.start_worker("leaving", limits={"max_attempts": 1})
    fleet.model.rules({"nth": 1, "wait": "never"})
    run = fleet.submit("a", **BARE)
    (call,) = fleet.model.await_calls()
    fleet.start_worker("staying")
    leaving.signal(signal.SIGTERM)
    until(lambda: fleet.client.workers()[0].draining)
    leaving.signal(signal.SIGTERM)
    assert leaving.process.wait(PATIENCE) == 0
    assert not is_running(call["pid"])
    assert [(a.worker_name, a.status, a.error_class) for a in run.wait(PATIENCE).attempts] == [
        ("leaving", "cancelled", "handed_back"),
        ("staying", "completed", None),
    ]
