"""Reads `forEach.file`, on the submitter's machine. Every value stays the text that was typed."""

import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from okstra_workers.jobs.item_tables import NumberedItem, table_items
from okstra_workers.jobs.syntax import json_fault
from okstra_workers.jobs.tree import MAX_JOB_BYTES, Unreadable
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.faults import quoted
from okstra_workers.model.fields import is_sound_text
from okstra_workers.model.job import MAX_PACKETS
from okstra_workers.text import WINDOWS_1252, decode, encoding_of, read_bytes

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SPACE = re.compile(r"\s*")
# Any bytes pass for Windows-1252, so its reading is refused where it gives what no Western word has.
_GARBLED = re.compile(r"[^\x00-\x7f]{3}|[ÂÃ][^\x00-\x7f]|[ƒ†‡ˆ‰Š‹ŒŽ˜š›žŸ]")  # noqa: RUF001


def read_items(path: Path, names: Collection[str]) -> list[dict[str, str]]:
    """`names` are those that the job uses. Raises InvalidInput, whose summary names the place and cause."""
    content = read_bytes(path, "item file", MAX_JOB_BYTES)
    try:
        text = _text(content, path)
        has_json_name = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
        is_json = has_json_name or re.match(r'\s*(\[\s*)?\{\s*"', text)
        items = list(_json_items(text)) if is_json else table_items(text, names)
        _check(items)
    except Unreadable as error:
        place = f"{path}, line {error.line}" if error.line else path
        raise InvalidInput(f"{place}: {error.message}") from None
    return [item for _, item in items]


def _text(content: bytes, path: Path) -> str:
    if len(content) > MAX_JOB_BYTES:
        raise Unreadable("is larger than 8 MiB; split it, or put large texts in the workspace")
    if content.startswith(_WORKBOOKS):
        raise Unreadable("is a workbook or an archive; save the sheet as CSV")
    encoding = encoding_of(content, or_windows_1252=True)
    try:
        text = decode(content, "", encoding=encoding)
    except InvalidInput as error:
        raise Unreadable(f"{error.problems[0].place} {error.problems[0].message}") from None
    if encoding == WINDOWS_1252:
        if garbled := _GARBLED.search(text):
            line = text.count("\n", 0, garbled.start()) + 1
            raise Unreadable(f"line {line} is not UTF-8 text; save the file as UTF-8")
        warnings.warn(f"{path} is not UTF-8, and was read as Windows-1252.", stacklevel=1)
    return text.rstrip("\x1a")  # DOS ends a file with it.


def _check(items: list[NumberedItem]) -> None:
    if not items:
        raise Unreadable("holds no items; a table needs a header, and a row for each item")
    if len(items) > MAX_PACKETS:
        raise Unreadable(f"holds {len(items):,} items, and the limit is {MAX_PACKETS:,}; split it")
    for line, item in items:
        if not all(name.strip() and is_sound_text(name + value) for name, value in item.items()):
            raise Unreadable("holds a blank name, a NUL or half of a Unicode character; remove it", line)


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise Unreadable(f"an object has the key {quoted(name)} twice; keep one")
    return fields


class _Number(str):
    """As it was typed: 1.10 is not 1.1."""


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """One for JSON, and one a line for JSONL."""
    decoder = json.JSONDecoder(
        parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_once_each
    )
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise json_fault(error, "remove the comment") from None
        except RecursionError:
            raise Unreadable("is nested too deeply", line) from None
        yield line, value


def _json_items(text: str) -> Iterator[NumberedItem]:
    values = list(_json_values(text))
    if len(values) == 1 and (listed := _list_in(values[0][1])) is not None:
        values = [(0, value) for value in listed]
    for number, (line, value) in enumerate(values, 1):
        if not isinstance(value, dict):
            raise Unreadable(f'item {number} is not an object, such as {{"name": "value"}}', line)
        try:
            yield line, {name: _as_text(field) for name, field in value.items() if field is not None}
        except RecursionError:
            raise Unreadable(f"item {number} is nested too deeply", line) from None


def _list_in(value: Any) -> list[Any] | None:
    """The items may be an object's only field."""
    if isinstance(value, dict) and len(value) == 1:
        [inner] = value.values()
        return inner if isinstance(inner, list) and all(isinstance(item, dict) for item in inner) else None
    return value if isinstance(value, list) else None


def _as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
