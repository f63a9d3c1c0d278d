"""Finding one JSON object in a reply, among fences, prose and reasoning tags."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

Parsed = TypeVar("Parsed")
Model = TypeVar("Model", bound=BaseModel)

_REASONING = "<(think|thinking|reasoning|thought|scratchpad)>"
_OBJECTS = re.compile(rf'{_REASONING}|\{{\s*"', re.IGNORECASE)
_OBJECTS_AND_ARRAYS = re.compile(rf'{_REASONING}|\{{\s*["}}]|\[\s*[\]\["{{\d-]', re.IGNORECASE)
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


def json_values(reply: str, *, arrays: bool = False, telltale: str = '"') -> Iterator[Any]:
    """Each outermost object, and array if asked, outside reasoning tags.

    One that is unreadable and holds `telltale` spoils the reply: the others may be its drafts or its insides.
    """
    position = 0
    for _ in range(_MAX_CANDIDATES):
        mark = (_OBJECTS_AND_ARRAYS if arrays else _OBJECTS).search(reply, position)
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
            if telltale in reply[mark.start() : position]:
                raise InvalidReply(f"The JSON is cut short or malformed: {error}.") from None
        else:
            yield found
    raise InvalidReply("The reply holds too many JSON values. Give exactly one.")


def read_object(reply: str, keys: Sequence[str], parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    """The reply's one object with the first of `keys`. Nothing is completed or guessed.

    The other keys tell the answer from a quoted object that happens to have the first.
    """
    found = [value for value in json_values(reply, telltale=f'"{keys[0]}"') if keys[0] in value]
    likely = [candidate for candidate in found if any(key in candidate for key in keys[1:])] or found
    readings = [parse(candidate) for candidate in likely]
    if not readings:
        raise InvalidReply(f'The reply holds no JSON object with "{keys[0]}".')
    if any(reading != readings[0] for reading in readings):
        raise InvalidReply(f'The reply holds different objects with "{keys[0]}". Give exactly one.')
    return readings[0]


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
