"""Whole runs on a real server and a real worker."""

import json
import subprocess

import pytest

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job
from tests.support.fleet import BARE, PATIENCE, packets, until

FAILED = "I could not.\nSTATUS: FAILED"


@pytest.fixture
def fleet(standing_fleet):
    return standing_fleet


def calls(receipt, name):
    mine = [attempt for attempt in receipt.attempts if (attempt.packet_id or attempt.stage) == name]
    return [(attempt.mode, attempt.model, attempt.round) for attempt in mine]


def prompt(fleet, receipt, name, index=-1):
    mine = [attempt for attempt in receipt.attempts if (attempt.packet_id or attempt.stage) == name]
    return fleet.client.run(receipt.run_id).attempt_log(mine[index].attempt_id).prompt


def statuses(receipt):
    return {packet.packet_id: packet.status for packet in receipt.packets}


def test_a_planned_run_passes_with_every_call_on_its_receipt(fleet):
    receipt = fleet.run()
    assert receipt.status == "passed"
    assert [(a.stage, a.packet_id, a.model) for a in receipt.attempts] == [
        ("plan", None, "strong"),
        ("packet", "one", "fast"),
        ("packet", "two", "fast"),
        ("synthesis", None, "strong"),
        ("verify", None, "strong"),
    ]
    assert (receipt.usage.input_tokens, receipt.usage.cost_usd, receipt.usage.complete) == (500, 0.05, True)
    assert fleet.client.run(receipt.run_id).summary().usage == receipt.usage
    assert receipt.packets[0].handoff in prompt(fleet, receipt, "two")
    assert receipt.attempts[2].prompt_digest == digest_of(prompt(fleet, receipt, "two"))
    assert receipt.attempts[3].output_digest == digest_of(receipt.output)
    assert [check.check_id for check in receipt.verdicts[0].checks] == ["c1", "done:one", "done:two"]


def test_a_packet_waits_for_its_own_needs_alone(fleet):
    fleet.model.rules({"packet": "slow", "wait": "no-waves"})
    run = fleet.submit("slow", "a", "b<a", "end<slow,b", **BARE)
    until(lambda: run.summary().packets_completed == 2)
    expected = {"slow": "running", "a": "completed", "b": "completed", "end": "pending"}
    assert statuses(run.receipt()) == expected
    fleet.model.release("no-waves")
    receipt = run.wait(PATIENCE)
    assert (receipt.status, receipt.output) == ("unverified", receipt.packets[3].handoff)


def test_a_refused_handoff_is_repaired_then_escalated_then_fails_the_run(fleet):
    fleet.model.rules({"packet": "a", "text": FAILED}, {"packet": "slow", "wait": "halting"})
    run = fleet.submit("a", "b<a", "slow", "late<slow")
    until(lambda: run.summary().packets_failed)
    fleet.model.release("halting")
    receipt = run.wait(PATIENCE)
    assert calls(receipt, "a") == [("first", "fast", 1), ("repair", "fast", 1), ("escalation", "strong", 1)]
    assert "declares itself FAILED" in prompt(fleet, receipt, "a", 1)
    assert (receipt.failure.code, receipt.failure.resumable) == ("packet_failed", True)
    assert statuses(receipt) == {"a": "failed", "b": "not_run", "slow": "completed", "late": "not_run"}


def test_an_optional_packets_failure_is_told_to_those_after_it(fleet):
    fleet.model.rules({"packet": "extra", "error": "refusal", "message": "Will not."})
    extra = {"packetId": "extra", "objective": "Try.", "required": False, "doneWhen": ["Tried"]}
    receipt = fleet.run(extra, "b<extra")
    assert (receipt.status, statuses(receipt)) == ("passed", {"extra": "failed", "b": "completed"})
    assert all("optional packet failed" in prompt(fleet, receipt, name) for name in ("b", "synthesis"))
    assert any("Will not." in notice for notice in receipt.notices)
    assert not receipt.usage.complete


def test_a_run_whose_packets_all_failed_has_nothing_to_pass(fleet):
    fleet.model.rules({"stage": "packet", "error": "refusal"})
    receipt = fleet.run({"packetId": "a", "objective": "Try.", "required": False})
    assert (receipt.failure.code, len(receipt.attempts)) == ("packet_failed", 1)


