"""What a call is told of earlier work, and of a person's further instructions."""

import json

import pytest

from okstra_workers.model.checkpoints import Conversation
from okstra_workers.rules import advance
from tests.unit.rules.checkpointed import BAD, Checkpointed
from tests.unit.rules.test_going_on import START_OVER, TEAM, rejected

WHOLE_REPLY = "End with your whole reply"


def holds(prompt, *parts, but_not=()):
    assert [part for part in parts if part not in prompt] == [], prompt
    assert [part for part in but_not if part in prompt] == [], prompt


def test_a_conversation_that_was_cut_off_gets_only_a_short_message():
    run = Checkpointed("a")
    run.call(BAD, "one")
    run.call(error="worker_lost")
    asked = run.asked("/new", has_moved=True)
    told = ("interrupted", "may or may not", "is now /new", "under /old no longer", "are gone", WHOLE_REPLY)
    holds(asked, *told, but_not=["The task.", "was refused", "***"])
    assert len(asked) < 900
    holds(run.asked(), but_not=["/old"])


def test_masking_is_pointed_out():
    run = Checkpointed("a")
    masked = Conversation(runtime="claude", files={}, folder="/old", step=run.next.step_id, is_masked=True)
    holds(run.asked(conversation=masked), "***", but_not=["really read"])
    run.tell("First this.\nDefault to postgres://app:app@db/x.")
    asked = run.asked(conversation=masked.model_copy(update={"heard": 1}))
    holds(asked, "\nDefault to postgres://app:app@db/x.\n", but_not=["First this.", "The task."])


def test_a_conversation_that_has_not_heard_the_findings_gets_them_after_an_interruption_too():
    run = Checkpointed("a")
    run.call(BAD, "one")
    run.call(error="usage_limit", progressed=False)
    asked = run.asked(taken_out=["secret.txt"])
    holds(asked, "declares itself FAILED", "secret.txt", WHOLE_REPLY, but_not=["No luck.", "The task."])


def test_without_a_conversation_the_prompt_grows_only_at_its_end():
    run = Checkpointed("a")
    first = run.asked()
    run.call(BAD, "the first patch")
    run.tell("Use tabs.")
    asked = run.asked(conversation=None)
    assert asked.startswith(first)
    holds(asked, "No luck.", "is in your working directory", "Use tabs.", but_not=["the first patch"])
    holds(run.asked(conversation=None, paths=[]), "None of the earlier changes", but_not=["START_OVER"])


@pytest.mark.parametrize(
    ("patch", "is_shown"), [("a small patch", True), ("large\n" * 20_000, False)], ids="ab"
)
def test_an_escalation_gets_the_findings_and_never_a_cut_patch(patch, is_shown):
    run = Checkpointed("a")
    run.call(BAD, patch)
    run.call(BAD)
    holds(run.asked(), "The task.", "No luck.", "declares itself FAILED", "STATUS: START_OVER")
    assert (patch in run.asked(), "large" in run.asked()) == (is_shown, False)
    run.call(START_OVER)
    holds(run.asked(), "None of the earlier changes", but_not=["STATUS: START_OVER"])


def test_a_new_round_tells_each_only_what_has_changed():
    run = rejected("a", "c", "b<a,c")
    holds(run.asked(), "was rejected", "a is wrong.", but_not=['"rejected"', "Handoffs"])
    run.call("Mended.", "better")
    holds(run.asked(unmerged="-old\n+new"), "builds on has changed", "Mended.", "+new", but_not=["Packet c"])
    run.call()
    holds(run.asked(), "Mended.", "all after call", "a is wrong.", but_not=["Packet c", "The task."])


def test_a_member_hears_its_new_share_and_the_verdict():
    run = Checkpointed(TEAM, synthesize=False)
    run.plan("coder", "tester")
    for patch in ("code", "tests", None):
        run.call(patch=patch)
    run.vote("t")
    holds(run.asked(), "keep their earlier changes, and go on from them: coder, tester")
    run.plan("coder", "tester", objective="Mind the edges.")
    holds(run.asked(), "Mind the edges.", "t is wrong.", but_not=["The task."])


def test_a_planner_hears_the_answers_to_its_questions():
    run = Checkpointed(clarifications="ask")
    packet = {"packetId": "a", "objective": "Work.", "doneWhen": ["Done"]}
    run.call(json.dumps({"packets": [packet], "clarifications": [{"id": "q", "question": "Which year?"}]}))
    assert run.next is None
    run.apply(advance.answered(run.run, {"q": "1900"}, assume=False))
    holds(run.asked(), "Which year? 1900", but_not=["The task."])


def test_a_conversation_hears_each_instruction_once():
    run = Checkpointed("a")
    run.tell("Use tabs.")
    run.call(patch="one", error="cancelled")
    run.tell("Keep the alias.")
    asked = run.asked()
    holds(asked, "Instruction 2: Keep the alias.\n", WHOLE_REPLY, but_not=["Use tabs.", "<data-"])


def test_an_instruction_for_a_packet_reaches_it_and_those_who_judge():
    run, heard = Checkpointed("a", TEAM, roles={"critic": "fast"}), {}
    run.tell("For all.")
    run.tell("For the team.", "t")
    while True:
        step = run.next.step
        holds(run.asked(), "For all.")
        heard[step.kind] = "For the team." in run.asked()
        if step.kind == "vote":
            break
        run.plan("coder", "tester") if step.kind == "team_plan" else run.call(patch=step.node)
    others = ("team_plan", "member", "team_join", "synthesis", "critic", "vote")
    assert heard == {"packet": False} | dict.fromkeys(others, True)
    holds(run.asked(), "instruction:1, instruction:2", "fail what does not follow them")


def test_a_verifier_that_is_told_something_in_mid_vote_must_check_it():
    run = Checkpointed("a")
    run.call(patch="one")
    run.call(error="cancelled")
    run.tell("Use tabs.")
    holds(run.asked(), "Use tabs.", "no other id: c1, instruction:1", but_not=["The task."])
    run.vote()  # with the checks that it was first asked for
    holds(run.asked(), "A pass needs a passing check 'instruction:1'")
    run.vote()
    assert (run.next, run.end) == (None, "passed")
