"""Agents and teams in whole runs."""

import json
from contextlib import closing

import pytest

from okstra_workers.model.errors import InvalidInput
from tests.support.fleet import BARE, PATIENCE

AGENTS = {
    "auditor": "description: Finds holes\nmodel: strong\naccess: write",
    "thinker": "description: Reasons\nmodel: sonnet\naccess: none",
    "coder": "description: Writes code",
    "checker": "description: Reads code\naccess: read",
    "crew": "description: Builds and checks\nmembers: [coder, checker]",
    "tester": "description: Writes tests",
    "writers": "description: Both write\nmembers: [coder, tester]",
}
TEAM = {"packetId": "t", "objective": "Build it.", "agent": "crew", "doneWhen": ["Built"]}


def team_plan(*members):
    return json.dumps({"packets": [{"packetId": name, "objective": f"Be the {name}."} for name in members]})


PLANNING = {"stage": "plan", "packet": "t", "text": team_plan("coder", "checker")}


@pytest.fixture
def staffed(gated_fleet, tmp_path):
    (tmp_path / "agents").mkdir()
    for name, fields in AGENTS.items():
        (tmp_path / f"agents/{name}.md").write_text(f"---\nname: {name}\n{fields}\n---\nAct as the {name}.\n")
    with closing(gated_fleet.submitter(agent_dirs=[str(tmp_path / "agents")])) as client:
        yield lambda *specs, **job: gated_fleet.submit(*specs, client=client, **job)


def prompts(run, receipt):
    return {(a.stage, a.packet_id): run.attempt_log(a.attempt_id).prompt for a in receipt.attempts}


def test_a_team_whose_member_is_at_work_is_cancelled(gated_fleet, staffed):
    gated_fleet.model.rules(PLANNING, {"packet": "t/coder", "wait": "never"})
    run = staffed(TEAM, TEAM | {"packetId": "next", "needs": ["t"]})
    gated_fleet.model.await_calls(run=run.run_id, packet="t/coder")
    run.cancel()
    assert [packet.status for packet in run.packets(failures_first=True)] == ["cancelled", "not_run"]


def test_the_planner_assigns_agents_and_none_raises_the_jobs_access(gated_fleet, staffed, project):
    def plan(*agents):
        return json.dumps(
            {
                "packets": [
                    {"packetId": a, "objective": "Go.", "doneWhen": ["Gone"], "agent": a} for a in agents
                ]
            }
        )

    gated_fleet.model.rules(
        {"stage": "plan", "mode": "first", "text": plan("nobody")},
        {"stage": "plan", "text": plan("auditor", "thinker")},
        {"stage": "packet", "mode": "first", "shell": "ls; touch made"},
    )
    run = staffed(workspace=project)
    receipt = run.wait(PATIENCE)
    given = prompts(run, receipt)
    assert all(
        part in given["plan", None] for part in ("auditor", "Finds holes", "no agent is named 'nobody'")
    )
    assert "Act as the auditor." in given["packet", "auditor"]
    assert "may only read" in given["packet", "auditor"]
    used = sorted((a.packet_id, a.mode, a.model) for a in receipt.attempts if a.stage == "packet")
    assert used == [
        ("auditor", "first", "strong"),
        ("auditor", "repair", "strong"),
        ("thinker", "first", "fast"),
    ]
    assert (receipt.status, set(receipt.agents)) == ("passed", set(AGENTS))
    assert receipt.agents["coder"].startswith("sha256:")


def test_an_unknown_agent_is_refused_at_submission(staffed):
    with pytest.raises(InvalidInput, match="did you mean 'auditor'"):
        staffed({"packetId": "a", "objective": "Go.", "agent": "auditer"})


def test_a_team_works_in_order_and_its_manager_gives_the_handoff(gated_fleet, staffed, project):
    gated_fleet.model.rules(
        PLANNING | {"mode": "first", "text": team_plan("checker", "coder")},
        PLANNING,
        {"packet": "t/coder", "shell": "echo right > src/calc.txt"},
        {"packet": ["t/checker", "end"], "shell": "cat src/calc.txt"},
    )
    reader = {"objective": "Look.", "access": "read"}
    specs = [
        reader | {"packetId": "up"},
        TEAM | {"needs": ["up"]},
        reader | {"packetId": "end", "needs": ["t"]},
    ]
    run = staffed(*specs, workspace=project, access="write", reviewPlan=False, gates=["check"])
    receipt = run.wait(PATIENCE)
    assert [(a.stage, a.packet_id, a.mode, a.model) for a in receipt.attempts[1:7]] == [
        ("plan", "t", "first", "strong"),
        ("plan", "t", "repair", "strong"),
        ("packet", "t/coder", "first", "fast"),
        ("packet", "t/checker", "first", "fast"),
        ("synthesis", "t", "first", "strong"),
        ("packet", "end", "first", "fast"),
    ]
    given = prompts(run, receipt)
    assert all(work in given["packet", "t/checker"] for work in ("Work on up by", "Work on t/coder by"))
    assert ("Work on t by strong" in given["packet", "end"], "t/coder by" in given["packet", "end"]) == (
        True,
        False,
    )
    assert "right" in run.attempt_log(receipt.attempts[6].attempt_id).log
    assert [(packet.packet_id, packet.status) for packet in receipt.packets] == [
        (name, "completed") for name in ("up", "t", "end")
    ]
    assert (receipt.status, receipt.changed_files, run.summary().packets_total) == (
        "passed",
        ["src/calc.txt"],
        3,
    )


