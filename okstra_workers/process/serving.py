"""What a process that serves needs: a port, enough file descriptors, and to hear when it should stop."""

import os
import resource
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress

from okstra_workers.model.errors import InvalidInput

BACKLOG = 2048
_OPEN_FILES = 10_240


def listen(host: str, port: int, flags: str) -> socket.socket:
    """`flags` are those with which the user chooses another address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise InvalidInput(f"Cannot listen on {host}:{port}: {cause}. Choose another {flags}.") from None
    # asyncio sets this only on sockets of its own making. Without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def reachable(host: str) -> str:
    """Where this machine finds a server that listens on `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def serves(host: str, port: int) -> bool:
    """An open port is not enough: `serve` takes its port before it is ready."""
    from http.client import HTTPConnection, HTTPException

    with suppress(OSError, HTTPException), closing(HTTPConnection(host, port, timeout=1)) as connection:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        return True
    return False


def allow_many_files() -> int:
    """Each call or stream holds some, and macOS starts a process with 256. Says how many to count on."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 < soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft if 0 < soft < _OPEN_FILES else _OPEN_FILES


def on_stop_signals(act: Callable[[], None]) -> None:
    """For `kill`, Ctrl-C and a closed terminal. Under nohup, the last stays ignored."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: act())
