"""What each attempt is given of earlier work, and what follows when it does not get to the end."""

import json

import pytest

from okstra_workers.model.base import digest_of
from okstra_workers.model.checkpoints import Checkpoint
from okstra_workers.model.checks import Collision, GateRun, Proof
from okstra_workers.model.step import Review, Tries
from okstra_workers.rules import advance
from okstra_workers.rules.failures import MAX_CONTINUATIONS, MAX_RENEWALS
from okstra_workers.rules.going_on import SEEDED, Start, start_of
from okstra_workers.rules.stored_steps import parse_step
from tests.unit.rules.checkpointed import BAD, Checkpointed

NO_CHANGE = "It is right.\nSTATUS: NO_CHANGE"
START_OVER = "This leads nowhere.\nSTATUS: START_OVER"
TEAM = {"packetId": "t", "objective": "Work.", "agent": "team"}
NOT_THE_CHECKPOINTS = ["usage_limit", "rate_limit", "connection", "overloaded", "handed_back", "worker_lost"]


@pytest.mark.parametrize("error", [*NOT_THE_CHECKPOINTS, "crashed", "stalled", "timeout", "max_turns"])
def test_an_attempt_that_is_cut_off_goes_on(error):
    run = Checkpointed("a")
    assert run.start == Start()
    run.call(patch="half", error=error)
    assert (run.given, run.start.attempt, run.next.step.mode) == (("half", True), "call 1", "first")


@pytest.mark.parametrize("error", ["timeout", "max_turns", "context_too_long"])
def test_progress_is_continued_only_so_often_and_resume_goes_on(error):
    run = Checkpointed("a")
    while run.next:
        run.call(patch=f"part {run.calls}", error=error)
    assert (run.calls, run.end.code) == (1 + MAX_CONTINUATIONS, "packet_failed")
    assert error == "context_too_long" or f"up to {MAX_CONTINUATIONS} times" in run.end.message
    run.resume()
    assert run.given == (f"part {MAX_CONTINUATIONS}", True)


def test_a_timeout_without_progress_ends_the_step():
    run = Checkpointed("a")
    run.call(patch="half", error="timeout")
    run.call(error="timeout", progressed=False)
    assert run.next is None


def test_a_conversation_that_outgrows_its_context_leaves_the_files():
    run = Checkpointed("a")
    run.call(patch="half", error="context_too_long")
    assert run.given == ("half", False)
    assert "outgrew its model's context" in run.notices[-1]
    reader = Checkpointed("a", access="read")
    reader.call(error="context_too_long")
    assert reader.next is None


@pytest.mark.parametrize("error", ["bad_invocation", "refusal", "context_too_long"])
def test_a_checkpoint_gives_way_to_its_files_and_then_to_nothing(error):
    run = Checkpointed("a")
    run.call(patch="half", error="handed_back")
    run.call(error=error, progressed=False)
    assert (run.given, "from its files alone" in run.notices[-1]) == (("half", False), True)
    run.call(error=error, progressed=False)
    assert (run.start, "started afresh" in run.notices[-1]) == (Start(), True)
    assert run.tries[run.next.step_id].failed == 0
    run.call(patch="anew", error="worker_lost")
    assert run.given == ("anew", True)


@pytest.mark.parametrize("error", ["crashed", "killed", "truncated_output", "stalled", "did_not_launch"])
def test_a_fault_that_may_pass_is_retried_before_any_work_is_given_up(error):
    run, given = Checkpointed("a"), []
    run.call(patch="half", error="handed_back")
    while run.next:
        given.append(run.given)
        run.call(error=error, progressed=False)
    afresh = [] if error in ("stalled", "did_not_launch") else [(None, False)]
    assert given == [*[("half", True)] * 3, ("half", False), *afresh]
    run.resume()
    assert run.given == ("half", True)


def test_progress_from_the_files_alone_has_all_its_attempts():
    run = Checkpointed("a")
    run.call(patch="half", error="handed_back")
    while run.given == ("half", True):
        run.call(error="crashed", progressed=False)
    run.call(patch="more", error="overloaded")
    assert run.given == ("more", True)


