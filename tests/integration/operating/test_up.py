import re
import shlex
import signal
import socket
from contextlib import contextmanager

import httpx
import psutil

from okstra_workers.process.serving import serves
from tests.integration.deployment.parts import running
from tests.integration.web.visitor import Visitor
from tests.support.fleet import BARE, COMMAND, PATIENCE, is_running, packets, until

JOB = {"task": "t", "packets": packets("a"), **BARE}


class Up:
    def __init__(self, process, log, state):
        self.process, self.log, self._state = process, log, state
        until(lambda: "Ready." in log.read_text() or process.poll() is not None, "up")
        assert process.poll() is None, log.read_text()

    def said(self, pattern):
        return re.search(pattern, self.log.read_text())[1]

    def family(self):
        """A server that an earlier command started is found by its folder."""
        servers = [
            p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(self._state))
        ]
        return [*psutil.Process(self.process.pid).children(recursive=True), *servers]

    def api(self, token):
        base = self.said(r"API and dashboard +(\S+)")
        return httpx.Client(
            base_url=base, headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=PATIENCE
        )


@contextmanager
def up(fleet, config, state):
    command = [*COMMAND, "up", "--config", config, "--port", "0", "--flower-port", "0", "--slots", "1"]
    with running(command, state.with_suffix(".log"), env=fleet.environment()) as process:
        yield Up(process, state.with_suffix(".log"), state)


def signs_in(machine, said):
    assert "shown only once" in said, said
    with Visitor(machine.said(r"API and dashboard +(\S+)")) as visitor:
        return visitor.sign_in(re.search(r"shown only once: (\S+)", said)[1]).status_code == 303


def await_gone(family):
    until(lambda: not any(is_running(member.pid) for member in family), "every process to end")


def test_up_serves_before_there_is_a_model_drains_on_a_signal_and_keeps_its_data(fleet, tmp_path):
    state = tmp_path / "with space"
    local = {"redis_url": None, "state_dir": str(state)}
    config = fleet.config(models=None, roles=None, **local)
    fleet.model.rules({"wait": "up"})
    with up(fleet, config, state) as first:
        token = first.said(r"(?s)shown only once: (\S+).*Ready\.")
        assert "No worker yet" in first.log.read_text()
        assert httpx.get(first.said(r"Flower  +(\S+)") + "/healthcheck", trust_env=False).status_code == 200
        with first.api(token) as api:
            run_id = api.post("/v1/runs", json=JOB).json()["runId"]
        fleet.config(**local).replace(config)
        fleet.model.await_calls(run=run_id)
        # With no URL, a command reaches the same server, and must know that the run has a worker.
        assert "No command is serving" not in fleet.cli("status", run_id, config=config).stderr
        assert "okstra-workers wait" in fleet.cli("wait", run_id, "--timeout", "0.1", config=config).stderr
        family = first.family()
        first.process.send_signal(signal.SIGINT)
        until(lambda: "Draining" in first.log.read_text(), "the drain")
        fleet.model.release("up")
        assert first.process.wait(PATIENCE) == 0
        await_gone(family)
        assert "Traceback" not in first.log.read_text()

    fleet.model.rules({"wait": "never"})
    config = fleet.config(**local | {"redis_url": first.said(r"export OKSTRA_WORKERS_REDIS_URL=(\S+)")})
    with up(fleet, config, state) as second, second.api(token) as api:
        assert api.get(f"/v1/runs/{run_id}").json()["status"] == "unverified"
        remedy = shlex.split(second.said(r"If it is lost: `okstra-workers (.*)`"))
        replaced = fleet.cli(*remedy, config=config)
        assert (replaced.returncode, signs_in(second, replaced.stderr)) == (0, True), replaced.stderr
        assert api.get("/v1/runs").status_code == 401
        of_serve = fleet.cli("serve", "--new-token", config=fleet.config(**local))
        assert (of_serve.returncode, signs_in(second, of_serve.stderr)) == (0, True), of_serve.stderr
        config = fleet.config(redis_url=second.said(r"export OKSTRA_WORKERS_REDIS_URL=(\S+)"))
        fleet.model.await_calls(run=fleet.cli("submit", "--task", "t", config=config).stdout.strip())
        family = second.family()
        second.process.kill()
        await_gone(family)
        assert "Traceback" not in second.log.read_text()

    with running([*COMMAND, *remedy], log := tmp_path / "third.log", env=fleet.environment()) as process:
        third = Up(process, log, state)
        assert signs_in(third, log.read_text())
        with third.api(third.said(r"only once: (\S+)")) as api:
            [worker] = [w for w in api.get("/v1/workers").json() if is_running(w["pid"])]
            fleet.model.release("never")
            config = fleet.config(redis_url=third.said(r"export OKSTRA_WORKERS_REDIS_URL=(\S+)"))
            drained = fleet.cli("drain", worker["name"], config=config)
            assert drained.returncode == 0, drained.stderr
            until(lambda: "The worker has drained" in log.read_text(), "the drain")
            assert api.get("/readyz").status_code == 200
        family = third.family()
    await_gone(family)


def test_up_restarts_a_dead_server_and_stops_when_a_child_dies(fleet, tmp_path):
    state = tmp_path / "state"
    with up(
        fleet, fleet.config(redis_url=None, state_dir=str(state), models=None, roles=None), state
    ) as machine:
        [server] = {member for member in machine.family() if "valkey" in member.name()}
        server.kill()
        until(lambda: "started again" in machine.log.read_text(), "the notice")
        with machine.api("none") as api:
            until(lambda: api.get("/readyz").status_code == 200, "the server")
        family = machine.family()
        next(member for member in family if "flower" in member.cmdline()).kill()
        assert machine.process.wait(PATIENCE) == 5
        assert "`flower` was killed by signal 9" in machine.log.read_text()
        await_gone(family)


def test_an_api_that_has_its_port_but_does_not_answer_is_not_ready():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert not serves(*silent.getsockname())


def test_a_taken_port_is_refused_before_anything_starts(fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = fleet.cli("up", "--port", "0", "--flower-port", taken.getsockname()[1])
    assert (done.returncode, "Choose another --flower-port" in done.stderr) == (2, True)
