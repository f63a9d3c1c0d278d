"""The guard: a tiny script that outlives its worker just long enough to kill what the worker started.

One guard runs per worker, as `python -I -S guard.py`, and forks a keeper for each socket that it is
sent. A keeper runs one program at a time and is then reused. On Linux it is a subreaper, so no
descendant can leave it, and the end of its socket tells it that the worker is gone.

Every keeper is a copy of this process, so it imports only a few modules of the standard library.
"""

import gc
import marshal
import os
import select
import signal
import socket
import struct
import sys
import time

GRACE_SECONDS = 1.0

# To a keeper: RUN with the three standard streams, a length and the request; then perhaps TERMINATE or KILL.
RUN, TERMINATE, KILL = b"R", b"T", b"K"
LENGTH = struct.Struct("!I")
# From a keeper: REFUSED with an errno; or STARTED with the pid, then EXITED once the whole tree is gone.
REFUSED, STARTED, EXITED = b"E", b"P", b"X"
REPLY = struct.Struct("!ci")

_KILL_SECONDS = 5.0  # A process stuck in the kernel must not hold its slot for ever.
_PR_SET_CHILD_SUBREAPER = 36
_CATCHABLE = [int(number) for number in signal.Signals if number not in (signal.SIGKILL, signal.SIGSTOP)]

if sys.platform == "linux" and __name__ == "__main__":
    import ctypes

    _prctl = ctypes.CDLL(None).prctl


def receive(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := channel.recv(size - len(data))):
            raise ConnectionResetError("the other end has gone")
        data += part
    return data


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib would weigh on every keeper
            return file.readall()
    except OSError:
        return b""


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208
    except OSError:
        return []
    return [
        int(child) for thread in threads for child in _read(f"/proc/{pid}/task/{thread}/children").split()
    ]


def _children_by_parent() -> dict[int, list[int]]:
    """The whole process table, for kernels that do not list a process's children."""
    if sys.platform == "linux":
        stats = ((name, _read(f"/proc/{name}/stat")) for name in os.listdir("/proc") if name.isdigit())  # noqa: PTH208
        rows = [(int(name), int(stat.rpartition(b")")[2].split()[1])) for name, stat in stats if stat]
    else:
        with os.popen("/bin/ps -A -o pid= -o ppid=") as listing:
            rows = [(int(line.split()[0]), int(line.split()[1])) for line in listing]
    table: dict[int, list[int]] = {}
    for pid, parent in rows:
        table.setdefault(parent, []).append(pid)
    return table


def descendants(root: int, spared: frozenset[int] = frozenset()) -> list[int]:
    listed = os.access(f"/proc/{root}/task/{root}/children", os.R_OK)
    children = _listed_children if listed else _children_by_parent().get
    found = [root]
    for pid in found:
        found.extend(child for child in children(pid) or () if child not in spared)
    return found[1:]


