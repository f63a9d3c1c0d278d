"""A worker offers only the gates that it can confine."""

from tests.support import restricted
from tests.support.fleet import BARE, PATIENCE

GATES = {"check": {"command": ["true"]}, "trusted": {"command": ["true"], "sandbox": False}}


def test_a_gate_is_refused_before_any_call_until_a_worker_has_a_sandbox(fleet, project):
    bare = fleet.start_worker("bare", slots=8, prefix=restricted.WITHOUT_ANY_SANDBOX, gates=GATES)
    fleet.model.rules({"packet": "a", "shell": "touch new"})
    job = {"workspace": project, "access": "write", **BARE}
    run = fleet.submit("a", gates="check", **job)

    for _ in range(2):
        failure = run.wait(PATIENCE).failure
        assert (failure.code, fleet.model.calls()) == ("gate_unavailable", [])
        assert "offers no Landlock" in failure.message and "sandbox = false" in failure.message
        assert not run.receipt().attempts
        run.resume()
    run.wait(PATIENCE)
    assert "must run in a sandbox" in bare.log
    trusted = fleet.run("a", gates="trusted", **job)
    assert any("ran without a sandbox" in notice for notice in trusted.notices)

    fleet.start_worker("confining", slots=1, gates=GATES)
    run.resume()
    receipt = run.wait(PATIENCE)
    assert (receipt.status, [gate.sandboxed for gate in receipt.gates]) == ("unverified", [True])


def test_with_no_sandbox_doctor_and_an_embedded_run_give_the_remedy(fleet, project):
    config = fleet.config(redis_url=None, gates=GATES)
    job = ("--task", "Fix it.", "--workspace", project, "--access", "write", "--gate", "check")

    doctor, run = (
        fleet.cli(*arguments, config=config, prefix=restricted.WITHOUT_ANY_SANDBOX)
        for arguments in (["doctor"], ["run", *job])
    )

    assert (doctor.returncode, run.returncode, fleet.model.calls()) == (2, 5, [])
    assert "sandbox = false" in doctor.stdout and "sandbox = false" in run.stderr
