"""`tell` against the real scripts."""

import json
from contextlib import closing

import pytest

from okstra_workers.config import masking
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.steering import MAX_INSTRUCTION_CHARACTERS, MAX_INSTRUCTIONS
from okstra_workers.rules.kinds import consent
from okstra_workers.service.runs import setup_of
from okstra_workers.service.telling import tell
from tests.integration.worker.test_teams import AGENTS, TEAM, team_plan
from tests.support.fleet import BARE
from tests.support.played_worker import saved


def heard(claim):
    return [instruction.text for instruction in claim.work.told]


def vote(played, claim):
    work, read = claim.work, played.ledger.texts.read
    required = work.step.hearing(work.told).checklist(setup_of(work.state, read), work.inputs, read).required
    checks = [{"checkId": name, "status": "passed", "evidence": "It is so."} for name in required]
    played.finish(
        claim, json.dumps({"status": "passed", "failedPacketIds": [], "checks": checks, "issues": []})
    )


def test_it_stops_only_the_calls_that_it_concerns_and_they_go_on_at_once_with_no_try_used(played):
    run = played.fleet.submit("a", "b", "c<a", **BARE)
    a, b = played.claims()
    assert played.beat(a, b) == []
    told = tell(played.ledger, run.run_id, " Use tabs. ", "a")
    assert told.message == "It goes to packet a. 1 running call stops, and goes on with it."
    assert played.beat(a, b) == [a.ticket.attempt]
    assert not played.moves.record_prompt(a.ticket, "Too late.")
    last = saved(a, "one", b"turn")
    played.finish(a, error="cancelled", saved=last)
    again = played.claim()
    assert (again.ticket.step, again.work.stored_tries) == (a.ticket.step, None)
    assert (heard(again), again.work.checkpoint) == (["Use tabs."], last.checkpoint)
    assert played.beat(again, b) == []
    played.finish(again)
    played.finish(b)
    played.finish(played.claim())
    assert run.summary().status == "unverified"
    assert [(e.packet_id, e.message) for e in run.read_events() if e.type == "told"] == [
        ("a", "Packet 'a' was told: Use tabs.")
    ]


@pytest.mark.parametrize("when", ["in the call", "before it is judged", "before it is checked"])
def test_a_reply_that_has_not_heard_it_settles_nothing(played, when):
    run = played.fleet.submit("a", **BARE)
    call = played.claim()
    if when == "before it is judged":
        played.coordinator.commit(played.report(call))
    elif when == "before it is checked":
        played.finish(call, unchecked_in="/somewhere")
    tell(played.ledger, run.run_id, "Use tabs.")
    if when == "in the call":
        played.finish(call)
    again = played.claim()
    assert (again.ticket.step, again.work.tries.kept, heard(again)) == (call.ticket.step, None, ["Use tabs."])
    played.finish(again)
    assert run.summary().status == "unverified"


@pytest.mark.parametrize("job", [{}, {"forEach": {"items": [{"n": "1"}]}, "task": "{{n}}"}])
def test_verifiers_who_have_voted_are_asked_again(played, job):
    run = played.fleet.submit("a", synthesize=False, roles={"verifier": ["fast", "strong"]}, **job)
    played.finish(*played.calls())
    first, second = played.calls()
    vote(played, first)
    told = tell(played.ledger, run.run_id, "Use tabs.")
    assert (told.running_calls, told.repeated_votes) == (1, 1)
    vote(played, second)
    again = played.calls()
    assert [heard(claim) for claim in again] == [["Use tabs."]] * 2
    for claim in again:
        assert run.summary().status == "running"
        vote(played, claim)
    played.sweep()
    assert run.summary().status == "passed"


def test_a_verdict_that_was_reached_without_it_is_not_applied(played, monkeypatch):
    run = played.fleet.submit("a", synthesize=False)
    played.finish(played.claim())
    moves = played.coordinator._moves

    def after_a_tell(*decision):
        monkeypatch.undo()
        assert tell(played.ledger, run.run_id, "Use tabs.", "a").finished == ["a"]
        return moves.advance_run(*decision)

    verifier = played.claim()
    monkeypatch.setattr(moves, "advance_run", after_a_tell)
    vote(played, verifier)
    played.coordinator.adjudicate(run.run_id)
    assert run.summary().status == "running"
    assert heard(played.claim()) == ["Use tabs."]


