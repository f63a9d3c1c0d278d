"""Starting `okstra-workers` and other programs, through the fork server where that makes no difference."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

COMMAND = [sys.executable, "-m", "okstra_workers"]

fork_server = None  # The tests set one. Benchmarks and `make chaos` start every process afresh.


def _can_fork(command, env):
    is_read_at_start = any(name.startswith(("PYTHON", "LC_")) for name in env) or env.get("LANG") != "C.UTF-8"
    return fork_server and command[: len(COMMAND)] == COMMAND and not is_read_at_start


def start(command, *, env, cwd, stdout, stderr, stdin=None, start_new_session=False):
    """Like `subprocess.Popen`. The streams are open files."""
    with Path(os.devnull).open() as nothing:
        options = {"stdin": stdin or nothing, "stdout": stdout, "stderr": stderr}
        options |= {"env": env, "cwd": cwd, "start_new_session": start_new_session}
        if _can_fork(command, env):
            return fork_server.start(command[len(COMMAND) :], **options)
        return subprocess.Popen(command, **options)


def run(command, *, env, cwd, input="", timeout=None):
    """Like `subprocess.run`, with both outputs as text."""
    with _text_file() as stdin, _text_file() as stdout, _text_file() as stderr:
        stdin.write(input)
        stdin.seek(0)
        process = start(command, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())


def end(process):
    """Kill a process that a test is done with. Under `make coverage` it first saves what it has measured."""
    if "tests.support.coverage_hook" in sys.modules:
        process.send_signal(signal.SIGVTALRM)
        with suppress(subprocess.TimeoutExpired):  # The test may have left it stopped.
            process.wait(10)
    process.kill()
    process.wait()


def _text_file():
    return tempfile.TemporaryFile("w+", encoding="utf-8")
