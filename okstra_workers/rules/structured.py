"""Finding the JSON in a reply, among fences, prose and reasoning tags, and checking its shape."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from okstra_workers.model.limits import MAX_DATA_DEPTH, MAX_VALUES, is_deeper

Parsed = TypeVar("Parsed")
Model = TypeVar("Model", bound=BaseModel)

_MARKS = r"<(?P<tag>think|thinking|reasoning|thought|scratchpad)>|^[ \t]*+(?P<fence>```(?!.*`)|~~~)"
_OBJECTS = re.compile(rf'{_MARKS}|\{{\s*"', re.IGNORECASE | re.MULTILINE)
_OBJECTS_AND_ARRAYS = re.compile(rf'{_MARKS}|\{{\s*["}}]|\[\s*[\]\["{{\d-]', re.IGNORECASE | re.MULTILINE)
_AS_A_NOUN = re.compile(
    r"""[`'",.;:)/\u2019\u201d\u2026]| (tags?|blocks?|elements?|markers?|sections?|is|and)\b"""
)
_SENTENCE_START = re.compile(r"\A {0,3}\Z|[.!?}>] *\Z")
_SENTENCE_GOES_ON = re.compile(r" [^\sA-Z{\[]")
_LOOK_BACK = 200
_MAX_CANDIDATES = 200
_FENCED = re.compile(r"^```[\w-]*[ \t]*\r?\n(.*?)^```", re.MULTILINE | re.DOTALL)

TOO_DEEP = f"The JSON is nested too deeply. Give at most {MAX_DATA_DEPTH} levels."
TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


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


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_refuse_constant, strict=False)


def _after_tag(reply: str, tag: re.Match[str]) -> int:
    """Where to read on: past the reasoning that the tag opens, or just past a tag that is only mentioned."""
    line = reply[max(tag.start() - _LOOK_BACK, 0) : tag.start()].rpartition("\n")[2]
    if line.count("`") % 2 or line.endswith(('"', "'")) or _AS_A_NOUN.match(reply, tag.end()):
        return tag.end()
    name, starts = tag["tag"], _SENTENCE_START.search(line)
    goes_on = _SENTENCE_GOES_ON.match(reply, tag.end())
    if not reply[: tag.start()].strip() or (starts and not goes_on):
        closing = re.compile(rf"</{name}>(?<!`</{name}>)", re.IGNORECASE).search(reply, tag.end())
        return closing.end() if closing else len(reply)
    # In mid-sentence, it is reasoning only if it is closed, and by a tag that is no mention either.
    unmentioned = re.compile(rf"""</{name}>(?<!\w </{name}>)(?<![`'"]</{name}>)""", re.IGNORECASE)
    closing = unmentioned.search(reply, tag.end()) if starts or not goes_on else None
    return closing.end() if closing else tag.end()


def _json_values(reply: str, *, arrays: bool = False, telltale: str = '"') -> Iterator[Any]:
    """Each outermost object, and array if asked, outside reasoning tags.

    One that is unreadable and holds `telltale` spoils the reply: the others may be its drafts or its insides.
    """
    position, candidates, is_fenced = 0, 0, False
    while mark := (_OBJECTS_AND_ARRAYS if arrays else _OBJECTS).search(reply, position):
        if mark["fence"]:
            position, is_fenced = mark.end(), not is_fenced
            continue
        if (candidates := candidates + 1) > _MAX_CANDIDATES:
            raise InvalidReply("The reply holds too many JSON values. Give exactly one.")
        if mark["tag"]:
            position = mark.end() if is_fenced else _after_tag(reply, mark)
            continue
        try:
            found, position = _DECODER.raw_decode(reply, mark.start())
        except RecursionError:
            raise InvalidReply(TOO_DEEP) from None
        except ValueError as error:
            position = max(getattr(error, "pos", len(reply)), mark.end())
            if telltale in reply[mark.start() : position]:
                raise InvalidReply(f"The JSON is cut short or malformed: {error}.") from None
        else:
            if is_deeper(found, MAX_DATA_DEPTH):
                raise InvalidReply(TOO_DEEP)
            yield found


def read_object(reply: str, keys: Sequence[str], parse: Callable[[dict[str, Any]], Parsed]) -> Parsed:
    """The reply's one object with the first of `keys`. Nothing is completed or guessed.

    The other keys tell the answer from a quoted object that happens to have the first.
    """
    found = [value for value in _json_values(reply, telltale=f'"{keys[0]}"') if keys[0] in value]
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


def _count_of(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_count_of, inner))


def validated(model: type[Model], data: dict[str, Any], check: Callable[[Model], Iterable[str]]) -> Model:
    """`check` gives the problems of a value that has the right shape."""
    if _count_of(data) > MAX_VALUES:
        raise InvalidReply(f"The JSON holds over {MAX_VALUES:,} values, which is the limit. Give fewer.")
    try:
        # The round trip replaces lone surrogates, which JSON escapes allow and UTF-8 does not.
        encoded = json.dumps(_without_nulls(data), ensure_ascii=False).encode(errors="replace")
        value = model.model_validate_json(encoded)
    except ValidationError as error:
        found = error.errors(include_url=False, include_context=False, include_input=False)
        places = [(".".join(map(str, item["loc"])), item["msg"]) for item in found]
        raise InvalidReply(*(f"{place}: {message}" for place, message in places)) from None
    if problems := list(check(value)):
        raise InvalidReply(*problems)
    return value


def object_schema(required: dict[str, Any], optional: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def values_in(reply: str) -> list[Any]:
    """Longest first: beside the answer, prose may hold a `[1]` or a `{}`."""
    try:
        return [_DECODER.decode(reply.strip())]
    except (ValueError, RecursionError):
        found = sorted(_json_values(reply, arrays=True), key=lambda value: -len(json.dumps(value)))
    if not found and (fenced := _FENCED.search(reply)):
        try:
            return [_DECODER.decode(fenced[1].strip())]
        except (ValueError, RecursionError):
            return []
    return found