@pytest.mark.parametrize(
    ("stage", "code"),
    [("plan", "plan_invalid"), ("synthesis", "synthesis_failed"), ("verify", "verifier_unavailable")],
)
@pytest.mark.parametrize("reply", ["<tool_call>", ""])
def test_other_stages_get_one_repair_and_no_escalation(fleet, stage, code, reply):
    fleet.model.rules({"stage": stage, "text": reply})
    receipt = fleet.run()
    assert (receipt.failure.code, receipt.verdicts) == (code, [])
    assert calls(receipt, stage) == [("first", "strong", 1), ("repair", "strong", 1)]


def test_passed_beside_a_failed_check_is_sent_back_with_at_most_64_kib_of_itself(fleet):
    check = {"checkId": "c1", "status": "failed", "evidence": "Ж" * 100_000}
    fleet.model.rules(
        {
            "stage": "verify",
            "nth": 1,
            "text": json.dumps({"status": "passed", "checks": [check]}, ensure_ascii=False),
        }
    )
    receipt = fleet.run("a")
    assert [a.error_class for a in receipt.attempts[-2:]] == ["bad_structured_output", None]
    repair = prompt(fleet, receipt, "verify")
    assert "check 'c1' failed" in repair
    assert 30_000 < repair.count("Ж") <= 32 * 1024
    assert (receipt.status, len(receipt.verdicts)) == ("passed", 1)


def test_a_corrective_synthesis_gets_the_rejected_text_and_the_verdict(fleet):
    fleet.model.rules({"stage": "verify", "round": 1, "fail": ["a"]})
    receipt = fleet.run("a")
    assert [verdict.status for verdict in receipt.verdicts] == ["failed", "passed"]
    assert calls(receipt, "a") == [("first", "fast", 1)]
    assert calls(receipt, "synthesis") == [("first", "strong", 1), ("corrective", "strong", 2)]
    corrective = prompt(fleet, receipt, "synthesis")
    assert "The synthesis by strong in call 1." in corrective
    assert "a is wrong." in corrective


def test_only_packets_named_twice_are_escalated_and_their_dependants_redone(fleet):
    fleet.model.rules(
        {"stage": "verify", "round": 1, "fail": ["b", "c"]},
        {"stage": "verify", "round": 2, "fail": ["b", "a"]},
        {"packet": "e", "nth": [1, 2], "text": FAILED},
    )
    receipt = fleet.run("a", "b<a", "c<a", "d<b,c", "e<d")
    assert (receipt.status, len(receipt.verdicts)) == ("passed", 3)
    assert [len(calls(receipt, name)) for name in "ac"] == [1, 1]
    assert calls(receipt, "b")[1:] == [("escalation", "strong", 3)]
    assert calls(receipt, "d")[1:] == [("corrective", "fast", 3)]
    assert calls(receipt, "e")[3:] == [("corrective", "strong", 3)]
    assert [packet.packet_id for packet in receipt.packets if packet.escalated] == ["b", "e"]
    escalation = prompt(fleet, receipt, "b")
    assert all(part in escalation for part in ("a by fast in call 1", "b by fast in call 1", "b is wrong."))
    for name in ("d", "synthesis", "verify"):
        assert "b by strong in call 2" in prompt(fleet, receipt, name)
        assert "b by fast" not in prompt(fleet, receipt, name)


@pytest.mark.parametrize(
    ("rules", "code", "rounds"),
    [
        ([{"round": 1, "stage": "verify", "fail": ["a"]}, {"fail": ["b"]}], "verification_failed", 2),
        ([{"fail": ["synthesis"]}], "verification_failed", 2),
        ([{"fail": ["a"]}], "verification_failed", 3),
        ([{"packet": "a", "model": "fast", "text": FAILED}, {"fail": ["a"]}], "escalation_exhausted", 2),
    ],
)
def test_a_rejected_run_keeps_its_output_and_verdicts(fleet, rules, code, rounds):
    fleet.model.rules(*rules)
    receipt = fleet.run("a", "b")
    assert (receipt.failure.code, receipt.failure.resumable, len(receipt.verdicts)) == (code, False, rounds)
    assert receipt.output == f"The synthesis by strong in call {rounds}."


def test_without_a_synthesis_the_named_packets_are_redone_on_their_own_model(fleet):
    fleet.model.rules({"stage": "verify", "round": [1, 2], "fail": ["a"]})
    receipt = fleet.run("a", "b", synthesize=False)
    assert calls(receipt, "a") == [
        ("first", "fast", 1),
        ("corrective", "fast", 2),
        ("escalation", "strong", 3),
    ]
    assert (receipt.status, calls(receipt, "synthesis")) == ("passed", [])
    assert all(packet.handoff in receipt.output for packet in receipt.packets)


