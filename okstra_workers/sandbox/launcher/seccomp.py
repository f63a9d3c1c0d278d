"""Seccomp filters: what becomes of a system call, by its name and its arguments. The first rule decides."""

from __future__ import annotations

import ctypes
import errno
import struct

from . import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Condition = tuple[int, int, int]
    """An argument's place, a mask, and the value of those bits."""
    Rule = tuple[str, Sequence[Condition], int]
    _Instruction = tuple[int, int, int, int]

ALLOW, ASK = 0x7FFF0000, 0x7FC00000
_FAIL_WITH = 0x00050000
REFUSE, UNKNOWN, UNSUPPORTED = (_FAIL_WITH | code for code in (errno.EACCES, errno.ENOSYS, errno.EOPNOTSUPP))
NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
ALL_BITS = 0xFFFFFFFF

_SET_FILTER = 1
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _MACHINE_AT, _ARGUMENTS_AT = 0, 4, 16
_X32_CALLS = 0x40000000
_INSTRUCTION = struct.Struct("HBBI")

# A login may lie in the kernel's keyrings, which no namespace or rule for files hides.
NO_KEYRINGS: list[Rule] = [(name, (), UNKNOWN) for name in ("add_key", "request_key", "keyctl")]


def install(rules: Sequence[Rule]) -> int:
    """Binds this process and all that it starts. Returns the descriptor on which ASK's questions arrive."""
    code = ctypes.create_string_buffer(program := program_of(rules))
    kernel.forgo_new_privileges()
    described = struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(code))
    return kernel.call("seccomp", _SET_FILTER, NEW_LISTENER | _WAIT_KILLABLE, described)


def program_of(rules: Sequence[Rule]) -> bytes:
    instructions = [
        # Calls by another processor's numbers would pass every rule.
        *[(_LOAD, 0, 0, _MACHINE_AT), (_IF_EQUAL, 1, 0, kernel.machine()[0]), (_RETURN, 0, 0, UNKNOWN)],
        *[(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _X32_CALLS), (_RETURN, 0, 0, UNKNOWN)],
        *(instruction for rule in rules for instruction in _compiled(*rule)),
        (_RETURN, 0, 0, ALLOW),
    ]
    return b"".join(_INSTRUCTION.pack(*each) for each in instructions)


def _compiled(name: str, conditions: Sequence[Condition], action: int) -> list[_Instruction]:
    tests = [(_NUMBER_AT, ALL_BITS, kernel.number_of(name))]
    tests += [(_ARGUMENTS_AT + 8 * place, mask, value) for place, mask, value in conditions]
    code: list[_Instruction] = [(_RETURN, 0, 0, action)]
    for offset, mask, value in reversed(tests):
        code[:0] = [(_LOAD, 0, 0, offset), (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(code), value)]
    return code
