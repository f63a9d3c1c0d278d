"""The small program that stands before a confined command, sets its limits and then becomes it.

It runs as `python -I -S`, so this package imports only itself and the standard library. It starts with
each command, so it also does without `json`, `typing`, `signal` and `socket`, which would double that wait.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import os
import resource
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, NoReturn

FILTER_DESCRIPTOR = 99
_CANNOT_CONFINE, _CANNOT_START = 125, 127


def launcher(**orders: object) -> list[str]:
    """The words to put before a command. The orders must be plain literals."""
    here = os.path.dirname(os.path.dirname(__file__))
    start = f"import sys; sys.path.append({here!a}); import launcher; launcher.main({orders!a})"
    return [os.path.realpath(sys.executable), "-I", "-S", "-c", start]


def main(orders: dict[str, Any]) -> NoReturn:
    def become_command() -> NoReturn:
        _become(sys.argv[1:], orders.get("cwd"))

    try:
        _limit(orders.get("limits", {}))
        if "hand_over" in orders:
            _hand_over(**orders["hand_over"])
        if "landlock" in orders:
            from . import loopback

            loopback.run_behind(become_command, **orders["landlock"])
        if "filter" in orders:
            _offer(orders["filter"])
    except OSError as error:
        _fail(f"The sandbox did not start: {error}", _CANNOT_CONFINE)
    become_command()


def _limit(limits: Mapping[str, int]) -> None:
    for name, most in limits.items():
        kind = getattr(resource, name)
        present = resource.getrlimit(kind)
        soft, hard = (most if limit == resource.RLIM_INFINITY else min(limit, most) for limit in present)
        resource.setrlimit(kind, (soft, hard))
    try:
        with open("/proc/self/oom_score_adj", "wb") as file:
            file.write(b"1000")  # Short of memory, the kernel ends this command and not the worker.
    except OSError:
        return


def _offer(seccomp_filter: bytes) -> None:
    """For bubblewrap, which installs it."""
    reading, writing = os.pipe()
    os.write(writing, seccomp_filter)
    os.close(writing)
    os.set_inheritable(os.dup2(reading, FILTER_DESCRIPTOR), True)


def _hand_over(path: str, port: int) -> None:
    """Only a process in the sandbox can listen on its loopback. The proxy outside then answers there."""
    import socket

    with socket.create_server(("127.0.0.1", port)) as listener, socket.socket(socket.AF_UNIX) as line:
        line.connect(path)
        socket.send_fds(line, [b"."], [listener.fileno()])


def _become(command: Sequence[str], cwd: str | None) -> NoReturn:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        if cwd:
            os.chdir(cwd)
            os.environ["PWD"] = cwd
        os.execvp(command[0], list(command))
    except OSError as error:
        _fail(f"{command[0]} did not start: {error}", _CANNOT_START)


def _fail(message: str, exit_code: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(exit_code)
