"""What is particular to one program's events: which are pieces of a text, and how each reads."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from okstra_workers.config.masking import masked_stream
from okstra_workers.runtimes.values import Json, as_object, as_text, object_in
from okstra_workers.views.transcript import Entry

_MAX_LINE = 7 * 1024 * 1024
_OBJECT_LINE = re.compile(r'^\ufeff?[ \t]*+\{(?=.*"type").*\n?', re.M)


class Lines:
    """Splits a text that comes in pieces into lines that may be events (True), and all that lies between."""

    def __init__(self) -> None:
        self._begun: list[str] = []
        self._size = 0

    def add(self, text: str) -> Iterator[tuple[str, bool]]:
        whole, newline, rest = text.rpartition("\n")
        if newline:
            self._begun.append(whole + newline)
            yield from self.end()
        self._begun += [rest] if rest else []
        self._size += len(rest)
        if self._size > _MAX_LINE:
            yield "".join(self._begun), False
            self._begun, self._size = [], 0

    def end(self) -> Iterator[tuple[str, bool]]:
        text, done = "".join(self._begun), 0
        self._begun, self._size = [], 0
        for found in _OBJECT_LINE.finditer(text):
            if found.start() > done:
                yield text[done : found.start()], False
            yield found[0], True
            done = found.end()
        if done < len(text):
            yield text[done:], False


def event_in(line: str) -> Json | None:
    event = object_in(line.removeprefix("\ufeff"), strict=False)
    return event if isinstance(event.get("type"), str) else None


class Dialect:
    """One is made for each stream. This one is of a program that prints its reply and no events."""

    has_events = has_deltas = tells_of_tools = False

    scratch: Path | None = None
    """The call's own folder, while it runs."""

    def deltas(self, event: Json) -> tuple[Json, tuple[str, ...]]:
        """The object in the event that may hold pieces of texts, and its fields that may."""
        return {}, ()

    def ends_text(self, event: Json) -> bool:
        """Whether no later piece continues a text that came before or in this event."""
        return True

    def entries(self, event: Json) -> list[Entry] | None:
        """None for an event that is not known, which is then shown as it was printed."""
        return None

    def texts_so_far(self) -> list[Entry]:
        """Pieces that `entries` holds back until the whole text comes. Once taken, they are not repeated."""
        return []

    def under_way(self) -> list[Entry]:
        """The tools that have begun, and have no result yet."""
        return []

    def unfinished(self) -> list[Entry]:
        """What had begun when the stream ended."""
        return [entry._replace(ending=NO_RESULT) for entry in self.under_way()]


NO_RESULT = "no result: the call ended first"


def compact(value: object) -> str:
    """A tool's arguments, or other data."""
    return as_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


class ToolNames(NamedTuple):
    """What a CLI calls its tools. Those of claude and gemini take the same arguments."""

    run: str
    read: str
    edit: str
    write: str


def tool_use(names: ToolNames, name: object, arguments: object) -> Entry:
    given = as_object(arguments)
    path = as_text(given.get("file_path"))
    match name:
        case names.run:
            return Entry("ran", as_text(given.get("command")))
        case names.read:
            return Entry("read", path)
        case names.edit:
            return Entry("changed", path, replacement(given.get("old_string"), given.get("new_string")))
        case names.write:
            return Entry("changed", path, replacement("", given.get("content")))
    return Entry("used", f"{as_text(name) or 'a tool'} {compact(given)}")


def replacement(old: object, new: object) -> str:
    """As a diff. Lines that are alike at either end are its context."""
    # Masked first, since the signs would hide a secret that runs over several lines.
    before, after = (masked_stream(as_text(text)).splitlines() for text in (old, new))
    start = end = 0
    while start < min(len(before), len(after)) and before[start] == after[start]:
        start += 1
    while start + end < min(len(before), len(after)) and before[-end - 1] == after[-end - 1]:
        end += 1
    parts = (
        (" ", before[:start]),
        ("-", before[start : len(before) - end]),
        ("+", after[start : len(after) - end]),
        (" ", after[len(after) - end :]),
    )
    return "".join(sign + f"\n{sign}".join(lines) + "\n" for sign, lines in parts if lines)


def exit_status(code: object) -> str:
    return f"exit status {code}" if isinstance(code, int) else ""
