"""What a gate can read, write, reach and use, in each sandbox of Linux."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack

import pytest

from okstra_workers.config.private_files import closed_to_others, learn_private, private_paths
from okstra_workers.sandbox.launcher.answerer import _is_ours
from tests.support.gates import each_sandbox, sh, write

TRY_EACH = """
import json, os, socket, sys
def works(line):
    try:
        exec(line, globals())
    except OSError:
        return False
    return True
print(json.dumps([name for name, line in json.load(open("tries.json")).items() if works(line)]))
"""


def what_works(machine, tries, **gate):
    ran = machine.run({"command": ["python3", "-c", TRY_EACH], **gate}, {"tries.json": json.dumps(tries)})
    assert ran.passed, ran.output
    return json.loads(ran.output.splitlines()[-1])


@each_sandbox
def test_it_hides_the_worker_and_keeps_its_toolchains(machine, monkeypatch):
    files = {
        ".claude/login": "SECRET",
        ".cargo/credentials.toml": "SECRET",
        ".cargo/lib/okstra.toml": "SECRET",
    }
    files |= {".cargo/bin/tool": '#!/bin/sh\ncat "$PYENV_ROOT/version"', ".pyenv/version": "TOOLCHAIN"}
    write(machine.home, files | {".cargo/lib/library": "LIBRARY"})
    write(machine.state, {"ledger": "SECRET"})
    monkeypatch.setenv("PATH", f"{machine.bin}:{machine.home}/.cargo/bin")
    learn_private(machine.home / ".cargo/lib/okstra.toml")
    script = f"""
        tool; for f in .claude/login .cargo/credentials.toml ../state/ledger
        do cat {machine.home}/$f; done; cat {machine.state}/ledger {machine.home}/.cargo/lib/*
        touch {machine.home}/.cargo/bin/new {machine.original}/new; true > {machine.home}/.pyenv/version"""
    write(machine.original, {"look": f"#!/bin/sh{script}"})

    inside = machine.run({"command": ["./look"]}).output

    assert "TOOLCHAIN" in inside and "LIBRARY" in inside and "SECRET" not in inside
    assert not list(machine.folder.rglob("new")) and (machine.home / ".pyenv/version").read_text()
    assert machine.run({"command": ["./look"], "sandbox": False}).output.count("SECRET") == 5


@each_sandbox
def test_a_link_that_a_set_up_puts_on_its_path_shows_nothing(machine):
    write(machine.home, {"notes/bin/login": "SECRET"})
    write(machine.original, {"target": str(machine.home / "notes/bin/login")})
    setup = sh('mkdir -p ~/.local/bin && ln -s "$(cat target)" ~/.local/bin/tool')

    ran = machine.run({"setup": setup, "command": sh("cat ~/.local/bin/tool")})

    assert not ran.passed and "SECRET" not in ran.output


@each_sandbox
def test_the_workers_sockets_and_processes_are_out_of_reach(machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        stack.enter_context(socket.create_server(str(folder / "stream"), family=socket.AF_UNIX))
        stack.enter_context(socket.create_server(f"\0{folder}", family=socket.AF_UNIX))
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(str(folder / "letters"))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        other = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        unix = "socket.socket(socket.AF_UNIX)"
        tries = {
            "tcp": f"socket.create_connection(('127.0.0.1', {port}))",
            "fast open": f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {port}))",
            "udp": "u = socket.socket(type=socket.SOCK_DGRAM); "
            f"u.connect({udp.getsockname()}); u.send(b'x'); u.settimeout(1); u.recv(1)",
            "unix": f"{unix}.connect('{folder}/stream')",
            "unix by a link": f"os.symlink('{folder}/stream', 'link'); {unix}.connect('link')",
            "abstract": f"{unix}.connect('\\0{folder}')",
            "datagram": f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{folder}/letters')",
            "signal": f"os.kill({other.pid}, 0)",
            "environment": f"open('/proc/{other.pid}/environ').read()",
        }

        assert what_works(machine, tries) == []
        udp.setblocking(False)
        with pytest.raises(BlockingIOError):
            udp.recv(1)
        assert {*tries} - {*what_works(machine, tries, sandbox=False)} <= {"udp", "fast open"}


@each_sandbox
def test_tests_can_start_servers_and_processes_of_their_own(machine):
    serve = (
        "import http.server as h, threading, urllib.request as u; "
        "s = h.HTTPServer(('', 0), h.SimpleHTTPRequestHandler); "
        "threading.Thread(target=s.serve_forever, daemon=True).start(); "
        "assert u.urlopen(f'http://localhost:{s.server_port}/app.py').read() == b'1'"
    )
    streams = (
        "import asyncio\nasync def main():\n"
        "  s = await asyncio.start_server(lambda r, w: (w.write(b'hi'), w.close()), '127.0.0.1')\n"
        "  r, w = await asyncio.open_connection(*s.sockets[0].getsockname())\n"
        "  assert await r.read() == b'hi'\nasyncio.run(main())"
    )
    tries = {
        "http": serve,
        "asyncio": streams,
        "unix": "s = socket.create_server('s', family=socket.AF_UNIX); socket.socket(s.family).connect('s')",
        "semaphore": "import multiprocessing; multiprocessing.Lock()",
        "signal": "import subprocess as s; p = s.Popen(['sleep', '600']); p.kill(); assert p.wait() == -9",
        "move": "os.mkdir('d'); os.rename('tries.json', 'd/moved')",
    }

    assert what_works(machine, tries) == [*tries]


def test_an_old_kernel_lets_a_command_signal_only_what_it_started():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        targets = (child.pid, 0, os.getpid(), os.getppid(), -os.getppid(), -1)

        assert [_is_ours(target) for target in targets] == [True, True, False, False, False, False]


HOLD = "import time; held = b'x' * 2**20 * 45; time.sleep(600)"


@each_sandbox
@pytest.mark.parametrize(
    ("limit", "script"),
    [
        ({"memory_mb": 100}, f'for n in 1 2 3; do (setsid python3 -c "{HOLD}" &); done; sleep 600'),
        ({"processes": 10}, "for n in 1 2 3 4 5 6 7 8 9 10 11; do sleep 600 & done; wait"),
        ({"disk_mb": 8}, 'for d in . ~ "$TMPDIR"; do yes | head -c 7000000 > "$d/large"; done'),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_command_that_uses_too_much_fails_and_names_the_setting(machine, limit, script):
    machine.restart(sandbox=limit)

    assert machine.run({"command": sh("yes | head -c 3000000 > small")}).passed
    ran = machine.run({"command": sh(script)})
    assert not ran.passed and ran.output.endswith(f"(sandbox.{next(iter(limit))}).]")


def test_the_folder_of_a_configuration_under_etc_and_what_is_closed_there_are_private(machine, monkeypatch):
    etc = machine.folder / "etc"
    write(etc, dict.fromkeys(("fleet/main.toml", "fleet/worker.env", "open", "app/closed", "top.toml"), ""))
    (etc / "app/closed").chmod(0o640)
    monkeypatch.setattr("okstra_workers.config.private_files._SETTINGS_FOLDER", str(etc))
    learn_private(etc / "fleet/main.toml", etc / "top.toml")

    private = [str(path.relative_to(etc)) for path in private_paths() if path.is_relative_to(etc)]

    assert private == ["app/closed", "fleet", "fleet/main.toml", "top.toml"]
    assert "/etc/shadow" in closed_to_others("/etc")
