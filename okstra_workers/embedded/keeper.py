"""Runs the server, and stops it once nobody holds the users' lock, even if they were all killed.

Usage: keeper.py USERS_LOCK RUNNING_FD SOCKET_FOLDER_TO_REMOVE SERVER_ARGV...
It lives as long as the server and runs without site-packages, so it imports next to nothing.
"""

import _thread
import fcntl
import os
import sys
import time

STOP_GRACE_SECONDS = 30
SIGKILL, SIGTERM = 9, 15


def stop_when_unused(users_lock: str, server_pid: int) -> None:
    # Held until this process ends: whoever arrives meanwhile waits, then starts a new server.
    fcntl.flock(os.open(users_lock, os.O_RDWR), fcntl.LOCK_EX)
    os.kill(server_pid, SIGTERM)
    time.sleep(STOP_GRACE_SECONDS)
    os.kill(server_pid, SIGKILL)


def main(users_lock: str, running_fd: str, socket_folder: str, *argv: str) -> None:
    server_pid = os.posix_spawn(argv[0], argv, os.environ)
    os.pwrite(int(running_fd), str(server_pid).encode(), 0)
    _thread.start_new_thread(stop_when_unused, (users_lock, server_pid))
    _, status = os.waitpid(server_pid, 0)
    # After a crash the folder stays, so that the next server has the address its users know.
    if socket_folder and status == 0:
        os.rmdir(socket_folder)  # noqa: PTH106


if __name__ == "__main__":
    main(*sys.argv[1:])