@pytest.mark.parametrize("error", NOT_THE_CHECKPOINTS)
def test_other_failures_cost_none_of_it(error):
    run = Checkpointed("a")
    run.call(patch="half", error="handed_back")
    run.call(error=error, progressed=False)
    assert (run.given, run.notices) == (("half", True), [])


def test_progress_starts_the_count_of_attempts_afresh_but_not_for_ever():
    run = Checkpointed("a")
    while run.next:
        run.call(patch=f"part {run.calls}", error="crashed")
    assert run.calls == 3 + MAX_RENEWALS


def test_a_repair_has_its_conversation_and_an_escalation_only_the_files():
    run = Checkpointed("a")
    run.call(BAD, "one")
    assert (run.next.step.mode, run.given) == ("repair", ("one", True))
    run.call(BAD, "two")
    assert (run.next.step.mode, run.given) == ("escalation", ("two", False))
    run.call(error="usage_limit")
    assert run.given == ("two", True)
    run.call()
    assert run.texts[run.nodes["packet:a"].outcome.patch] == "two"


def test_a_packets_red_gate_is_repaired_in_place():
    run = Checkpointed({"packetId": "a", "objective": "Work.", "gates": ["g"]})
    run.gate = GateRun(passed=False, exit_code=1, sandboxed=True)
    run.call(patch="one")
    assert (run.next.step.mode, run.given) == ("repair", ("one", True))


@pytest.mark.parametrize("reply", [START_OVER, NO_CHANGE, json.dumps({"why": "No. STATUS: START_OVER"})])
def test_an_escalation_may_drop_the_patch_once(reply):
    run = Checkpointed("a")
    run.call(BAD, "one")
    run.call(BAD)
    run.call(reply)
    assert (run.next.step.mode, run.given) == ("escalation", (None, True))
    run.call(START_OVER, "two")
    assert (run.next, run.end.code) == (None, "packet_failed")


def test_after_starting_over_no_change_stands_and_a_repair_is_left():
    run = Checkpointed("a")
    run.call(patch="half", error="timeout")
    run.call(START_OVER)
    assert (run.next.step.mode, run.given) == ("first", (None, True))
    run.call(NO_CHANGE)
    outcome = run.nodes["packet:a"].outcome
    assert (outcome.claimed_status, outcome.patch) == ("no_change", None)


def test_no_change_keeps_what_it_found_but_not_what_it_made():
    found, made = Checkpointed("a"), Checkpointed("a")
    found.call(patch="all", error="worker_lost")
    found.call(NO_CHANGE)
    outcome = found.nodes["packet:a"].outcome
    assert (outcome.claimed_status, outcome.patch) == ("completed", digest_of("all"))
    made.call(NO_CHANGE, "stray")
    assert (made.next.step.mode, made.given) == ("repair", (None, True))
    made.call(NO_CHANGE, "stray")
    assert (made.next.step.mode, made.given) == ("escalation", (None, False))


def rejected(*specs, **job):
    run = Checkpointed(*specs, **job)
    while (step := run.next.step).stage != "verify":
        run.call(patch=f"by {step.packet_id}")
    run.vote("a")
    return run


def test_a_new_round_goes_on_everywhere_but_in_the_critic_and_the_verifier():
    run, given = rejected("a", "b<a", roles={"critic": "fast"}), {}
    while (name := run.next.step.node) not in given:
        given[name] = run.given
        run.vote("a") if name.startswith("vote") else run.call()
    assert given == {
        "packet:a": ("by a", True),
        "packet:b": ("by b", True),
        "synthesis": (None, True),
        "critic": (None, False),
        "vote:2:0": (None, False),
    }
    assert (run.next.step.mode, run.given) == ("escalation", ("by a", False))


def test_without_checkpoints_the_patches_still_go_on():
    run = rejected("a", "b<a")
    run.checkpoints.clear()
    assert run.start == Start(patch=digest_of("by a"), upstream=[])
    run.call(patch="better")
    assert run.start == Start(patch=digest_of("by b"), upstream=[digest_of("by a")])


