"""Stored typed output, as a receipt shows it."""

import json
from contextlib import suppress
from typing import Any

from okstra_workers.model.limits import is_deeper

_DEEPEST_SHOWN = 190
"""pydantic reads 200 levels of JSON, and a receipt adds a few. Runs of format 1 may hold deeper data."""
TOO_DEEP = (
    f"Typed output that is nested over {_DEEPEST_SHOWN} levels deep is left out of `data`. "
    "Its text is the output, or the packet's handoff."
)


def shown_data(text: str) -> Any:
    """None where no reader of the receipt could take it."""
    with suppress(RecursionError):
        value = json.loads(text)
        if not is_deeper(value, _DEEPEST_SHOWN):
            return value
    return None


def depth_notices(texts: list[str]) -> list[str]:
    deep = (text for text in texts if text.count("[") + text.count("{") > _DEEPEST_SHOWN)
    return [TOO_DEEP] * any(shown_data(text) is None for text in deep)
