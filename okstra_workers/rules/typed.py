"""Typed output: the JSON value in a reply, checked against the user's schema."""

import json
import re
from typing import Any

from okstra_workers.rules.structured import DECODER, InvalidReply, json_values

_FENCED = re.compile(r"^```[\w-]*[ \t]*\r?\n(.*?)^```", re.MULTILINE | re.DOTALL)
_SHOWN_ERRORS = 30
_ERROR_CHARACTERS = 300


def _candidates(reply: str) -> list[Any]:
    """Longest first: beside the answer, prose may hold a `[1]` or a `{}`."""
    try:
        return [DECODER.decode(reply.strip())]
    except (ValueError, RecursionError):
        found = sorted(json_values(reply, arrays=True), key=lambda value: -len(json.dumps(value)))
    if not found and (fenced := _FENCED.search(reply)):
        try:
            return [DECODER.decode(fenced[1].strip())]
        except (ValueError, RecursionError):
            return []
    return found


def schema_text(schema: dict[str, Any] | None) -> str | None:
    """As a prompt shows it."""
    return None if schema is None else json.dumps(schema, ensure_ascii=False)


def read_typed(reply: str, schema: dict[str, Any]) -> str:
    """The value as tidy JSON."""
    from okstra_workers.jobs.schema_drafts import DraftSchema

    validator = DraftSchema(schema).validator()
    try:
        if not (candidates := _candidates(reply)):
            raise InvalidReply("The reply holds no JSON value.")
        value, *others = candidates
        errors = [
            f"{error.json_path}: {error.message[:_ERROR_CHARACTERS]}"
            for error in validator.iter_errors(value)
        ]
        if errors:
            raise InvalidReply(
                *(f"It breaks the output schema at {error}" for error in errors[:_SHOWN_ERRORS])
            )
        if any(
            isinstance(other, dict) and other and other != value and validator.is_valid(other)
            for other in others
        ):
            raise InvalidReply("The reply holds different values that fit the schema. Give exactly one.")
        tidy = json.dumps(value, ensure_ascii=False, indent=2, allow_nan=False)
    except (RecursionError, ValueError):
        raise InvalidReply("The JSON is nested too deeply, or holds a number that is too large.") from None
    return tidy.encode(errors="replace").decode()
