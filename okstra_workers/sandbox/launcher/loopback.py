"""A loopback of a command's own, where there is no namespace to give it one.

Landlock tells sockets apart by port at best. So the command makes no TCP socket and no connection itself:
seccomp asks its parent, which puts one in its hands if the other end is the command's own, or the proxy. The
parent never lets a call go on that it judged by the command's memory, which could change meanwhile.
"""

import errno
import fcntl
import os
import select
import signal
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from . import kernel, landlock, seccomp
from .seccomp import ALL_BITS, ALLOW, ASK, REFUSE, UNKNOWN, UNSUPPORTED, Rule

_RECEIVE, _ANSWER, _GIVE = 0xC0502100, 0xC0182101, 0x40182103
_QUESTION, _REPLY, _GIFT = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI"), struct.Struct("QIIII")
_GO_ON = _IN_PLACE = 1
_AS_RESULT = 2
_TYPE_BITS, _FAST_OPEN = 0xF, 0x20000000
_LISTENING = "0A"
_CONNECT_SECONDS = 10


def _rules() -> list[Rule]:
    def kind(family: int, type_: int) -> list[seccomp.Condition]:
        return [(0, ALL_BITS, family), (1, _TYPE_BITS, type_)]

    # Not datagrams, which name their receiver without a connect.
    local = [kind(socket.AF_UNIX, type_) for type_ in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)]
    sending = (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
    return [
        *seccomp.NO_KEYRINGS,
        *((name, conditions, ALLOW) for name in ("socket", "socketpair") for conditions in local),
        ("socket", [(0, ALL_BITS, socket.AF_NETLINK), (2, ALL_BITS, socket.NETLINK_ROUTE)], ALLOW),
        *(("socket", kind(family, socket.SOCK_STREAM), ASK) for family in (socket.AF_INET, socket.AF_INET6)),
        ("socket", (), REFUSE),
        ("socketpair", (), REFUSE),
        ("connect", (), ASK),
        # Three ways to connect without being asked.
        *((name, [(place, _FAST_OPEN, _FAST_OPEN)], UNSUPPORTED) for name, place in sending),
        ("io_uring_setup", (), UNKNOWN),
        ("seccomp", [(1, seccomp.NEW_LISTENER, seccomp.NEW_LISTENER)], REFUSE),
        ("kill", (), ALLOW if landlock.version() >= landlock.SCOPES_SIGNALS else ASK),
    ]


def run_behind(become_command: Callable[[], NoReturn], proxy_port: int, **paths: Sequence[str]) -> NoReturn:
    """Starts the command, answers for it while it runs, and exits as it does. `paths` are Landlock's."""
    rules = _rules()
    kernel.adopt_orphans()  # Only an ancestor may read a process's memory.
    ours, theirs = socket.socketpair()
    if not (command := os.fork()):
        os.setsid()
        landlock.restrict(**paths)
        socket.send_fds(theirs, [b"."], [seccomp.install(rules)])
        become_command()
    theirs.close()
    ended, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(command, received))
    questions = socket.recv_fds(ours, 1, 1)[1]
    answerers = {each: _Answerer(each, paths["writable"], proxy_port) for each in questions}
    while True:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == command:
                _end_leftovers()
                code = os.waitstatus_to_exitcode(child[1])
                os._exit(code if code >= 0 else 128 - code)
        for ready in select.select([ended, *answerers], [], [])[0]:
            if ready == ended:
                os.read(ended, 512)
            else:
                answerers[ready].answer()


def _end_leftovers() -> None:
    """As in a namespace, nothing outlives its command. It could swap a file that a tool has checked."""
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as facts:
                    if int(facts.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(pid, signal.SIGKILL)


class _Answerer:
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
            with open(f"/proc/{pid}/stat", "rb") as facts:
                pid = int(facts.read().rpartition(b")")[2].split()[1])
            if pid == os.getpid():
                return True
    except FileNotFoundError:
        return True  # It has gone, which the kernel will say.
    return False
