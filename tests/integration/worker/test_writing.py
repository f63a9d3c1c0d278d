"""Patches, conflicts and gates in whole runs."""

import subprocess
from pathlib import Path

import pytest

from tests.integration.worker.conftest import GATES
from tests.integration.worker.test_ladders import calls, prompt
from tests.support.fleet import BARE, PATIENCE, await_status

FIX = "echo right > src/calc.txt"


@pytest.fixture
def fleet_run(gated_fleet, project):
    def run(*specs, **job):
        return gated_fleet.run(
            *specs, **{"workspace": project, "access": "write", "reviewPlan": False, **job}
        )

    return run


def applied(project, patch):
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=project, check=True)
    return Path(project)


def test_a_packet_builds_on_the_patches_upstream_however_far(gated_fleet, fleet_run, project):
    gated_fleet.model.rules(
        {"packet": "a", "shell": "echo a > made.txt"},
        {"packet": "c", "shell": "echo c >> made.txt; rm src/notes.txt", "text": "See made.txt:2."},
        {"stage": "verify", "shell": "cat made.txt"},
    )
    reader = {"packetId": "b", "objective": "Look.", "access": "read", "needs": ["a"]}
    receipt = fleet_run("a", reader, "c<b")
    assert (receipt.status, receipt.changed_files) == ("passed", ["made.txt", "src/notes.txt"])
    assert [bool(packet.patch) for packet in receipt.packets] == [True, False, True]
    assert [(e.made_by, e.path, e.line, e.state, e.text) for e in receipt.evidence] == [
        ("c", "made.txt", 2, "written", "c")
    ]
    assert "a\nc" in gated_fleet.client.run(receipt.run_id).attempt_log(receipt.attempts[-1].attempt_id).log
    assert not (Path(project) / "made.txt").exists()
    assert (applied(project, receipt.patch) / "made.txt").read_text() == "a\nc\n"


def test_thirteen_writers_at_once_lose_no_change(gated_fleet, project):
    names = [f"w{number}" for number in range(13)]
    commit = "git add -A; git -c user.name=T -c user.email=t@example.com commit -qm work"
    edits = {
        name: f"sed -i 's/^line {3 * n + 1}$/{name}/' src/notes.txt; touch {name}; {commit}"
        for n, name in enumerate(names)
    }
    gated_fleet.model.rules(
        *({"packet": name, "wait": "thirteen", "shell": edit} for name, edit in edits.items())
    )
    run = gated_fleet.submit(*names, workspace=project, access="write", reviewPlan=False, **BARE)
    gated_fleet.model.await_calls(13, run=run.run_id)
    gated_fleet.model.release("thirteen")
    receipt = run.wait(PATIENCE)
    assert [attempt.status for attempt in receipt.attempts] == ["completed"] * 13
    folder = applied(project, receipt.patch)
    assert (folder / "src/notes.txt").read_text().split("\n")[0:39:3] == names
    assert all((folder / name).exists() for name in names)


@pytest.mark.parametrize("joined", [False, True])
def test_of_patches_that_conflict_the_later_is_redone_on_top(gated_fleet, fleet_run, project, joined):
    gated_fleet.model.rules({"stage": "packet", "shell": "echo $OKSTRA_CALL_PACKET_ID >> src/calc.txt"})
    receipt = fleet_run("a", "b", "c", *(["end<a,b,c"] if joined else []))
    assert receipt.status == "passed", receipt.failure
    assert [len(calls(receipt, name)) for name in ("a", "b", "c", "end")] == [1, 2, 2, joined]
    assert "conflicted with the work of: a" in prompt(gated_fleet, receipt, "b")
    assert receipt.usage.complete
    lines = (applied(project, receipt.patch) / "src/calc.txt").read_text().split()
    assert lines == ["wrong", "a", "b", "c", *(["end"] if joined else [])]


def test_a_packets_gate_sends_its_output_to_the_repair(gated_fleet, fleet_run):
    gated_fleet.model.rules(
        {"mode": "first", "packet": "a", "shell": "touch begun"}, {"packet": "a", "shell": FIX}
    )
    receipt = fleet_run({"packetId": "a", "objective": "Fix.", "gates": ["check"]})
    assert "calc is not right" in prompt(gated_fleet, receipt, "a")
    assert [(gate.packet_id, gate.status) for gate in receipt.gates] == [("a", "failed"), ("a", "passed")]
    assert (receipt.status, receipt.changed_files) == ("passed", ["begun", "src/calc.txt"])
    assert all(gate.sandboxed for gate in receipt.gates)


def test_a_failed_gate_names_the_writers_and_calls_no_verifier(gated_fleet, fleet_run):
    gated_fleet.model.rules(
        {"packet": "a", "mode": "escalation", "shell": f"{FIX}; echo '# more' >> tests/test_calc.sh"},
        {"packet": "a", "shell": "touch useless"},
    )
    receipt = fleet_run("a", {"packetId": "look", "objective": "Look.", "access": "read"}, gates=["check"])
    assert [(v.decided_by, v.failed_packet_ids) for v in receipt.verdicts] == [("gates", ["a"])] * 2 + [
        ("verifiers", [])
    ]
    assert calls(receipt, "a") == [
        ("first", "fast", 1),
        ("corrective", "fast", 2),
        ("escalation", "strong", 3),
    ]
    assert (len(calls(receipt, "look")), calls(receipt, "verify")) == (1, [("first", "strong", 3)])
    assert "calc is not right" in prompt(gated_fleet, receipt, "a", 1)
    assert receipt.changed_tests == ["tests/test_calc.sh"]
    assert all(
        part in prompt(gated_fleet, receipt, "verify")
        for part in ("Gate check: passed", "Test files were changed")
    )


def test_a_gate_that_fails_with_nothing_changed_ends_the_run_at_once(gated_fleet, project):
    receipt = gated_fleet.run("a", workspace=project, gates=["check"])
    assert (receipt.failure.code, len(receipt.attempts)) == ("verification_failed", 1)


@pytest.mark.parametrize(("gate", "cause"), [("absent", "no-such-program"), ("broken", "cannot install")])
def test_a_gate_that_cannot_run_fails_before_any_model_is_paid(fleet_run, gate, cause):
    receipt = fleet_run(gates=[gate])
    assert (receipt.failure.code, receipt.attempts) == ("gate_unavailable", [])
    assert cause in receipt.failure.message


def test_a_run_waits_unpaid_for_a_worker_that_has_its_gate(fleet, project):
    fleet.start_worker()
    run = fleet.submit("a", workspace=project, gates=["second"])
    assert await_status(run, "waiting").waiting_for == "a worker with gate 'second'"
    assert fleet.model.calls() == []
    fleet.start_worker(gates=GATES)
    assert run.wait(PATIENCE).status == "passed"


def test_a_verifier_that_changes_files_gives_no_verdict(gated_fleet, project):
    gated_fleet.model.rules({"stage": "verify", "shell": FIX})
    assert gated_fleet.run("a", workspace=project).failure.code == "verifier_unavailable"
