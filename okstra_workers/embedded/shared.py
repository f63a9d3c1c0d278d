"""One private server for a state folder, shared by the commands that run at once.

Each user holds `users.lock` shared. Users join and leave one at a time, under the start-stop lock.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.embedded import launch
from okstra_workers.embedded.executable import server_executable
from okstra_workers.model.errors import InvalidInput
from okstra_workers.process.locks import locked, open_lock

_START_STOP_LOCK = "door.lock"


@dataclass(frozen=True)
class Server:
    url: str
    lock_fd: int
    """A process that inherits this descriptor counts as a user for as long as it keeps it open."""


@contextmanager
def shared_server(state_dir: Path, say: Callable[[str], None]) -> Iterator[Server]:
    try:
        folder = _private_folder(state_dir)
        lock_fd = open_lock(folder / launch.USERS_LOCK)
    except OSError as error:
        raise InvalidInput(
            f"Cannot keep the server's data in {state_dir}: {error.strerror}. "
            "Set state_dir to a folder that you can write."
        ) from error
    try:
        yield Server(f"unix://{_join(folder, lock_fd, say)}", lock_fd)
    finally:
        _leave(folder, lock_fd)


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
        if launch.is_running(folder) and (address := launch.wait_until_ready(folder)):
            return address
        launch.start(folder, server_executable(say))
        if address := launch.wait_until_ready(folder):
            return address
        raise launch.start_error(folder)


def _leave(folder: Path, lock_fd: int) -> None:
    users = folder / launch.USERS_LOCK
    os.close(lock_fd)
    with suppress(FileNotFoundError), locked(folder / _START_STOP_LOCK):
        try:
            with locked(users, fcntl.LOCK_EX | fcntl.LOCK_NB):
                launch.stop(folder)
        except BlockingIOError:
            # Either others remain, and this returns at once, or the keeper is stopping the server.
            with locked(users, fcntl.LOCK_SH):
                pass
