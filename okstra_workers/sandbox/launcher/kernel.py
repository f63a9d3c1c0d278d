"""The system calls of Linux that Python does not wrap."""

import ctypes
import os
import struct

# For each processor: its number in the audit system, and its column in the table below.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_NUMBERS = {
    "socket": (41, 198),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "socketpair": (53, 199),
    "kill": (62, 129),
    "capset": (126, 91),
    "prctl": (157, 167),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "sendmmsg": (307, 269),
    "seccomp": (317, 277),
    "io_uring_setup": (425, 425),
    "landlock_create_ruleset": (444, 444),
    "landlock_add_rule": (445, 445),
    "landlock_restrict_self": (446, 446),
}
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 36, 38
_CAPABILITIES_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def machine() -> tuple[int, int]:
    if (name := os.uname().machine) not in MACHINES:
        raise OSError(f"it does not know the system calls of {name}")
    return MACHINES[name]


def number_of(name: str) -> int:
    return _NUMBERS[name][machine()[1]]


def call(name: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number_of(name), *arguments)]
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def forgo_new_privileges() -> None:
    call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def drop_capabilities() -> None:
    call("capset", struct.pack("Ii", _CAPABILITIES_VERSION_3, 0), bytes(24))


def adopt_orphans() -> None:
    call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def parent_of(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as facts:
        return int(facts.read().rpartition(b")")[2].split()[1])
