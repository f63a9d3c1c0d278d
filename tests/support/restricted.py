"""Runs a command under the limits of a container. Usage: python restricted.py [--no-landlock] COMMAND...

It is not root, has no capabilities and can gain none, and cannot make a user namespace. Like Docker's default
seccomp profile, it is also refused `pidfd_getfd`, `io_uring` and the keyrings.
"""

import ctypes
import errno
import os
import struct
import sys

PREFIX = [sys.executable, "-I", "-S", __file__]
WITHOUT_ANY_SANDBOX = [*PREFIX, "--no-landlock"]
USER = 10001

_NEW_USER_NAMESPACE, _NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 0x10000000, 38, 22, 2
_KEYRINGS = {"x86_64": (248, 249, 250), "aarch64": (217, 218, 219)}
_IO_URING, _PIDFD_GETFD, _LANDLOCK = 425, 438, 444


def _write(path, text):
    with open(path, "w") as file:  # noqa: PTH123
        file.write(text)


def _refuse(libc, numbers):
    code = [(0x20, 0, 0, 0)]
    for number in numbers:
        code += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.ENOSYS)]
    code.append((0x06, 0, 0, 0x7FFF0000))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    assert (
        libc.prctl(_SET_SECCOMP, _FILTER, struct.pack("HP", len(code), ctypes.addressof(program)), 0, 0) == 0
    )


def main(command):
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    assert libc.unshare(_NEW_USER_NAMESPACE) == 0, (
        "these tests need user namespaces, to forbid them within one"
    )
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{USER} {user} 1")
    _write("/proc/self/gid_map", f"{USER} {group} 1")
    _write("/proc/sys/user/max_user_namespaces", "0")
    assert libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    refused = [*_KEYRINGS[os.uname().machine], _IO_URING, _PIDFD_GETFD]
    if command[0] == "--no-landlock":
        command, refused = command[1:], [*refused, _LANDLOCK]
    _refuse(libc, refused)
    os.execvp(command[0], command)  # Whoever is not root loses the namespace's capabilities here.


if __name__ == "__main__":
    main(sys.argv[1:])
