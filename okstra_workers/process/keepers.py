"""The worker's side of the guard: start it when first needed, and lend its keepers to threads.

Keepers are reused: with a new one for each call, 500 packets at once take 24% longer.
"""

import atexit
import errno
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from okstra_workers.process import guard

_MAX_IDLE, _ALWAYS_IDLE = 32, 4
_TRIES = 3
_INTERPRETER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def encode_request(
    executable: str, argv: Sequence[str], env: Mapping[str, str], cwd: os.PathLike[str], litter: Sequence[str]
) -> bytes:
    """As bytes, because the guard's locale is not the worker's."""
    encode = os.fsencode
    variables = {encode(name): encode(value) for name, value in env.items()}
    start = encode(executable), [encode(word) for word in argv], variables, encode(cwd)
    request = marshal.dumps((start, [encode(pattern) for pattern in litter]))
    return guard.RUN + guard.LENGTH.pack(len(request)) + request


def read_reply(keeper: socket.socket) -> tuple[bytes, int]:
    kind, number = guard.REPLY.unpack(guard.receive(keeper, guard.REPLY.size))
    return kind, number


class Keepers:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._guard: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._idle: list[socket.socket] = []
        self._fewest_idle = 0
        self._open: set[socket.socket] = set()

    def start(self, request: bytes, streams: Sequence[int]) -> tuple[socket.socket, int]:
        """Start a program. Returns its keeper's socket and its pid."""
        for tried in range(_TRIES):
            keeper = self._borrow(fresh=tried > 0)
            try:
                if rest := request[socket.send_fds(keeper, [request], streams) :]:
                    keeper.sendall(rest)
                kind, number = read_reply(keeper)
            except OSError:
                self.discard(keeper)  # It was killed while idle, or its guard was.
                continue
            except BaseException:
                self.discard(keeper)
                raise
            if kind == guard.STARTED:
                return keeper, number
            self.give_back(keeper)
            raise OSError(number or errno.EINVAL, os.strerror(number or errno.EINVAL))
        raise OSError(errno.EAGAIN, "the process guard does not start")

    def give_back(self, keeper: socket.socket) -> None:
        with self._lock:
            if len(self._idle) < _MAX_IDLE:
                self._idle.append(keeper)
                return
        self.discard(keeper)

    def retire_unused(self) -> None:
        """End those that no call has needed since the last time. Each takes a megabyte."""
        with self._lock:
            count = max(0, min(self._fewest_idle, len(self._idle) - _ALWAYS_IDLE))
            unused, self._idle = self._idle[:count], self._idle[count:]
            self._fewest_idle = len(self._idle)
        for keeper in unused:
            self.discard(keeper)

    def discard(self, keeper: socket.socket) -> None:
        """The keeper kills whatever it still runs, and exits."""
        with self._lock:
            self._open.discard(keeper)
        keeper.close()

    def close(self) -> None:
        """End every keeper and the guard, so that nothing is left when this process has exited."""
        with self._lock:
            for channel in self._open:
                with suppress(OSError):
                    channel.shutdown(socket.SHUT_RDWR)
            self._retire_guard()

    def disown(self) -> None:
        """After a fork: copies of the sockets would hide the parent's death from its keepers."""
        for channel in (*self._open, self._control):
            if channel:
                channel.close()
        self._reset()

    def _borrow(self, fresh: bool) -> socket.socket:
        with self._lock:
            if self._idle and not fresh:
                self._fewest_idle = min(self._fewest_idle, len(self._idle) - 1)
                return self._idle.pop()
            ours, theirs = _socket_pair()
            with theirs:
                try:
                    socket.send_fds(self._control or self._start_guard(), [guard.RUN], [theirs.fileno()])
                except OSError:
                    self._retire_guard()
                    socket.send_fds(self._start_guard(), [guard.RUN], [theirs.fileno()])
            self._open.add(ours)
            return ours

    def _start_guard(self) -> socket.socket:
        ours, theirs = _socket_pair()
        with theirs:
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ},
                start_new_session=True,  # Out of reach of Ctrl-C and of a kill of the worker's group.
            )
        self._control = ours
        return ours

    def _retire_guard(self) -> None:
        if self._control and self._guard:
            self._control.close()
            with suppress(subprocess.TimeoutExpired):
                self._guard.wait(2 * guard.GRACE_SECONDS)
        self._control = self._guard = None


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # Whatever default timeout a library has set.
    return pair


KEEPERS = Keepers()
atexit.register(KEEPERS.close)
os.register_at_fork(after_in_child=KEEPERS.disown)
