"""Reading text as editors and shells save it."""

import math
import os
import re
from pathlib import Path

from okstra_workers.model.errors import InvalidInput, Problem

WINDOWS_1252 = "cp1252"
# In the order of trust. UTF-32 and UTF-16 fit only where a byte order mark names them.
_UNICODE = ["utf_32", "utf_16", "utf_8"]
# Korean or Russian names in a table score above this when read as Windows-1252, and Western ones near 0.
_MOST_CHAOS = 0.25


def read_bytes(path: Path, what: str, limit: int) -> bytes:
    """At most one byte past the limit, so that an endless file ends."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except FileNotFoundError:
        raise InvalidInput(f"The {what} {path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InvalidInput(f"The {what} {path} is a folder. Name a file.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read the {what} {path}: {error.strerror}.") from None


def encoding_of(content: bytes, *, or_windows_1252: bool = False) -> str:
    """UTF-8 where nothing fits, so that decoding says where the fault is."""
    from charset_normalizer import from_bytes

    names = [*_UNICODE, WINDOWS_1252] if or_windows_1252 else _UNICODE
    # The library's own threshold and ranking would take some valid UTF-8, such as "£3", for Windows-1252.
    matches = from_bytes(content, cp_isolation=names, threshold=math.inf, preemptive_behaviour=False)
    fitting = (m.encoding for m in matches if m.encoding in _UNICODE or m.chaos < _MOST_CHAOS)
    return min(fitting, key=names.index, default="utf_8")


def decode(content: bytes, summary: str, *, encoding: str | None = None, errors: str = "strict") -> str:
    """The text, with plain line ends. Raises InvalidInput, with the line of the first byte that is none."""
    encoding = encoding or encoding_of(content)
    try:
        text = content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        raise _not_text(summary, content[: error.start].decode(encoding), "is not UTF-8 text") from None
    if "\0" in text and errors == "strict":
        cause = "holds a NUL, as a binary file or UTF-16 without a byte order mark does"
        raise _not_text(summary, text.partition("\0")[0], cause)
    return text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _not_text(summary: str, before: str, cause: str) -> InvalidInput:
    line = before.count("\n") + 1
    return InvalidInput(summary, [Problem(f"line {line}", f"{cause}; save the file as UTF-8")])


def pasting_hint(text: str, line: int) -> str:
    """What pasted text brought along that explains a syntax error on this line, if anything."""
    lines = text.split("\n")[:line]
    if lines and lines[-1].lstrip().startswith("```"):
        return "remove the Markdown fence (```)"
    # YAML notices such a space only on a later line.
    for number, content in list(enumerate(lines, 1))[-2:]:
        if re.search(r"(^|[:=,-]) *[\u00a0\u202f\u3000]|[\u00a0\u202f\u3000] *=", content):
            return f"replace the no-break or wide space on line {number} with a plain one"
    return ""


def absolute(path: str, folder: Path) -> str:
    """Links are not followed: a virtual environment's python must keep its own path."""
    return str((folder / os.path.expanduser(path)).absolute())  # noqa: PTH111 (Path's raises on ~nobody)
