"""Take typed values out of JSON that anything may have written."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from okstra_workers.text import valid_text

Json = dict[str, Any]

_LARGEST = 1e12  # Beyond any real count, cost or time; sums of such stay exact in Redis's Lua.


def as_text(value: object) -> str:
    return valid_text(value) if isinstance(value, str) else ""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def object_in(source: str | bytes | Path, *, strict: bool = True) -> Json:
    """The JSON object in a text or a file. Empty where there is none."""
    with suppress(OSError, ValueError, RecursionError):
        content = source.read_bytes() if isinstance(source, Path) else source
        return as_object(json.loads(content, strict=strict))
    return {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def merged(below: Json, above: Json) -> Json:
    """Objects are merged at every depth. Of other values, the one above wins."""
    both = (key for key in above if isinstance(below.get(key), dict) and isinstance(above[key], dict))
    return below | above | {key: merged(below[key], above[key]) for key in both}


def as_amount(value: object) -> float | None:
    """A finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < _LARGEST else None


def as_count(value: object) -> int:
    return int(as_amount(value) or 0)