def test_a_repair_of_format_1_gets_its_patch():
    stored = {"stage": "packet", "node": "packet:a", "access": "write", "mode": "repair"}
    stored |= {"packet": {"packetId": "a", "objective": "Work."}}
    stored |= {"refusal": {"reply": None, "problems": ["Empty."], "patch": "sha256:1"}}
    assert start_of(parse_step(json.dumps(stored)), "packet:a#2", None, Tries()) == Start(patch="sha256:1")


def test_the_later_of_a_conflict_goes_on_from_what_it_was_made_on():
    run = Checkpointed("a", "b")
    run.collisions.append(Collision(later="b", touching=["a"], before=["a"], paths=["f"]))
    run.call(patch="by a")
    run.call(patch="by b")
    assert (run.next.step.needs, run.given, run.start.upstream) == (["packet:a"], ("by b", True), [])


def test_members_go_on_and_their_manager_never_takes_its_other_part():
    run, given = Checkpointed(TEAM, synthesize=False), []
    for round_ in (1, 2):
        given.append(run.given)
        run.plan("coder", "tester", **({"access": "read"} if round_ == 2 else {}))
        for patch in ("code", "tests", None):
            given.append(run.given)
            run.call(patch=patch)
        run.vote("t")
    fresh = (None, False)
    assert given == [*[fresh] * 5, ("code", True), ("tests", True), fresh]


def test_a_plan_that_is_sent_back_goes_on_and_its_verifier_does_not():
    run = Checkpointed(review_plan=True)
    run.plan("a", "b")
    run.vote("a")
    assert run.given == (None, True)
    run.plan("a", "c")
    assert (run.next.step.node, run.start) == ("review", Start())


def test_resume_goes_on_with_the_reason_but_not_in_the_leads_conversation():
    run = Checkpointed("a")
    while run.next:
        run.call(BAD, f"try {run.calls}")
    run.resume()
    assert (run.next.step.model, run.given) == ("fast", ("try 2", False))
    assert "declares itself FAILED" in run.asked()


def test_a_verifier_is_repaired_in_its_conversation_and_resumed_without():
    run = Checkpointed("a")
    run.call(patch="one")
    run.call("No verdict.")
    assert run.given == (None, True)
    run.call("None again.")
    assert run.next is None
    run.resume()
    assert run.start == Start()


@pytest.mark.parametrize("omitted", [{}, {"changedFiles": 1}])
def test_refused_changes_to_tests_are_taken_out(omitted):
    files = {"changed_files": ["tests/a"], "added_files": ["conftest.py"], "omitted": omitted}
    run = Checkpointed("a", gates=["g"])
    proof = Proof(before="failed", after="passed", needs_test_changes=True, **files)
    run.gate = GateRun(passed=True, sandboxed=True, proof=proof)
    run.call(patch="cheat")
    run.vote()
    assert (run.next, run.wait) == (None, "test_changes")
    run.apply(advance.settled_test_changes(run.run, accept=False))
    expected = ((None, True), []) if omitted else (("cheat", True), ["conftest.py", "tests/a"])
    assert (run.given, list(run.start.without)) == expected
    run.call(patch="a new test", error="worker_lost")
    assert (run.given, run.start.without) == (("a new test", True), ())


def test_only_a_seed_is_taken_by_a_step_that_inherits_nothing():
    step = Checkpointed("a").next.step
    other, seed = (Checkpoint(attempt="x", step=name, patch="p") for name in ("packet:a#1", SEEDED))
    assert start_of(step, "packet:a#2", other, Tries()) == Start()
    assert start_of(step, "packet:a#1", seed, Tries()).patch == "p"


@pytest.mark.parametrize(("reply", "mode"), [("Done.", "repair"), (NO_CHANGE, "first")])
def test_a_revision_that_changes_nothing_must_say_so(reply, mode):
    run = Checkpointed("a")
    review = Review(is_revision=True, must_change=True, patch=run.store("earlier"))
    run.apply(advance.Change(steps=[run.next.step.but(review=review)]))
    assert "asks for a revision" in run.asked() and "not NO_CHANGE" not in run.asked()
    run.call(reply)
    assert run.nodes["packet:a"].step.mode == mode