def test_with_no_verifier_a_finished_packet_is_refused_or_named(played):
    run = played.fleet.submit("a", "b<a", **BARE)
    played.finish(played.claim())
    with pytest.raises(Conflict, match=f"Nobody is left.*packet a is already done.*revise {run.run_id}"):
        tell(played.ledger, run.run_id, "Use tabs.", "a")
    told = tell(played.ledger, run.run_id, "Use spaces.")
    assert told.finished == ["a"]
    assert (
        "packet a is already done, and is not held against this: use `okstra-workers revise" in told.message
    )
    assert any(notice.startswith('Told "Use spaces.". The work of') for notice in run.receipt().notices)


def test_a_last_packet_that_finishes_while_the_run_is_read_is_not_counted_on(played, monkeypatch):
    run = played.fleet.submit("a", "b", **BARE)
    a, _ = played.claims()
    controls = played.ledger.controls

    def after_the_reply(*arguments):
        monkeypatch.undo()
        played.finish(a)
        return controls.tell(*arguments)

    monkeypatch.setattr(controls, "tell", after_the_reply)
    with pytest.raises(Conflict, match="Nobody is left"):
        tell(played.ledger, run.run_id, "Use tabs.", "a")
    assert played.ledger.reads.whole(run.run_id).told == []


def test_an_ended_run_names_revise_and_resume_keeps_the_instructions(played):
    run = played.fleet.submit("a", **BARE)
    tell(played.ledger, run.run_id, "Before it starts.", "a")
    run.cancel()
    with pytest.raises(Conflict, match=f"ended as cancelled.*revise {run.run_id} TEXT.*resume"):
        tell(played.ledger, run.run_id, "Too late.")
    run.resume()
    assert heard(played.claim()) == ["Before it starts."]


def test_a_batch_tells_its_running_and_later_items_and_names_the_finished(played):
    items = [{"n": name} for name in "xyz"]
    run = played.fleet.submit("a", task="{{n}}", forEach={"items": items}, maxParallel=1, **BARE)
    played.finish(*played.calls())
    (running,) = played.calls()
    told = tell(played.ledger, run.run_id, "Use tabs.")
    assert (told.running_calls, told.finished) == (1, ["x"])
    assert told.message.startswith("It goes to items y, z.")
    with pytest.raises(InvalidInput, match="is a batch"):
        tell(played.ledger, run.run_id, "Use tabs.", "y")
    assert played.beat(running) == [running.ticket.attempt]
    played.finish(running, error="cancelled")
    for _ in "yz":
        (call,) = played.calls()
        assert heard(call) == ["Use tabs."]
        played.finish(call)


@pytest.mark.parametrize(
    ("text", "packet", "error"),
    [
        (" \n", None, "is empty"),
        ("x" * (MAX_INSTRUCTION_CHARACTERS + 1), None, "may have 10,000"),
        ("\udcff", None, "not UTF-8"),
        ("Use tabs.", "nobody", "no packet 'nobody'. It has a, b."),
        ("Use tabs.", "", "no packet ''"),
    ],
    ids=["blank", "long", "not text", "unknown packet", "blank packet"],
)
def test_bad_input_is_refused(played, text, packet, error):
    run = played.fleet.submit("a", "b", **BARE)
    with pytest.raises(InvalidInput, match=error):
        tell(played.ledger, run.run_id, text, packet)


def test_it_is_masked_and_counted(played, monkeypatch):
    secret = "k3y-0f-the-0perat0r-4711"
    monkeypatch.setattr(masking, "_of_process", masking.Masker([secret]))
    run = played.fleet.submit("a", **BARE)
    for number in range(MAX_INSTRUCTIONS):
        tell(played.ledger, run.run_id, f"{number}/é: {secret}")
    with pytest.raises(Conflict, match="which is the most"):
        tell(played.ledger, run.run_id, "One more.")
    assert heard(played.claim()) == [f"{number}/é: {masking.MASK}" for number in range(MAX_INSTRUCTIONS)]


def reject(played, claim, *names):
    verdict = {"status": "failed", "failedPacketIds": names, "checks": [], "issues": ["Not so."]}
    played.finish(claim, json.dumps(verdict))
    played.coordinator.adjudicate(claim.ticket.run)


def work_until_the_vote(played):
    """The verifier's claim, and the stages and modes of the calls before it."""
    made = []
    while (claim := played.claim()).work.step.stage != "verify":
        made.append((claim.work.step.stage, claim.work.step.mode))
        played.finish(claim)
    return claim, made


