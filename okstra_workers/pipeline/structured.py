"""Finding one JSON object in a reply, among fences, prose and reasoning tags."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

Parsed = TypeVar("Parsed")
Model = TypeVar("Model", bound=BaseModel)

_LANDMARK = re.compile(r'\{\s*"|<(think|thinking|reasoning|thought|scratchpad)>', re.IGNORECASE)
_MAX_CANDIDATES = 200


class InvalidReply(Exception):
    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object has the same key twice")
    return found


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_refuse_constant, strict=False)


def _objects(reply: str, key: str) -> Iterator[dict[str, Any] | InvalidReply]:
    """Each outermost object that has `key`, or the reason why one that seems to is unreadable."""
    position = 0
    for _ in range(_MAX_CANDIDATES):
        mark = _LANDMARK.search(reply, position)
        if mark is None:
            return
        if mark[1]:
            closing = re.compile(f"</{mark[1]}>", re.IGNORECASE).search(reply, mark.end())
            position = closing.end() if closing else len(reply)
            continue
        try:
            found, position = DECODER.raw_decode(reply, mark.start())
        except (ValueError, RecursionError) as error:
            position = max(getattr(error, "pos", len(reply)), mark.end())
            if f'"{key}"' in reply[mark.start() : position]:
                yield InvalidReply(f"The JSON is cut short or malformed: {error}.")
        else:
            if key in found:
                yield found
    yield InvalidReply("The reply holds too many JSON objects. Give exactly one.")


def read_object(reply: str, key: str, parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    """The reply's one valid object with `key`. Nothing is completed or guessed."""
    valid: list[Parsed] = []
    invalid: InvalidReply | None = None
    for found in _objects(reply, key):
        if isinstance(found, InvalidReply):
            # What follows may be its insides, and what came before may be a draft of it.
            raise found
        try:
            parsed = parse(found)
        except InvalidReply as error:
            invalid = error
        else:
            invalid = None
            valid += [] if parsed in valid else [parsed]
    if invalid:
        raise invalid
    if len(valid) > 1:
        raise InvalidReply(f'The reply holds {len(valid)} different objects with "{key}". Give exactly one.')
    if not valid:
        raise InvalidReply(f'The reply holds no JSON object with "{key}".')
    return valid[0]


def _without_nulls(value: Any) -> Any:
    """Strict schema modes write null for an optional field."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def validated(model: type[Model], data: dict[str, Any]) -> Model:
    try:
        # The round trip replaces lone surrogates, which JSON escapes allow and UTF-8 does not.
        encoded = json.dumps(_without_nulls(data), ensure_ascii=False).encode(errors="replace")
        return model.model_validate_json(encoded)
    except RecursionError:
        raise InvalidReply("The JSON is nested too deeply.") from None
    except ValidationError as error:
        places = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()]
        raise InvalidReply(*(f"{place}: {message}" for place, message in places)) from None


def object_schema(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