def test_a_team_is_never_escalated(gated_fleet, staffed):
    gated_fleet.model.rules(PLANNING, {"stage": "verify", "fail": ["t"]})
    receipt = staffed(TEAM, synthesize=False).wait(PATIENCE)
    assert (receipt.failure.code, "never escalated" in receipt.failure.message) == (
        "verification_failed",
        True,
    )
    assert [attempt.mode for attempt in receipt.attempts if attempt.packet_id] == ["first"] * 4 + [
        "corrective"
    ] * 4

    gated_fleet.model.rules(PLANNING, {"packet": "t/checker", "nth": [1, 2], "text": "STATUS: FAILED"})
    run = staffed(TEAM, **BARE)
    receipt = run.wait(PATIENCE)
    assert (receipt.failure.code, receipt.attempts[-1].mode) == ("packet_failed", "repair")
    run.resume()
    assert [attempt.packet_id for attempt in run.wait(PATIENCE).attempts[4:]] == ["t/checker", "t"]


def test_a_teams_calls_are_within_the_budget(gated_fleet, staffed):
    gated_fleet.model.rules(PLANNING)
    assert staffed(TEAM, budget={"usd": 0.04}, **BARE).wait(PATIENCE).status == "unverified"
    receipt = staffed(TEAM, budget={"usd": 0.035}, **BARE).wait(PATIENCE)
    assert (receipt.failure.code, receipt.usage.cost_usd) == ("budget_exceeded", 0.01)


def test_agents_and_guards_hold_as_people_type_them(gated_fleet, staffed, project, tmp_path):
    files = {
        "dev": "name: Backend Developer",
        "qa": "name: QA & Review\nAccess: Read",
        "duo": "name: The Duo\nmembers: Backend Developer, QA & Review",
        "bad": "name: sloppy\nacess: read",
    }
    for file, fields in files.items():
        (tmp_path / f"agents/{file}.md").write_text(f"---\n{fields}\n---\nWork.\n")
    gated_fleet.model.rules(
        PLANNING | {"text": team_plan("Backend-Developer", "QA-Review")},
        {"packet": "t/Backend-Developer", "mode": "first", "shell": "echo x > src/calc.txt; touch new.csv"},
        {"packet": "t/Backend-Developer", "shell": "touch notes.md"},
        {"packet": "t/QA-Review", "mode": "first", "shell": "touch review.md"},
    )
    job = {"workspace": project, "access": "write", "reviewPlan": False}
    run = staffed(TEAM | {"agent": "The Duo"}, protectedPaths=f"{project}/src/, *.{{csv,tsv}}", **job)
    receipt = run.wait(PATIENCE)
    given = prompts(run, receipt)
    assert "It changed new.csv, src/calc.txt, inside protectedPaths" in given["packet", "t/Backend-Developer"]
    assert "It changed review.md, but it may only read" in given["packet", "t/QA-Review"]
    assert (receipt.status, receipt.changed_files) == ("passed", ["notes.md"])
    with pytest.raises(InvalidInput, match=r"'sloppy' cannot be used: .*bad\.md: acess"):
        staffed(TEAM | {"agent": "sloppy"}, **job)


APPEND = {
    "stage": "packet",
    "shell": "me=$OKSTRA_CALL_PACKET_ID; grep -qx $me src/calc.txt || echo $me >> src/calc.txt",
}
OTHER_TEAM = TEAM | {"packetId": "u"}


@pytest.mark.parametrize(
    ("specs", "lines"),
    [
        (["a", TEAM], "a t/coder t/tester"),
        ([TEAM, "a"], "t/coder t/tester a"),
        ([TEAM, OTHER_TEAM], "t/coder t/tester u/coder u/tester"),
        (["a", TEAM, "end<a,t"], "a t/coder t/tester end"),
        (["a", "b", TEAM | {"needs": ["a", "b"]}, "end<t"], "a b t/coder t/tester end"),
    ],
    ids=["team last", "team first", "two teams", "joined", "team joins"],
)
def test_a_teams_conflict_is_settled_as_a_packets_is(gated_fleet, staffed, project, specs, lines):
    gated_fleet.model.rules({"stage": "plan", "text": team_plan("coder", "tester")}, APPEND)
    specs = [spec | {"agent": "writers"} if isinstance(spec, dict) else spec for spec in specs]
    run = staffed(*specs, workspace=project, access="write", reviewPlan=False, **BARE)
    receipt = run.wait(PATIENCE)
    assert receipt.status == "unverified", receipt.failure
    added = [line[1:] for line in receipt.patch.splitlines() if line[0] == "+" and line[:3] != "+++"]
    assert added == lines.split()
    if specs[1:] == [TEAM | {"agent": "writers"}]:
        told = prompts(run, receipt)["packet", "t/coder"]
        assert "conflicted with the work of: a." in told and "\n+t/coder" in told
