import json
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import own_machine
from tests.support.vendor_clis import executable, install_logged_in

machine = own_machine.machine

SERVER = Path(__file__).parents[3] / ".tools/valkey/bin/valkey-server"
MODEL = "[models.mine]\nruntime = 'command'\ncommand = 'cat'\n"


def doctor(machine):
    done = machine.run("doctor", "--json")
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == 0)
    assert "hunter2" not in done.stdout + done.stderr
    assert all(check["remedy"] for check in report["checks"] if check["status"] != "ok")
    return done.returncode, "\n".join("{status} {subject}: {message}".format(**c) for c in report["checks"])


@contextmanager
def silent_port():
    """Held by this test, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def server(folder, *options):
    with silent_port() as free:
        port = free
    command = [SERVER, "--bind", "127.0.0.1", "--port", str(port), "--requirepass", "hunter2", *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 20
            while not answers(port):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            yield f"redis://:hunter2@127.0.0.1:{port}/0"
        finally:
            process.kill()


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_logged_in_cli_needs_no_configuration_and_no_model_is_called(machine):
    install_logged_in("claude", machine.home, machine.mock)
    (machine.home / "bin/valkey-server").symlink_to(SERVER)
    machine.environment["ANTHROPIC_API_KEY"] = "hunter2"
    code, report = doctor(machine)
    assert code == 0
    assert "logged in. The login of claude pays." in report
    assert f"at {machine.home}/bin/valkey-server" in report
    assert not [request for request in machine.mock.requests if request["body"]]


def test_a_bare_machine_is_told_what_to_install_and_nothing_is_downloaded(machine):
    (machine.home / "bin/git").unlink()
    done = machine.run("doctor")
    assert done.returncode == 2
    for words in ("no logged-in CLI was found", "Fix: Install git.", "the first run downloads Valkey"):
        assert words in done.stdout
    assert [path.name for path in machine.home.iterdir()] == ["bin"]


def test_each_broken_part_is_a_problem(machine):
    logged_out = f"[models.out]\nruntime = 'claude'\nexecutable = '{executable('claude')}'\n"
    top = "state_dir = 'okstra.toml/state'\nrequire_proven_isolation = true\n"
    machine.configure(top + logged_out + MODEL.replace("cat", "gone"))
    code, report = doctor(machine)
    assert code == 2
    for words in (
        "problem model out: claude is not logged in",
        "problem model mine: The program 'gone' was not found",
        "problem model mine: require_proven_isolation refuses it",
        "problem roles: There are several models",
        "problem state_dir:",
    ):
        assert words in report


def test_a_wrong_configuration_is_listed(machine):
    machine.configure("redis_url = 'http://:hunter2@127.0.0.1'\nlimit = 1")
    code, report = doctor(machine)
    assert (code, report.count("problem configuration")) == (2, 2)


def test_a_submitter_needs_only_a_server_and_is_warned_of_one_that_loses_data(machine):
    with server(machine.home, "--maxmemory-policy", "allkeys-lru") as url:
        machine.configure(f"redis_url = '{url}'")
        code, report = doctor(machine)
    assert code == 0
    assert "ok server: Valkey" in report
    assert "warning server: Its eviction policy is allkeys-lru" in report
    assert "warning server: Its append-only file is off" in report


def test_a_sound_server_has_no_warning_and_its_broker_is_checked_too(machine):
    with server(machine.home, "--appendonly", "yes") as url, silent_port() as port:
        machine.configure(f"redis_url = '{url}'\nbroker_url = 'amqp://me:hunter2@127.0.0.1:{port}'\n{MODEL}")
        code, report = doctor(machine)
    assert code == 4
    assert "unreachable broker:" in report
    assert "warning" not in report


@pytest.mark.parametrize("scheme", ["redis", "sentinel"])
def test_an_unreachable_server_exits_4_and_is_named(machine, scheme):
    with silent_port() as port:
        machine.configure(f"redis_url = '{scheme}://:hunter2@127.0.0.1:{port}/0'\n{MODEL}")
        code, report = doctor(machine)
    assert code == 4
    assert f"127.0.0.1:{port}" in report


def test_an_unknown_option_in_the_url_is_a_problem(machine):
    machine.configure(f"redis_url = 'unix://{machine.home}/none.sock?colour=red'\n{MODEL}")
    code, report = doctor(machine)
    assert code == 2
    assert "colour" in report
