"""Panels, the critic, the plan's review and questions for a person, in whole runs."""

import json

import pytest

from okstra_workers.model.errors import Conflict, InvalidInput
from tests.integration.worker.test_ladders import calls, prompt
from tests.support.fleet import PATIENCE, await_status

PANEL = {"verifier": ["strong", "fast", "third"]}
CHECKED = [{"packetId": name, "objective": "Do it.", "doneWhen": ["Done"]} for name in "ab"]


def option(answer, **more):
    return {
        "answer": answer,
        "rationale": "R.",
        "scopeEffect": "S.",
        "addedWork": "W.",
        "changesDirection": False,
        **more,
    }


QUESTIONS = [
    {
        "id": "db",
        "question": "Which store?",
        "options": [option("SQLite", recommended=True), option("Postgres")],
    },
    {"id": "port", "question": "Which port?"},
]
ASKING = {"stage": "plan", "nth": 1, "text": json.dumps({"packets": CHECKED, "clarifications": QUESTIONS})}


@pytest.fixture
def fleet(gated_fleet):
    return gated_fleet


def test_a_majority_passes_and_dissent_is_kept(fleet):
    fleet.model.rules({"stage": "verify", "model": "third", "fail": ["a"]})
    receipt = fleet.run(*CHECKED, roles=PANEL)
    (verdict,) = receipt.verdicts
    assert (receipt.status, verdict.issues, len(verdict.votes)) == ("passed", [], 3)
    assert [(vote.model, vote.verdict.issues) for vote in verdict.dissent] == [("third", ["a is wrong."])]
    assert len({attempt.prompt_digest for attempt in receipt.attempts if attempt.stage == "verify"}) == 1


def test_failing_votes_are_united_and_a_member_that_passes_everything_is_named(fleet):
    first = {"stage": "verify", "round": 1}
    fleet.model.rules(first | {"model": "strong", "fail": ["a"]}, first | {"model": "fast", "fail": ["b"]})
    receipt = fleet.run(*CHECKED, roles=PANEL)
    verdict = receipt.verdicts[0]
    assert (verdict.failed_packet_ids, verdict.issues) == (["a", "b"], ["a is wrong.", "b is wrong."])
    assert {check.status for check in verdict.checks} == {"failed"}
    assert [n for n in receipt.notices if "every check" in n] == [
        "In round 1, verifier 'third' marked every check passed, and the others did not."
    ]


def test_missing_votes_matter_only_where_they_could_change_the_result(fleet):
    absent = {"stage": "verify", "model": "third", "error": "timeout"}
    fleet.model.rules(absent)
    assert fleet.run("a", roles=PANEL).status == "passed"
    run = fleet.submit("a", roles=PANEL, quorum="all")
    receipt = run.wait(PATIENCE)
    assert (receipt.failure.code, receipt.verdicts) == ("verifier_unavailable", [])
    fleet.model.rules()
    run.resume()
    receipt = run.wait(PATIENCE)
    assert (receipt.status, len(calls(receipt, "verify"))) == ("passed", 4)


def test_a_panel_of_one_model_is_noted(fleet):
    assert any("all one model" in n for n in fleet.run("a", roles={"verifier": ["fast", "fast"]}).notices)
    assert not any("all one model" in n for n in fleet.run("a", roles=PANEL).notices)


def test_the_critics_findings_go_to_the_verifiers_and_its_failure_stops_nothing(fleet):
    fleet.model.rules({"stage": "critic", "text": "It omits the deadline."})
    receipt = fleet.run("a", roles={"critic": "third"})
    assert receipt.critique == "It omits the deadline."
    assert receipt.critique in prompt(fleet, receipt, "verify")
    fleet.model.rules({"stage": "critic", "error": "refusal"})
    receipt = fleet.run("a", roles={"critic": "third"})
    assert (receipt.status, receipt.critique) == ("passed", None)


def test_a_rejected_plan_is_revised_once(fleet):
    fleet.model.rules({"subject": "plan", "nth": 1, "fail": ["one"]})
    receipt = fleet.run(reviewPlan=True)
    assert [attempt.stage for attempt in receipt.attempts[:5]] == [
        "plan",
        "verify",
        "plan",
        "verify",
        "packet",
    ]
    assert "one is wrong." in prompt(fleet, receipt, "plan")
    assert [verdict.status for verdict in receipt.plan_verdicts] == ["failed", "passed"]
    assert (receipt.status, [verdict.round for verdict in receipt.verdicts]) == ("passed", [1])


@pytest.mark.parametrize(("specs", "stages"), [([], ["plan", "verify"] * 2), (["one", "two"], ["verify"])])
def test_a_plan_that_stays_rejected_pays_for_no_packet(fleet, project, specs, stages):
    fleet.model.rules({"subject": "plan", "fail": ["one"]})
    receipt = fleet.run(*specs, workspace=project, access="write")
    assert (receipt.failure.code, [attempt.stage for attempt in receipt.attempts]) == ("plan_invalid", stages)
    assert len(receipt.verdicts) == stages.count("verify")


def test_questions_are_assumed_by_default_and_the_output_says_so(fleet):
    fleet.model.rules(ASKING)
    receipt = fleet.run()
    assert receipt.output.endswith("- Assumed: Which store? SQLite\n- Unanswered: Which port?")
    assert [decision.how for decision in receipt.decisions] == ["assumed", "unanswered"]
    assert "Which store? SQLite" in prompt(fleet, receipt, "a")


def test_a_run_that_asks_holds_no_slot_and_is_planned_again_on_the_answers(fleet):
    fleet.model.rules(ASKING)
    run = fleet.submit(clarifications="ask")
    assert await_status(run, "waiting").waiting_reason == "answers"
    assert (fleet.client.workers()[0].busy, [q.id for q in run.receipt().questions]) == (0, ["db", "port"])
    with pytest.raises(InvalidInput) as refused:
        run.answer({"db": "3", "bd": "1"})
    assert [problem.place for problem in refused.value.problems] == ["bd", "db", "port"]
    with pytest.raises(Conflict, match="waits for answers"):
        run.approve()

    run.cancel()
    run.resume()
    await_status(run, "waiting")
    run.answer({"db": "2", "port": "5432"})
    receipt = run.wait(PATIENCE)
    assert [packet.packet_id for packet in receipt.packets] == ["one", "two"]
    assert all(part in prompt(fleet, receipt, "plan") for part in ("Postgres", "5432"))
    assert (receipt.status, receipt.questions, "Assum" in receipt.output) == ("passed", [], False)


def test_taking_the_recommendation_keeps_the_plan(fleet):
    fleet.model.rules(ASKING)
    run = fleet.submit(clarifications="ask")
    await_status(run, "waiting")
    run.answer({"db": "1"}, assume=True)
    assert len(calls(run.wait(PATIENCE), "plan")) == 1


def test_a_person_approves_the_plan_and_may_edit_it(fleet):
    run = fleet.submit(approve="plan")
    assert await_status(run, "waiting").waiting_reason == "approval"
    plan = run.receipt().proposed_plan
    first = plan.packets[0]
    with pytest.raises(InvalidInput, match="exceeds"):
        run.approve(plan.model_copy(update={"packets": [first.model_copy(update={"access": "write"})]}))
    run.approve(plan.model_copy(update={"packets": [first], "criteria": ["Short"]}))
    receipt = run.wait(PATIENCE)
    assert [packet.packet_id for packet in receipt.packets] == ["one"]
    assert [check.check_id for check in receipt.verdicts[0].checks] == ["c1", "c2", "done:one"]
    with pytest.raises(Conflict):
        run.approve()
