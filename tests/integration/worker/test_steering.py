"""`tell` and `diff` with real workers, where a chord or a team is under way."""

from tests.integration.worker.test_teams import TEAM, staffed, team_plan  # noqa: F401 (a fixture)
from tests.support.fleet import BARE, PATIENCE, until


def test_a_panel_that_is_half_way_votes_again_on_the_instruction(standing_fleet):
    fleet = standing_fleet
    fleet.model.rules({"holds": "Use tabs."}, {"stage": "verify", "model": "strong", "wait": "never"})
    run = fleet.submit("a", synthesize=False, roles={"verifier": ["fast", "strong"]})
    fleet.model.await_calls(stage="verify", model="strong")
    until(lambda: any("gave a verdict" in event.message for event in run.read_events()), "one vote")
    told = run.tell("Use tabs.")
    assert (told.running_calls, told.repeated_votes) == (1, 1)
    receipt = run.wait(PATIENCE)
    votes = [attempt for attempt in receipt.attempts if attempt.stage == "verify"]
    assert (receipt.status, [vote.mode for vote in votes]) == ("passed", ["first"] * 4)
    assert all("Use tabs." in run.attempt_log(vote.attempt_id).prompt for vote in votes[2:])


def test_a_teams_members_hear_it_and_their_work_is_the_teams(gated_fleet, staffed, project):  # noqa: F811
    first = {"write": {"shared.txt": "coder\ntester\n"}}
    gated_fleet.model.rules(
        {"stage": "plan", "packet": "t", "text": team_plan("coder", "tester")},
        {"packet": "t/coder", "turns": [{"write": {"shared.txt": "coder\n"}}]},
        {"packet": "t/tester", "turns": [first, {"wait": "never", "talk": True}]},
    )
    run = staffed(TEAM | {"agent": "writers"}, workspace=project, access="write", reviewPlan=False, **BARE)
    gated_fleet.model.await_calls(event="held")
    assert run.tell("Use tabs.", packet_id="t").running_calls == 1
    gated_fleet.model.await_calls(2, event="held")
    run.cancel()
    assert run.diff().patch.endswith("@@ -0,0 +1,2 @@\n+coder\n+tester\n")
    assert "Use tabs." in run.attempt_log(run.receipt().attempts[-1].attempt_id).prompt