@pytest.mark.parametrize("synthesize", [False, True])
@pytest.mark.parametrize("late_in", [1, 2, 3])
def test_a_rejection_after_an_instruction_uses_up_no_round(played, late_in, synthesize):
    run = played.fleet.submit("a", synthesize=synthesize)
    tell(played.ledger, run.run_id, "Before any work, so it earns nothing.")
    rounds = []
    for number in range(1, 5):
        verifier, made = work_until_the_vote(played)
        rounds.append(made[0])
        if number == late_in:
            tell(played.ledger, run.run_id, "Use tabs.")
            played.finish(verifier, error="cancelled")
            verifier = played.claim()
        reject(played, verifier, "a")
    ladder = [("packet", "first"), ("synthesis" if synthesize else "packet", "corrective")]
    ladder.append(("packet", "escalation"))
    ladder.insert(late_in, ("packet", "corrective"))
    assert (rounds, run.receipt().failure.code) == (ladder, "verification_failed")


def test_a_plan_is_not_rejected_for_good_for_an_instruction_that_its_planner_never_had(played):
    run = played.fleet.submit(reviewPlan=True)
    plan = json.dumps({"packets": [{"packetId": "a", "objective": "Do it.", "doneWhen": ["Done"]}]})
    played.finish(played.claim(), plan)
    reject(played, played.claim())
    played.finish(played.claim(), plan)
    played.sweep()
    tell(played.ledger, run.run_id, "Also the docs.")
    reject(played, played.claim())
    planner = played.claim()
    assert (planner.work.step.stage, heard(planner)) == ("plan", ["Also the docs."])
    played.finish(planner, plan)
    reject(played, played.claim())
    assert run.receipt().failure.code == "plan_invalid"


def test_members_that_have_finished_are_not_said_to_hear_it(played, tmp_path):
    for name in ("coder", "checker", "crew"):
        (tmp_path / f"{name}.md").write_text(f"---\nname: {name}\n{AGENTS[name]}\n---\nAct.\n")
    with closing(played.fleet.submitter(agent_dirs=[str(tmp_path)])) as client:
        run = played.fleet.submit(TEAM, client=client, reviewPlan=False, **BARE)
        played.finish(played.claim(), team_plan("coder", "checker"))
        played.finish(played.claim())
        assert tell(played.ledger, run.run_id, "Use tabs.", "t").finished == ["t/coder"]
        played.finish(played.claim())
        with pytest.raises(Conflict, match=r"Nobody is left.*packet t is already done"):
            tell(played.ledger, run.run_id, "Use spaces.", "t")


@pytest.mark.parametrize("job", [{}, {"forEach": {"items": [{"n": "1"}]}, "task": "{{n}}"}])
def test_a_run_that_is_told_before_it_starts_reuses_nothing_that_was_made_without(played, job):
    first = played.fleet.submit("a", **job, **BARE)
    played.finish(*played.calls())
    played.sweep()
    again = played.fleet.submit("a", reuse=first.run_id, **job, **BARE)
    tell(played.ledger, again.run_id, "Use tabs.")
    assert [heard(claim) for claim in played.calls()] == [["Use tabs."]]


def test_a_run_that_is_resumed_with_its_verdict_in_is_refused_before_it_waits_again(played, monkeypatch):
    run = played.fleet.submit("a", synthesize=False)
    monkeypatch.setattr(consent, "is_needed", lambda run: True)
    played.finish(played.claim())
    vote(played, played.claim())
    played.coordinator.adjudicate(run.run_id)
    assert run.summary().waiting_reason == "test_changes"
    run.cancel()
    run.resume()
    with pytest.raises(Conflict, match="judge its changes to tests"):
        tell(played.ledger, run.run_id, "Use tabs.")


@pytest.mark.parametrize("stage", ["workspace", "verify"])
def test_a_packet_that_the_job_lists_can_be_told_before_it_is_made(played, stage, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    before = {"workspace": str(tmp_path), "check": "true"} if stage == "workspace" else {"reviewPlan": True}
    run = played.fleet.submit("a", "b", access="write" if stage == "workspace" else None, **before)
    played.sweep()
    assert played.ledger.reads.whole(run.run_id).state.phase not in ("new", "packets")
    assert tell(played.ledger, run.run_id, "Use tabs.", "b").packet_id == "b"


def test_a_late_reply_that_has_not_heard_it_does_not_stop_the_call_that_has(played):
    run = played.fleet.submit("a", **BARE)
    lost = played.claim()
    played.come_back()
    tell(played.ledger, run.run_id, "Use tabs.")
    retry = played.claim()
    played.moves.checkpoint(retry.ticket, own := saved(retry, "tabs", b"heard"))
    played.finish(lost, saved=saved(lost, "spaces", b"deaf"))
    assert played.beat(retry) == []
    assert list(played.ledger.checkpoints.of_run(run.run_id).values()) == [own.checkpoint]
    played.finish(retry)
    assert [attempt.status for attempt in run.receipt().attempts] == ["superseded", "completed"]
