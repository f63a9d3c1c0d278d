import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import redis

from okstra_workers.embedded.shared import shared_server
from okstra_workers.model.errors import InvalidInput, OkstraError

USER = """
import pathlib, sys
from okstra_workers.embedded.shared import shared_server
with shared_server(pathlib.Path(sys.argv[1]), print) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


@contextmanager
def connected(state_dir):
    with shared_server(state_dir, print) as server, redis.Redis.from_url(server.url) as client:
        yield client


@contextmanager
def other_command(state_dir):
    with subprocess.Popen(
        [sys.executable, "-c", USER, state_dir],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        with redis.Redis.from_url(process.stdout.readline().strip()) as client:
            server = process_of(client)
        yield process, server


def process_of(client):
    return psutil.Process(client.info("server")["process_id"])


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or process.num_fds() == 0
    except (psutil.NoSuchProcess, psutil.AccessDenied):
        return True


def wait_until_gone(*processes):
    deadline = time.monotonic() + 30
    while not all(map(is_gone, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("name", ["s", "x" * 150, "my 100%25 #1 상태?"])
def test_data_outlives_a_private_durable_server(tmp_path, name):
    with connected(tmp_path / name) as client:
        client.set("run", "kept")
        config = client.config_get("port", "append*", "maxmemory-policy", "unixsocket")
        socket = Path(config["unixsocket"])
        assert socket.parent.stat().st_mode & 0o777 == 0o700
        server = process_of(client)
    wanted = {"port": "0", "appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    assert wanted.items() <= config.items()
    assert is_gone(server)
    assert not socket.exists()
    with connected(tmp_path / name) as client:
        assert client.get("run") == b"kept"


def test_the_last_one_out_stops_it_and_ctrl_c_does_not(tmp_path):
    with other_command(tmp_path) as (starter, server), connected(tmp_path) as client:
        os.killpg(starter.pid, signal.SIGINT)
        starter.wait()
        assert process_of(client) == server
    assert is_gone(server)


def test_it_stops_when_its_last_user_is_killed(tmp_path):
    with other_command(tmp_path) as (user, server):
        keeper = server.parent()
        user.kill()
        wait_until_gone(server, keeper)


def test_it_stops_when_its_keeper_was_killed(tmp_path):
    with connected(tmp_path) as client:
        server = process_of(client)
        keeper = server.parent()
        keeper.kill()
        wait_until_gone(keeper)
        assert client.ping()
    wait_until_gone(server)


def test_a_process_that_inherits_the_lock_is_a_user(tmp_path):
    with shared_server(tmp_path, print) as shared:
        worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[shared.lock_fd])
    with worker, redis.Redis.from_url(shared.url) as client:
        server = process_of(client)
    wait_until_gone(server)


def test_arrivals_and_departures_do_not_race(tmp_path):
    def visit(index):
        time.sleep(index % 5 * 0.01)
        with connected(tmp_path) as client:
            return client.incr("visits")

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(visit, range(30))) == list(range(1, 31))


def crash(state_dir, damage):
    with connected(state_dir) as client:
        client.set("run", "kept")
        process_of(client).kill()
    (journal,) = state_dir.rglob("*.incr.aof")
    journal.write_bytes(damage(journal.read_bytes()))


@pytest.mark.parametrize("name", ["s", "with space"])
def test_it_starts_after_a_crash_in_mid_write(tmp_path, name):
    crash(tmp_path / name, lambda journal: journal + b"*3\r\n$3\r\nSET\r\n$4\r\nha")
    with connected(tmp_path / name) as client:
        assert client.keys() == [b"run"]


def test_damaged_data_is_reported_and_kept(tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("s")
    crash(state_dir, lambda journal: b"damage\r\n" + journal)
    with pytest.raises(OkstraError, match=r"(?s)did not start.*check-aof"), connected(state_dir):
        pass
    assert b"kept" in next(state_dir.rglob("*.incr.aof")).read_bytes()


def test_a_state_dir_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidInput, match="Set state_dir"), connected(tmp_path / "file"):
        pass
