"""One private server for a state folder, shared by the commands that run at once.

Each user holds `users.lock` shared. Users join and leave one at a time, under the start-stop lock,
and the server is started and stopped only under it.
"""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.embedded.executable import server_executable
from okstra_workers.embedded.keeper import STOP_GRACE_SECONDS
from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.process.locks import is_held, locked, open_lock

_START_STOP_LOCK = "door.lock"
_USERS_LOCK = "users.lock"
_RUNNING_LOCK = "running.lock"
"""Held by the server and its keeper; its text is the server's process id."""
_START_TIMEOUT_SECONDS = 60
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


@dataclass(frozen=True)
class Server:
    url: str
    lock_fd: int
    """A process that inherits this descriptor counts as a user for as long as it keeps it open."""


@contextmanager
def shared_server(state_dir: Path, say: Callable[[str], None]) -> Iterator[Server]:
    try:
        folder = _private_folder(state_dir)
        lock_fd = open_lock(folder / _USERS_LOCK)
    except OSError as error:
        raise InvalidInput(
            f"Cannot keep the server's data in {state_dir}: {error.strerror}. "
            "Set state_dir to a folder that you can write."
        ) from error
    try:
        yield Server(f"unix://{_join(folder, lock_fd, say)}", lock_fd)
    finally:
        _leave(folder, lock_fd)


def is_own_address(url: str, state_dir: Path) -> bool:
    """Whether that folder's server is there, or was: a socket outside the folder moves at each start."""
    with suppress(OSError):
        folder, address = state_dir.resolve() / "server", Path(url.removeprefix("unix://"))
        return address == folder / _SOCKET or address.parent.name.startswith(_temporary_prefix(folder))
    return False


def _private_folder(state_dir: Path) -> Path:
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = state_dir.resolve() / "server"
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(0o700)
    if not (folder / ".gitignore").exists():  # The state folder may lie inside a workspace.
        (folder / ".gitignore").write_text("*\n")
    return folder


def _join(folder: Path, lock_fd: int, say: Callable[[str], None]) -> Path:
    with locked(folder / _START_STOP_LOCK):
        fcntl.flock(lock_fd, fcntl.LOCK_SH)
        if _is_running(folder) and (address := _wait_until_ready(folder)):
            return address
        _start(folder, server_executable(say))
        if address := _wait_until_ready(folder):
            return address
        raise _start_error(folder)


def _leave(folder: Path, lock_fd: int) -> None:
    users = folder / _USERS_LOCK
    os.close(lock_fd)
    with suppress(FileNotFoundError), locked(folder / _START_STOP_LOCK):
        try:
            with locked(users, fcntl.LOCK_EX | fcntl.LOCK_NB):
                _stop(folder)
        except BlockingIOError:
            # Either others remain, and this returns at once, or the keeper is stopping the server.
            with locked(users, fcntl.LOCK_SH):
                pass


def _is_running(folder: Path) -> bool:
    return is_held(folder / _RUNNING_LOCK)


def _start(folder: Path, executable: Path) -> None:
    address = _choose_address(folder)
    (folder / _ADDRESS).write_text(str(address))
    options = {**_OPTIONS, "unixsocket": str(address)}
    server = [str(executable), *(word for name, value in options.items() for word in (f"--{name}", value))]
    script = str(Path(__file__).with_name("keeper.py"))
    temporary = "" if address.parent == folder else str(address.parent)
    with locked(folder / _RUNNING_LOCK) as running_fd, (folder / _LOG).open("wb") as log:
        os.ftruncate(running_fd, 0)
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", script, _USERS_LOCK, str(running_fd), temporary, *server],
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},  # The server refuses to start under a locale that is missing.
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[running_fd],
            start_new_session=True,
        )
    threading.Thread(target=keeper.wait, name="reap-keeper", daemon=True).start()


def _wait_until_ready(folder: Path) -> Path | None:
    """The socket, once the server answers on it; None if the server ends first."""
    address = Path((folder / _ADDRESS).read_text())
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while _is_running(folder):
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


def _start_error(folder: Path) -> OkstraError:
    lines = (folder / _LOG).read_text(errors="replace").strip().splitlines()[-4:]
    return OkstraError(
        "The embedded server did not start. Its log ends:\n"
        + "".join(f"  {line}\n" for line in lines)
        + f"Its data is in {folder}. Mend what the log names, or choose another state_dir."
    )


def _stop(folder: Path) -> None:
    """Returns when the server and its keeper are gone. Works when the keeper was killed, too."""
    deadline = time.monotonic() + STOP_GRACE_SECONDS
    sent = None
    while _is_running(folder):
        due = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
        if due != sent and (pid := (folder / _RUNNING_LOCK).read_text()):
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
