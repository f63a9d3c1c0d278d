"""The fields of an agent's front matter. Each is read alone, since the whole is often not valid YAML."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from okstra_workers.jobs.syntax import read_tree
from okstra_workers.jobs.tree import Unreadable, plain

_KEY = re.compile(
    r"""["']?([A-Za-z][\w-]*|(?i:(?:dis)?allowed tools|permission mode|read only))["']?[ \t]*:"""
)
_MISPLACED_LIMIT = re.compile(
    r"[\s-]*(access|(?:(?:dis)?allowed[_-]?)?tools|permission[_-]?mode)[ \t]*[:=\uff1a]", re.I
)
_OPENS_A_BLOCK = re.compile(r"\s*([|>#\[{]|$)")
_SPEAKERS = {"user", "assistant", "context", "example", "examples", "commentary"}
"""They start the lines of an example in a description."""


class Entry(NamedTuple):
    key: str
    value: object

    @property
    def word(self) -> str:
        """The key, whatever its case and dashes."""
        return re.sub(r"[\s_-]", "", self.key.lower())


def entries_in(front: str) -> list[Entry]:
    if front.lstrip().startswith("{") and isinstance(whole := _yaml(front), dict):
        return [Entry(key, value) for key, value in whole.items()]
    return [Entry(key, _value(key, "\n".join(lines))) for key, lines in _split(textwrap.dedent(front))]


def _split(front: str) -> Iterator[tuple[str, list[str]]]:
    key, lines = "", ["text"]
    for line in front.split("\n"):
        start = _KEY.match(line)
        # A limit with a stray indent or an = must not pass for more of the text above it.
        if not start and not (line[:1].isspace() and _OPENS_A_BLOCK.match(lines[0])):
            start = _MISPLACED_LIMIT.match(line)
        if start and start[1].lower() not in _SPEAKERS:
            yield from [(key, lines)] if key else []
            key, lines = start[1], [line[start.end() :]]
        else:
            lines.append(line)
    yield from [(key, lines)] if key else []


def _value(key: str, typed: str) -> object:
    is_description = key.lower() == "description"
    # In bare prose, YAML would take " #" for a comment and "[" for a list.
    if not is_description or typed.lstrip().startswith(("'", '"', "|", ">")):
        read = _yaml(f"value: {typed}")
        if isinstance(read, dict) and list(read) == ["value"]:
            return read["value"]
    return "\n".join(line.strip() for line in typed.replace("\\n", "\n").strip().split("\n"))


def _yaml(text: str) -> object:
    with suppress(Unreadable):
        return plain(read_tree(text).data)
    return None
