"""All printing. Text may be a model's, so it reaches the terminal with its controls spelled out.

Data goes to stdout (`show`, `show_json`) and progress to stderr (`say`, `warn`). A reader that has gone
away, as after `| head`, stops the printing and nothing else.
"""

import errno
import io
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

from okstra_workers.model.errors import OkstraError

_READER_GONE = (errno.EPIPE, errno.EIO)

# C0 but for tab and newline, DEL and C1, line separators, bidi controls, and lone surrogates.
_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def as_text(text: str) -> str:
    """The text with every character that could steer a terminal written as an escape, like `\\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Safe text that cannot pass for a line of ours, cut to `width` characters."""
    line = " ".join(as_text(text).split())
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def show(text: str = "") -> None:
    _write(sys.stdout, as_text(text) + "\n")


def show_json(value: object) -> None:
    """Exact and still safe: JSON's own escapes stand for whatever a terminal must not get."""
    encoding = (sys.stdout.encoding or "").lower().replace("-", "")
    text = json.dumps(value, indent=2, ensure_ascii=encoding != "utf8")
    _write(sys.stdout, _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")


def say(text: str = "") -> None:
    _write(sys.stderr, as_text(text) + "\n")


def prompt(text: str) -> None:
    _write(sys.stderr, as_text(text))


def warn(text: str) -> None:
    say(f"warning: {text}")


def columns(rows: Iterable[Sequence[str]], right: Iterable[int] = ()) -> str:
    """Rows as aligned columns. Those numbered in `right` are aligned right."""
    from rich.cells import cell_len

    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = set(right)

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index in numeric else cell + padding

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)


def indented(text: str) -> str:
    return "\n".join(f"  {line}" if line else "" for line in as_text(text).split("\n"))


def width_of(stream: TextIO) -> int | None:
    """None where the stream is no terminal, or one of no known size."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except (OSError, ValueError):
        return None


def bullet(text: str) -> str:
    """An item of a list on stderr, broken between words on a terminal."""
    item = one_line(text, 1000)
    if width := width_of(sys.stderr):
        item = "\n    ".join(textwrap.wrap(item, max(width - 4, 20), break_on_hyphens=False))
    return f"  - {item}"


class ForgivingStderr:
    """Stderr for the live view, which must outlast a terminal that has hung up."""

    def __init__(self) -> None:
        self._stream = sys.stderr

    def write(self, text: str) -> int:
        _write(self._stream, text)
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def prepare_streams() -> None:
    """Let a closed stream, or one whose encoding lacks a character, take any text."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123, SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def flush() -> None:
    _write(sys.stdout, "")
    _write(sys.stderr, "")


def _silence(stream: TextIO) -> None:
    """Send the stream nowhere, so that the flush at exit cannot fail again."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        _silence(stream)
        if stream is sys.stdout and error.errno not in _READER_GONE:
            raise OkstraError(f"Could not write to standard output: {error.strerror}.") from error
