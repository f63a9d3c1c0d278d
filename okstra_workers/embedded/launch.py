"""Starts, finds and stops the server of one folder. Callers hold the folder's start-stop lock."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from okstra_workers.embedded.keeper import STOP_GRACE_SECONDS
from okstra_workers.model.errors import OkstraError
from okstra_workers.process.locks import is_held, locked

USERS_LOCK = "users.lock"
RUNNING_LOCK = "running.lock"
"""Held by the server and its keeper; its text is the server's process id."""
START_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.003
_ADDRESS, _LOG, _SOCKET = "address", "server.log", "redis.sock"
# Fits sockaddr_un on Linux and macOS, and reads the same in every client's URL parser.
_PLAIN_SOCKET_PATH = re.compile(r"[A-Za-z0-9_./-]{1,100}")
_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "aof-load-truncated": "yes",
    # Redis and Valkey read each other's commands but not each other's dumps, and PATH may change.
    "aof-use-rdb-preamble": "no",
    "save": "",
    "maxmemory-policy": "noeviction",
}


def is_running(folder: Path) -> bool:
    return is_held(folder / RUNNING_LOCK)


def start(folder: Path, executable: Path) -> None:
    address = _choose_address(folder)
    (folder / _ADDRESS).write_text(str(address))
    options = {**_OPTIONS, "unixsocket": str(address)}
    server = [str(executable), *(word for name, value in options.items() for word in (f"--{name}", value))]
    script = str(Path(__file__).with_name("keeper.py"))
    temporary = "" if address.parent == folder else str(address.parent)
    with locked(folder / RUNNING_LOCK) as running_fd, (folder / _LOG).open("wb") as log:
        os.ftruncate(running_fd, 0)
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", script, USERS_LOCK, str(running_fd), temporary, *server],
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},  # The server refuses to start under a locale that is missing.
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[running_fd],
            start_new_session=True,
        )
    threading.Thread(target=keeper.wait, name="reap-keeper", daemon=True).start()


def wait_until_ready(folder: Path) -> Path | None:
    """The socket, once the server answers on it; None if the server ends first."""
    address = Path((folder / _ADDRESS).read_text())
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while is_running(folder):
        reply = _ping(address)
        if reply.startswith((b"+PONG", b"-BUSY")):
            return address
        if not reply.startswith(b"-LOADING") and time.monotonic() > deadline:
            raise OkstraError(
                f"The embedded server does not answer on {address}. End the other okstra-workers "
                f"commands that use it and try again. Its log is {folder / _LOG}."
            )
        time.sleep(_POLL_SECONDS)
    return None


def start_error(folder: Path) -> OkstraError:
    lines = (folder / _LOG).read_text(errors="replace").strip().splitlines()[-4:]
    return OkstraError(
        "The embedded server did not start. Its log ends:\n"
        + "".join(f"  {line}\n" for line in lines)
        + f"Its data is in {folder}. Mend what the log names, or choose another state_dir."
    )


def stop(folder: Path) -> None:
    """Returns when the server and its keeper are gone. Works when the keeper was killed, too."""
    deadline = time.monotonic() + STOP_GRACE_SECONDS
    sent = None
    while is_running(folder):
        due = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
        if due != sent and (pid := (folder / RUNNING_LOCK).read_text()):
            with suppress(ProcessLookupError):
                os.kill(int(pid), due)
            sent = due
        time.sleep(_POLL_SECONDS)


def _choose_address(folder: Path) -> Path:
    if _PLAIN_SOCKET_PATH.fullmatch(str(folder / _SOCKET)):
        return folder / _SOCKET
    with suppress(OSError):
        previous = Path((folder / _ADDRESS).read_text())
        found = previous.parent.lstat()
        private = found.st_uid == os.getuid() and found.st_mode & 0o077 == 0
        # A copied state folder must not take over the socket of the original.
        if private and previous.parent.name.startswith(_temporary_prefix(folder)):
            return previous
    prefix = _temporary_prefix(folder)
    fits = _PLAIN_SOCKET_PATH.fullmatch(f"{tempfile.gettempdir()}/{prefix}12345678/{_SOCKET}")
    return Path(tempfile.mkdtemp(prefix=prefix, dir=None if fits else "/tmp")) / _SOCKET


def _temporary_prefix(folder: Path) -> str:
    return f"okstra-{folder.stat().st_ino:x}-"


def _ping(address: Path) -> bytes:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            connection.connect(str(address))
            connection.sendall(b"PING\r\n")
            return connection.recv(256)
    except OSError:
        return b""
