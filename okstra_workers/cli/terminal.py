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
from collections.abc import Iterable, Mapping
from typing import TextIO

from okstra_workers.model.errors import OkstraError
from okstra_workers.views.cells import CONTROLS, as_text

_READER_GONE = (errno.EPIPE, errno.EIO)
_silenced: set[TextIO] = set()


def show(text: str = "") -> None:
    _write(sys.stdout, as_text(text) + "\n")


def show_pieces(pieces: Iterable[str]) -> None:
    for piece in pieces:
        _write(sys.stdout, as_text(piece))


def show_patch(patch: str) -> None:
    """Into a pipe or a file, the exact bytes, whatever the locale: `git apply` needs them."""
    if sys.stdout.isatty():
        show_pieces([patch])
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    _write(sys.stdout, patch)


def show_json(value: object) -> None:
    _write(sys.stdout, _as_json(value) + "\n")


def show_json_lists(lists: Mapping[str, Iterable[object]]) -> None:
    """Like `show_json`, with only one item in memory at a time."""
    for place, (name, items) in enumerate(lists.items()):
        _write(sys.stdout, f"{',' if place else '{'}\n  {_as_json(name)}: [")
        comma = ""
        for item in items:
            _write(sys.stdout, f"{comma}\n{_as_json(item)}".replace("\n", "\n    "))
            comma = ","
        _write(sys.stdout, "\n  ]" if comma else "]")
    _write(sys.stdout, "\n}\n")


def show_json_line(value: object) -> None:
    _write(sys.stdout, _as_json(value, indent=None) + "\n")


def has_no_reader() -> bool:
    """Whether stdout's reader has gone away."""
    return sys.stdout in _silenced


def _as_json(value: object, indent: int | None = 2) -> str:
    """Exact and still safe: JSON's own escapes stand for whatever a terminal must not get."""
    encoding = (sys.stdout.encoding or "").lower().replace("-", "")
    text = json.dumps(value, indent=indent, ensure_ascii=encoding != "utf8")
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str = "") -> None:
    _write(sys.stderr, as_text(text) + "\n")


def prompt(text: str) -> None:
    _write(sys.stderr, as_text(text))


def warn(*texts: str) -> None:
    for text in texts:
        say(f"warning: {text}")


def width_of(stream: TextIO) -> int | None:
    """None where the stream is no terminal, or one of no known size."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except (OSError, ValueError):
        return None


def wrapped(text: str) -> str:
    """On a terminal, the items of its lists are broken between words."""
    if not (width := width_of(sys.stderr)):
        return text

    def item(found: re.Match[str]) -> str:
        return "\n    ".join(textwrap.wrap(found[0], max(width - 4, 20), break_on_hyphens=False))

    return re.sub(r"(?m)(?<=^  - ).+", item, text)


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
    _silenced.add(stream)


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        _silence(stream)
        if stream is sys.stdout and error.errno not in _READER_GONE:
            raise OkstraError(f"Could not write to standard output: {error.strerror}.") from error