def _send_signal(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            continue


def _adopt_orphans() -> int:
    """Become the parent of every orphan below. Returns a pipe that is readable after a child has ended."""
    if sys.platform == "linux":
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ended, wake = os.pipe()
    os.set_blocking(wake, False)
    if (inherited := signal.set_wakeup_fd(wake, warn_on_full_buffer=False)) != -1:
        os.close(inherited)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return ended


class _Tree:
    """One program and all that it starts."""

    def __init__(self, pid: int, child_ended: int) -> None:
        self.pid = pid
        self.child_ended = child_ended
        self.exit_code: int | None = None

    def reap(self) -> bool:
        """Collect the dead, and tell whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def wait(self, seconds: float | None, *others: int) -> list[int]:
        ready: list[int] = select.select([self.child_ended, *others], [], [], seconds)[0]
        if self.child_ended in ready:
            os.read(self.child_ended, 512)
        return ready

    def end(self, grace: float) -> None:
        # Without a subreaper, orphans can be found only by their group, or before their parents die.
        strays = [] if sys.platform == "linux" else [-self.pid]
        if self.reap() and grace:
            members = descendants(os.getpid())
            strays += members if strays else []
            _send_signal(members, signal.SIGTERM)
            deadline = time.monotonic() + grace
            while self.reap() and (left := deadline - time.monotonic()) > 0:
                self.wait(left)
        deadline = time.monotonic() + _KILL_SECONDS
        while self.reap() and time.monotonic() < deadline:
            _send_signal([*descendants(os.getpid()), -self.pid], signal.SIGKILL)
            self.wait(0.02)
        _send_signal(strays, signal.SIGKILL)


def remove_litter(patterns: list[bytes]) -> None:
    """The folders that match, and each one's parent if that is then empty."""
    for pattern in patterns:
        import glob
        import shutil
        from contextlib import suppress

        for folder in glob.glob(pattern):  # noqa: PTH207
            shutil.rmtree(os.fsdecode(folder), ignore_errors=True)
            with suppress(OSError):
                os.rmdir(os.path.dirname(folder))  # noqa: PTH106, PTH120


def _spawn(start: tuple[bytes, list[bytes], dict[bytes, bytes], bytes], streams: list[int]) -> int:
    executable, argv, env, cwd = start
    try:
        for stream in streams:
            os.set_inheritable(stream, False)
        os.chdir(cwd)
        actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        return os.posix_spawn(executable, argv, env, file_actions=actions, setpgroup=0, setsigdef=_CATCHABLE)
    finally:
        os.chdir("/")
        for stream in streams:
            os.close(stream)


def _run_to_end(tree: _Tree, channel: socket.socket) -> None:
    grace = 0.0
    try:
        channel.sendall(REPLY.pack(STARTED, tree.pid))
        order = None
        while order is None and tree.exit_code is None:
            if channel.fileno() in tree.wait(None, channel.fileno()):
                order = receive(channel, 1)
            tree.reap()
        grace = 0.0 if order == KILL else GRACE_SECONDS
    finally:
        tree.end(grace)
    channel.sendall(REPLY.pack(EXITED, -signal.SIGKILL if tree.exit_code is None else tree.exit_code))


def _serve_as_keeper(channel: socket.socket) -> None:
    child_ended = _adopt_orphans()
    while True:
        order, streams, _, _ = socket.recv_fds(channel, 1, 3)
        if not order:
            return
        if order != RUN:
            continue  # A stop that crossed the program's own exit.
        start, litter = marshal.loads(receive(channel, LENGTH.unpack(receive(channel, LENGTH.size))[0]))
        try:
            pid = _spawn(start, streams)
        except (OSError, ValueError) as error:
            channel.sendall(REPLY.pack(REFUSED, getattr(error, "errno", 0)))
            continue
        try:
            _run_to_end(_Tree(pid, child_ended), channel)
        except OSError:  # The worker has gone.
            remove_litter(litter)
            raise


def _fork_keeper(channel: int, guards_pipe: int) -> int:
    if pid := os.fork():
        os.close(channel)
        return pid
    try:
        os.close(guards_pipe)
        os.dup2(1, 0)  # Drops the guard's socket, and keeps a received stream off the standard numbers.
        os.set_inheritable(channel, False)
        _serve_as_keeper(socket.socket(fileno=channel))
    finally:
        os._exit(0)


def _reap_keepers(keepers: set[int]) -> None:
    """Collect the dead. What a killed keeper left behind has come to the guard, and dies here."""
    killed = False
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            keepers.discard(ended[0])
            killed = killed or ended[1] != 0
    except ChildProcessError:
        return
    if killed:
        _send_signal(descendants(os.getpid(), frozenset(keepers)), signal.SIGKILL)


def main() -> None:
    # Only the worker's end ends the guard: a signal sent to a whole service must not disarm it first.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    gc.disable()  # A collection would copy the pages that keepers share.
    control = socket.socket(fileno=0)
    child_ended = _adopt_orphans()
    watched = [child_ended, 0]
    keepers: set[int] = set()
    while 0 in watched or keepers:
        if child_ended in select.select(watched, [], [])[0]:
            os.read(child_ended, 512)
            _reap_keepers(keepers)
            continue
        order, channels, _, _ = socket.recv_fds(control, 1, 1)
        keepers.update(_fork_keeper(channel, child_ended) for channel in channels)
        if not order:
            watched.remove(0)
    os._exit(0)


if __name__ == "__main__":
    main()
