"""A loopback of a command's own, where there is no namespace to give it one.

Landlock tells sockets apart by port at best. So the command makes no TCP socket and no connection itself:
seccomp asks its parent, which puts one in its hands if the other end is the command's own, or the proxy. The
parent never lets a call go on that it judged by the command's memory, which could change meanwhile.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import os
import select
import struct

from . import kernel, landlock, seccomp
from .seccomp import ALL_BITS, ALLOW, ASK, REFUSE, UNKNOWN, UNSUPPORTED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import NoReturn

    from .seccomp import Rule

_TYPE_BITS, _FAST_OPEN = 0xF, 0x20000000
_DESCRIPTOR = struct.Struct("i")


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
        theirs.sendmsg(
            [b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(seccomp.install(rules)))]
        )
        become_command()
    theirs.close()
    ended, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(command, received))
    poller, answerer = select.poll(), None
    poller.register(ended, select.POLLIN)
    for *_, given in ours.recvmsg(1, socket.CMSG_LEN(_DESCRIPTOR.size))[1]:
        poller.register(_DESCRIPTOR.unpack(given)[0], select.POLLIN)
    while True:
        _exit_with(command)
        for ready, events in poller.poll():
            if ready == ended:
                os.read(ended, 512)
            elif events & select.POLLIN:
                from .answerer import Answerer

                answerer = answerer or Answerer(ready, paths["writable"], proxy_port)
                answerer.answer()


def _exit_with(command: int) -> None:
    """Returns while the command runs."""
    while (child := os.waitpid(-1, os.WNOHANG))[0]:
        if child[0] == command:
            _end_leftovers()
            code = os.waitstatus_to_exitcode(child[1])
            os._exit(code if code >= 0 else 128 - code)


def _end_leftovers() -> None:
    """As in a namespace, nothing outlives its command. It could swap a file that a tool has checked."""
    while True:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                if kernel.parent_of(pid) == os.getpid():
                    os.kill(pid, signal.SIGKILL)
            except OSError:
                continue
