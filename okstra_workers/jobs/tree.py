"""A job as plain maps and lists, held to its limits while it is built."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from okstra_workers.model.faults import Fault, Location, quoted

MAX_JOB_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 32
TOO_LARGE = "the job is larger than 8 MiB, with aliases expanded; put large texts in the workspace"
TOO_DEEP = f"the job is nested deeper than {MAX_DEPTH} levels"
MERGE_KEY = object()
_NO_KEY = object()


class Unreadable(Exception):
    """A fault after which nothing more can be checked."""

    def __init__(self, message: str, line: int | None = None) -> None:
        self.message = message
        self.line = line


class Unquoted(str):
    """A number or boolean as it was typed. It stays text, except in a schema."""

    def typed(self) -> object:
        if self.lower() in ("true", "false"):
            return self.lower() == "true"
        return int(self) if self.lstrip("+-").isdigit() and len(self) < 300 else float(self)


def _size_of(scalar: object) -> int:
    """One more than its text, so that empty values count."""
    return 1 + len(scalar.encode(errors="replace")) if isinstance(scalar, str) else 2


def plain(data: object) -> Any:
    """A copy made of dicts and lists alone. The limits also stop data that contains itself."""
    size = 0

    def copy(value: object, depth: int, in_schema: bool = False) -> object:
        nonlocal size
        size += _size_of(value)
        if size > MAX_JOB_BYTES:
            raise Unreadable(TOO_LARGE)
        if isinstance(value, Unquoted):
            return value.typed() if in_schema else str(value)
        if value is None or isinstance(value, str | float):
            return value
        if isinstance(value, int):
            return value if value.bit_length() < 1000 else float("inf")  # str() refuses huge numbers
        if isinstance(value, BaseModel):
            value = value.model_dump(exclude_unset=True, warnings=False)
        if not isinstance(value, Mapping | list | tuple | set | frozenset):
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        if depth > MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        if isinstance(value, Mapping):
            return {
                copy(_key_text(key), depth): copy(item, depth + 1, in_schema or _is_schema(key, item))
                for key, item in value.items()
            }
        return [copy(item, depth + 1, in_schema) for item in value]

    return copy(data, 1)


def _is_schema(key: object, value: object) -> bool:
    return key in ("outputSchema", "output_schema") and isinstance(value, Mapping)


def _key_text(key: object) -> str:
    return str(key).encode(errors="backslashreplace").decode()


@dataclass
class _Open:
    items: Any
    line: int
    anchor: str | None
    size_before: int
    key: Any = _NO_KEY
    key_line: int = 0
    merged: list[dict[str, Any]] = field(default_factory=list)


class Tree:
    """Built from a parser's events. Remembers each value's line."""

    def __init__(self, data: Any = None) -> None:
        self.data = data
        self.faults: list[Fault] = []
        """Those that the data no longer shows, such as a key given twice."""
        self._lines: dict[tuple[int, object], int] = {}
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[object, int]] = {}
        self._size = 0
        # Lines are kept by id(), which must not be used again.
        self._containers: list[object] = []

    def open(self, items: dict[str, Any] | list[Any], line: int, anchor: str | None = None) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise Unreadable(TOO_DEEP, line)
        self._containers.append(items)
        self._open.append(_Open(items, line, anchor, self._size))

    def close(self) -> None:
        done = self._open.pop()
        for source in done.merged:
            for key in source.keys() - done.items.keys():
                done.items[key] = source[key]
                self._lines[id(done.items), key] = self._lines[id(source), key]
        if done.anchor:
            self._anchors[done.anchor] = (done.items, self._size - done.size_before + 1)
        self._add(done.items, 1, done.line)

    def scalar(self, value: object, line: int, anchor: str | None = None) -> None:
        size = _size_of(value)
        if anchor:
            self._anchors[anchor] = (value, size)
        self._add(value, size, line)

    def alias(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            message = f"the alias {quoted('*' + anchor)} has no finished anchor before it; text needs quotes"
            raise Unreadable(message, line)
        self._add(*self._anchors[anchor], line)

    def line_of(self, location: Location) -> int | None:
        """The line of that place, or of the nearest place around it that the file has."""
        line, current = None, self.data
        for step in location:
            if isinstance(current, dict) and isinstance(step, int):
                continue  # one map in place of a list of one
            key = to_snake(str(step)) if isinstance(current, dict) and step not in current else step
            if (id(current), key) not in self._lines:
                break
            line, current = self._lines[id(current), key], current[key]
        return line

    def _add(self, value: object, size: int, line: int) -> None:
        self._size += size
        if self._size > MAX_JOB_BYTES:
            raise Unreadable(TOO_LARGE, line)
        parent = self._open[-1] if self._open else None
        if parent and isinstance(parent.items, dict) and parent.key is _NO_KEY:
            if isinstance(value, dict | list):
                raise Unreadable("a map or list is used as a key; text with braces needs quotes", line)
            parent.key, parent.key_line = "null" if value is None else value, line
            return
        value = "<<" if value is MERGE_KEY else value
        if parent is None:
            self.data = value
        elif isinstance(parent.items, list):
            self._lines[id(parent.items), len(parent.items)] = line
            parent.items.append(value)
        else:
            self._set(parent, value)

    def _set(self, parent: _Open, value: object) -> None:
        key, line = parent.key, parent.key_line
        if key is MERGE_KEY:
            sources: list[Any] = value if isinstance(value, list) else [value]
            if not all(isinstance(source, dict) for source in sources):
                raise Unreadable("<< merges a map, or a list of maps", line)
            parent.merged += sources
        elif key in parent.items:
            self.faults.append(Fault(self.location(), f"duplicate key, again on line {line}; keep one"))
        else:
            parent.items[key] = value
            self._lines[id(parent.items), key] = line
        parent.key = _NO_KEY

    def location(self) -> Location:
        """Of the value that comes next."""
        steps = (len(part.items) if isinstance(part.items, list) else part.key for part in self._open)
        return tuple(step for step in steps if isinstance(step, str | int))
