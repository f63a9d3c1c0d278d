import json
import signal
import socket

import pytest

from tests.support.commands import SHOWN, User, run_id_in
from tests.support.fleet import Server, until


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("fleet"))
    server = Server(user.folder / "redis")
    user.env["OKSTRA_WORKERS_REDIS_URL"] = server.url
    with user.started("worker", "--name", "w1", "--slots", 3):
        yield user
        user.release()
    server.kill()


def test_submit_then_wait_ends_like_run(user):
    submit = ("submit", user.job("refused"), "--idempotency-key", "once")
    run_id = user.command(*submit).stdout.strip()
    assert user.json(*submit) == {"runId": run_id}

    done = user.command("wait", run_id)
    assert done.returncode == 5
    assert "packet_failed" in done.stderr
    assert SHOWN in done.stderr
    assert user.command("status").stdout.split("\n")[1].split()[:2] == [run_id, "failed"]
    assert user.command("workers").stdout.split("\n")[1].split()[::2] == ["w1", "0/3", "mine"]


def test_a_signal_only_stops_following_and_cancel_stops_the_run(user):
    with user.started("run", user.job("held")) as run:
        until(lambda: "held" in user.calls())
        run.signal(signal.SIGHUP)
        done = run.finish()
    run_id = run_id_in(done.stderr)
    assert done.returncode == 130
    assert "Stopped following" in done.stderr
    assert "packet held mine w1" in " ".join(user.command("status", run_id).stdout.split())

    assert user.command("cancel", run_id).returncode == 0
    done = user.command("wait", run_id, "--json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (5, "cancelled")
    until(lambda: "0/3" in user.command("workers").stdout, "the call's slot")


def test_a_follower_rides_out_an_outage(tmp_path, fleet):
    user = User(tmp_path)
    with user.started("run", user.job("p"), OKSTRA_WORKERS_REDIS_URL=fleet.url) as run:
        until(lambda: "Submitted" in run.stderr)
        fleet.server.kill()
        until(lambda: "Trying again" in run.stderr)
        fleet.server.start()
        fleet.client.run(run_id_in(run.stderr)).cancel()
        done = run.finish()
    assert done.returncode == 5
    assert "The fleet answers again." in done.stderr


def test_an_unreachable_redis_exits_4_without_its_password(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        done = User(tmp_path).command("status", OKSTRA_WORKERS_REDIS_URL=f"redis://:hunter2@{address}/0")
    assert done.returncode == 4
    assert address in done.stderr
    assert "hunter2" not in done.stderr
