"""Landlock: a process gives up every file but those that it names, with no namespace and no privilege."""

from __future__ import annotations

import os
import stat
import struct

from . import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

SCOPES_SIGNALS = 6
_OLDEST = 3  # Linux 6.2. Before it, any file of the user's could still be truncated.

_EXECUTE, _WRITE_FILE, _READ_FILE, _LIST, _REMOVE_FILE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5
_MAKE_CHARACTER_DEVICE, _MAKE_FILE, _MAKE_BLOCK_DEVICE, _TRUNCATE = 1 << 6, 1 << 8, 1 << 11, 1 << 14
_EVERYTHING = (1 << 15) - 1
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_ASK_VERSION = _PATH_BENEATH = 1


def version() -> int:
    try:
        found = kernel.call("landlock_create_ruleset", 0, 0, _ASK_VERSION)
    except OSError:
        raise OSError("this kernel, or the container's seccomp profile, offers no Landlock") from None
    if found < _OLDEST:
        raise OSError(f"this kernel's Landlock is version {found}, and that of Linux 6.2 is needed")
    return found


def restrict(
    readable: Iterable[str], listable: Iterable[str], writable: Iterable[str], shared: Iterable[str]
) -> None:
    """In a `shared` folder it may use the files whose names it knows, but not list them."""
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version() >= SCOPES_SIGNALS else 0
    handled = struct.pack("QQQ", _EVERYTHING, 0, scopes)
    rules = kernel.call("landlock_create_ruleset", handled, len(handled), 0)
    for paths, rights in (
        (readable, _EXECUTE | _READ_FILE | _LIST),
        (listable, _LIST),
        (writable, _EVERYTHING & ~_MAKE_CHARACTER_DEVICE & ~_MAKE_BLOCK_DEVICE),
        (shared, _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_FILE | _REMOVE_FILE),
    ):
        for path in paths:
            try:
                _grant(rules, path, rights)
            except (FileNotFoundError, PermissionError):
                continue
    kernel.forgo_new_privileges()
    kernel.drop_capabilities()
    kernel.call("landlock_restrict_self", rules, 0)
    os.close(rules)


def _grant(rules: int, path: str, rights: int) -> None:
    place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if not stat.S_ISDIR(os.fstat(place).st_mode):
            rights &= _OF_A_FILE
        kernel.call("landlock_add_rule", rules, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
    finally:
        os.close(place)
