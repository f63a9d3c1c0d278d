"""The parent's side of loopback.py: it makes the command's sockets and connections."""

import errno
import fcntl
import os
import select
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

from . import kernel
from .seccomp import ALL_BITS

_RECEIVE, _ANSWER, _GIVE = 0xC0502100, 0xC0182101, 0x40182103
_QUESTION, _REPLY, _GIFT = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI"), struct.Struct("QIIII")
_GO_ON = _IN_PLACE = 1
_AS_RESULT = 2
_LISTENING = "0A"
_CONNECT_SECONDS = 10


class Answerer:
    def __init__(self, questions: int, folders: Sequence[str], proxy_port: int) -> None:
        self._questions, self._folders, self._proxy_port = questions, folders, proxy_port
        self._own_sockets: set[str] = set()

    def answer(self) -> None:
        question = bytearray(_QUESTION.size)
        poller = select.poll()
        poller.register(self._questions, select.POLLIN)
        if not any(events & select.POLLIN for _, events in poller.poll(0)):
            return  # The last process has gone, and an older kernel would wait for ever.
        with suppress(OSError):  # The one who asked has died.
            fcntl.ioctl(self._questions, _RECEIVE, question)
            ticket, pid, _, number, _, _, first, second, third, *_ = _QUESTION.unpack(question)
            try:
                if number == kernel.number_of("socket"):
                    self._give_socket(ticket, first & ALL_BITS, second)
                elif number == kernel.number_of("connect"):
                    self._connect(ticket, pid, first & ALL_BITS, _memory_of(pid, second, min(third, 128)))
                elif _is_ours(struct.unpack("i", struct.pack("I", first & ALL_BITS))[0]):
                    self._reply(ticket, flags=_GO_ON)
                else:
                    self._reply(ticket, errno.EPERM)
            except (OSError, ValueError, OverflowError, struct.error) as error:
                self._reply(ticket, getattr(error, "errno", None) or errno.EINVAL)

    def _reply(self, ticket: int, error: int = 0, flags: int = 0) -> None:
        fcntl.ioctl(self._questions, _ANSWER, bytearray(_REPLY.pack(ticket, 0, -error, flags)))

    def _give(self, ticket: int, given: socket.socket, manner: int, place: int, flags: int) -> None:
        given.setblocking(not flags & os.O_NONBLOCK)
        gift = _GIFT.pack(ticket, manner, given.fileno(), place, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._questions, _GIVE, bytearray(gift))

    def _give_socket(self, ticket: int, family: int, flags: int) -> None:
        with _loopback_socket(family) as made:
            self._own_sockets.add(str(os.fstat(made.fileno()).st_ino))
            self._give(ticket, made, _AS_RESULT, 0, flags)

    def _connect(self, ticket: int, pid: int, place: int, address: bytes) -> None:
        with open(f"/proc/{pid}/fdinfo/{place}") as facts:
            flags = next(int(line.split()[1], 8) for line in facts if line.startswith("flags:"))
        (family,) = struct.unpack_from("H", address)
        connect = self._to_file if family == socket.AF_UNIX else self._to_port
        with connect(pid, family, address[2:]) as connected:
            self._give(ticket, connected, _IN_PLACE, place, flags)
        self._reply(ticket)

    def _to_port(self, pid: int, family: int, address: bytes) -> socket.socket:
        host = socket.inet_ntop(family, address[2:6] if family == socket.AF_INET else address[6:22])
        (port,) = struct.unpack_from("!H", address)
        plain = host.removeprefix("::ffff:")
        if not (plain.startswith("127.") or plain in ("0.0.0.0", "::", "::1")):
            raise OSError(errno.ENETUNREACH, host)
        if not ((plain, port) == ("127.0.0.1", self._proxy_port) or self._listens_alone(port)):
            raise OSError(errno.ECONNREFUSED, host)
        made = _loopback_socket(family)
        # The options of the one it replaces are lost.
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _connected(made, (host, port))

    def _listens_alone(self, port: int) -> bool:
        listeners = set()
        for table in ("/proc/net/tcp", "/proc/net/tcp6"):
            with suppress(FileNotFoundError), open(table) as lines:
                rows = map(str.split, lines)
                listeners |= {
                    row[9] for row in rows if row[3] == _LISTENING and row[1].endswith(f":{port:04X}")
                }
        return bool(listeners) and listeners <= self._own_sockets

    def _to_file(self, pid: int, family: int, address: bytes) -> socket.socket:
        if not (name := os.fsdecode(address.partition(b"\0")[0])):
            raise OSError(errno.ECONNREFUSED, "an abstract name")
        file = os.open(os.path.join(f"/proc/{pid}/cwd", name), os.O_PATH)
        try:
            held = f"/proc/self/fd/{file}"  # By its descriptor, so that no link can be changed meanwhile.
            if not any(os.readlink(held).startswith(f"{folder}/") for folder in self._folders):
                raise OSError(errno.EACCES, name)
            return _connected(socket.socket(family), held)
        finally:
            os.close(file)


def _loopback_socket(family: int) -> socket.socket:
    """Once a socket is bound to a device, only a privileged process can unbind it."""
    made = socket.socket(family)
    made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return made


def _connected(made: socket.socket, address: tuple[str, int] | str) -> socket.socket:
    made.settimeout(_CONNECT_SECONDS)
    made.connect(address)
    return made


def _memory_of(pid: int, start: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, start)


def _is_ours(target: int) -> bool:
    """Whether `kill` may have this process or group, on a kernel whose Landlock leaves signals alone."""
    if target in (0, -1):
        return target == 0
    pid = abs(target)
    try:
        while pid > 1:
            if (pid := kernel.parent_of(pid)) == os.getpid():
                return True
    except FileNotFoundError:
        return True  # It has gone, which the kernel will say.
    return False