def test_twenty_handoffs_of_50_kb_reach_the_synthesis_whole(fleet):
    handoffs = {f"p{number}": f"<{number}>" + chr(ord("a") + number) * 50_000 for number in range(20)}
    fleet.model.rules(*({"packet": name, "text": text} for name, text in handoffs.items()))
    receipt = fleet.run(*handoffs)
    synthesis = prompt(fleet, receipt, "synthesis")
    assert all(text in synthesis for text in handoffs.values())
    assert (receipt.status, receipt.packets[0].claimed_status) == ("passed", "unstated")


def test_a_job_and_a_packet_choose_their_models(fleet):
    own = {"packetId": "own", "objective": "Do it.", "model": "fast"}
    receipt = fleet.run("a", own, roles={"worker": "strong", "synthesis": "fast", "verifier": "fast"})
    used = {attempt.packet_id or attempt.stage: attempt.model for attempt in receipt.attempts}
    assert used == {"a": "strong", "own": "fast", "synthesis": "fast", "verify": "fast"}


def test_ids_that_look_like_the_runs_own_steps_are_just_ids(fleet):
    receipt = fleet.run("plan", "vote:1:0<plan", "../x@y<vote:1:0", "1.10")
    assert (receipt.status, set(statuses(receipt).values())) == ("passed", {"completed"})


def test_an_unknown_model_is_refused_before_anything_is_enqueued(fleet):
    before = fleet.client.runs(1000)
    with fleet.submitter() as client, pytest.raises(InvalidInput, match="did you mean 'strong'"):
        client.submit(Job(task="T", roles={"lead": "strnog"}))
    assert [run.run_id for run in fleet.client.runs(1000)] == [run.run_id for run in before]


def test_unproven_isolation_is_a_notice_or_on_request_a_refusal(fleet):
    assert any("rights of the worker's user" in notice for notice in fleet.run("a", **BARE).notices)
    with (
        fleet.submitter(require_proven_isolation=True) as client,
        pytest.raises(InvalidInput, match="refused"),
    ):
        client.submit(Job(task="T"))


def test_an_idempotency_key_gives_one_run_and_refuses_another_job(fleet):
    job = Job(task="Once.", packets=packets("a"), **BARE)
    first, second = (fleet.client.submit(job, idempotency_key="once") for _ in range(2))
    assert first.run_id == second.run_id
    assert len(first.wait(PATIENCE).attempts) == 1
    with pytest.raises(InvalidInput, match="different job"):
        fleet.client.submit(Job(task="Another."), idempotency_key="once")


def test_a_folder_is_pinned_at_submission_and_only_calls_with_access_see_it(fleet, tmp_path):
    (tmp_path / "notes.txt").write_text("as submitted")
    (tmp_path / ".env").write_text("KEY=secret")
    fleet.model.rules({"packet": "a", "wait": "pinned"}, {"shell": "ls -A; cat notes.txt"})
    blind = {"packetId": "blind", "objective": "Think.", "access": "none"}
    run = fleet.submit("a", "b<a", blind, workspace={"path": str(tmp_path)})
    (tmp_path / "notes.txt").write_text("edited")
    fleet.model.release("pinned")
    receipt = run.wait(PATIENCE)
    logs = {a.packet_id or a.stage: run.attempt_log(a.attempt_id).log for a in receipt.attempts}
    assert {name for name, log in logs.items() if "as submitted" in log} == {"b", "verify"}
    assert ".env" not in logs["b"]
    assert any(".env" in notice for notice in receipt.notices)


def test_a_ref_is_pinned_once_before_any_call(fleet, tmp_path):
    def commit(text):
        (tmp_path / "file").write_text(text)
        git = ["git", "-C", tmp_path, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", text]):
            subprocess.run([*git, *arguments], check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    pinned = commit("first text")
    fleet.model.rules({"packet": "a", "wait": "ref"}, {"shell": "cat file"})
    run = fleet.submit("a", "b<a", workspace={"repo": tmp_path.as_uri(), "ref": "main"}, **BARE)
    fleet.model.await_calls(run=run.run_id)
    commit("second text")
    fleet.model.release("ref")
    receipt = run.wait(PATIENCE)
    assert receipt.workspace.commit == pinned
    assert "first text" in run.attempt_log(receipt.attempts[1].attempt_id).log

    missing = fleet.run("a", workspace={"repo": tmp_path.as_uri(), "ref": "nowhere"})
    assert (missing.failure.code, missing.attempts) == ("workspace_unavailable", [])
    assert statuses(missing) == {"a": "not_run"}
