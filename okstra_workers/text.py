"""Reading text as editors and shells save it."""

import codecs
import os
import re
from pathlib import Path

from okstra_workers.model.errors import InvalidInput, Problem

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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


def decode(content: bytes, summary: str, errors: str = "strict") -> str:
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        problem = Problem(f"line {line}", f"is not {encoding.upper()} text; save the file as UTF-8")
        raise InvalidInput(summary, [problem]) from None
    return text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    # Without a mark, the zero half of the opening ASCII character tells the byte order.
    if content[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if content[1:2] == b"\0" else "utf-8"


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
