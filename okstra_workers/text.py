"""Reading text as editors and shells save it."""

import os
import re
from pathlib import Path
from typing import Any

from okstra_workers.model.errors import InvalidInput, Problem

WINDOWS_1252 = "cp1252"
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_MOST_TOML_STEPS = 10_000_000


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
    if content.isascii() and b"\0" not in content:
        return "utf-8"  # loading the library's models would add a fifth to the time of `status`
    from chardet import detect

    names = [*_UNICODE, WINDOWS_1252] if or_windows_1252 else _UNICODE
    found = detect(
        content,
        max_bytes=len(content),
        include_encodings=names,
        compat_names=False,
        no_match_encoding="utf-8",
    )
    return found["encoding"] or "utf-8"


def decode(content: bytes, summary: str, *, encoding: str | None = None, errors: str = "strict") -> str:
    """The text, with plain line ends. Raises InvalidInput, with the line of the first byte that is none."""
    encoding = encoding or encoding_of(content)
    try:
        text = content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        raise _not_text(summary, content[: error.start].decode(encoding), "is not UTF-8 text") from None
    if "\0" in text and errors == "strict":
        raise _not_text(summary, text.partition("\0")[0], "holds a NUL, as a binary file does")
    return text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _not_text(summary: str, before: str, cause: str) -> InvalidInput:
    line = before.count("\n") + 1
    return InvalidInput(summary, [Problem(f"line {line}", f"{cause}; save the file as UTF-8")])


def valid_text(text: str) -> str:
    """JSON escapes can spell half a surrogate pair, which UTF-8 cannot hold."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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


def toml_tables(text: str) -> dict[str, Any]:
    """Of a file that anybody may have written. Raises ValueError.

    The parser's time and memory grow with the square of a key's parts, so those are counted first.
    """
    import tomllib

    steps = in_header = 0
    for line in text.split("\n"):
        parts = 1 + line.count(".")
        in_header = max(in_header, parts) if line.lstrip().startswith("[") else in_header
        steps += parts * (parts + in_header)
    if steps > _MOST_TOML_STEPS:
        raise ValueError("too many keys, or keys of too many parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None
