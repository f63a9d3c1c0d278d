from tests.integration.deployment.parts import PASSWORD, fleet_at, flower_of, listening_hosts
from tests.support.fleet import PATIENCE, Server, until


def test_it_shows_the_work_and_no_secret_and_refuses_actions(tmp_path, stack):
    server = Server(tmp_path / "server", "--requirepass", PASSWORD)
    stack.callback(server.kill)
    fleet = stack.enter_context(fleet_at(tmp_path, server.url.replace("//", f"//:{PASSWORD}@")))
    worker = fleet.start_worker(models={"fast": {"env": {"KEY": "hunter2key"}}})
    flower = stack.enter_context(flower_of(fleet))
    name = flower.await_worker()
    fleet.model.rules(
        {"packet": "a", "nth": 1, "text": "hunter2reply\nLIMITATIONS: none\nSTATUS: COMPLETED"},
        {"packet": "b", "error": "refusal", "message": "hunter2error"},
        {"stage": "verify", "error": "context_too_long", "message": "hunter2error"},
    )
    optional = {"packetId": "b", "objective": "hunter2objective", "required": False}
    receipt = fleet.run("a", optional, task="hunter2task")

    assert receipt.failure.code == "verifier_unavailable"
    flower.await_callback(receipt.run_id)
    until(lambda: len(flower.tasks(state="FAILURE")) == 2, "both failures")
    calls = [task for task in flower.tasks() if task["name"] != "okstra.adjudicate"]
    shown = {task["args"].partition(" attempt=")[0]: (task["state"], task["exception"]) for task in calls}
    run = f"run={receipt.run_id}"
    assert shown == {
        f"{run} stage=packet packet=a": ("SUCCESS", None),
        f"{run} stage=packet packet=b": ("FAILURE", "AttemptFailed('refusal')"),
        f"{run} stage=synthesis": ("SUCCESS", None),
        f"{run} stage=verify": ("FAILURE", "AttemptFailed('context_too_long')"),
    }
    assert "hunter2" not in flower.everything()
    assert flower.fetch("/tasks", login=None)[0] == flower.fetch("/tasks", login="admin:wrong")[0] == 401
    for action in (f"worker/shutdown/{name}", "task/send-task/okstra.step", "task/revoke/any"):
        assert flower.fetch(f"/api/{action}", data=b"{}")[0] == 403
    assert worker.process.poll() is None


def test_with_no_login_it_serves_pages_on_loopback_alone(fleet):
    with flower_of(fleet, login=None) as flower:
        assert listening_hosts(flower.process) == {"127.0.0.1"}
        assert flower.fetch("/tasks", login=None)[0] == 200
        assert flower.fetch("/api/task/revoke/any", data=b"{}", login=None)[0] == 401
        taken = fleet.cli("flower", "--port", flower.url.rpartition(":")[2])
        assert (taken.returncode, "another --host or --port" in taken.stderr) == (2, True)
        flower.process.terminate()
        assert flower.process.wait(PATIENCE) == 0
