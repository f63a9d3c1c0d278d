"""The paths that a patch names, and which of them are tests."""

import os
import re

_TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata|__snapshots__)/"
    r"|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py|pytest\.ini)$"
    r"|[._-](tests?|spec)\.\w+$"
    r"|[a-z0-9](Tests?|Spec)\.\w+$"
)
_RENAME = re.compile(rb"\nrename from (.+)\nrename to (.+)")
_ESCAPES = {b"a": 7, b"b": 8, b"t": 9, b"n": 10, b"v": 11, b"f": 12, b"r": 13}


def is_test(path: str) -> bool:
    # The pattern is slow, and a patch may have thousands of paths.
    return ("est" in path or "pec" in path or "__snap" in path) and bool(_TEST_FILE.search(path))


def paths_in(head: bytes) -> tuple[str, str]:
    """A file's old and new path, from what git writes above its hunks."""
    if moved := _RENAME.search(head):
        return _unquoted(moved[1]), _unquoted(moved[2])
    names = head.partition(b"\n")[0].removeprefix(b"diff --git ")
    same = _unquoted(names[: len(names) // 2]).removeprefix("a/")
    return same, same


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescaped, name[1:-1])
    return os.fsdecode(name)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if len(code) == 3 else _ESCAPES.get(code, code[0])])
