"""Turns what validation finds into sentences, each with its place."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from okstra_workers.model.errors import Problem

Location = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

_PLAIN_KEY = re.compile(r"[\w-]{1,60}")
_MAX_HINTS = 200
_WORDING = {
    "missing": "is required",
    "string_type": "must be text",
    "list_type": "must be a list",
    "dict_type": "must be a map of names to values",
    "model_type": "must be a map of fields",
    "path_type": "must be a path",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number, such as 3",
    "int_parsing_size": "is too large",
    "int_from_float": "must be a whole number",
    "float_type": "must be a number",
    "float_parsing": "must be a plain number, such as 5 or 2.5",
    "finite_number": "must be a finite number",
    "greater_than": "must be more than {gt:,.0f}",
    "greater_than_equal": "must be at least {ge:,.0f}",
    "less_than_equal": "must be at most {le:,.0f}",
    "too_long": "has {actual_length:,} entries; the limit is {max_length:,}",
    "invalid_key": "is not a field name",
    "string_unicode": "holds text that is not valid Unicode",
}


class Fault(NamedTuple):
    """A problem whose place is not yet put into words."""

    location: Location
    message: str

    def problem(self, line: int | None = None) -> Problem:
        return Problem(path_of(self.location) + (f" (line {line})" if line else ""), self.message)


def quoted(value: object) -> str:
    """Short, on one line, and free of control characters."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def path_of(location: Location) -> str:
    parts = []
    for step in location:
        if isinstance(step, int):
            parts.append(f"[{step}]")
        else:
            parts.append(f".{step}" if _PLAIN_KEY.fullmatch(step) else f"[{quoted(step)}]")
    return "".join(parts).removeprefix(".")


def nearest(word: str, names: Iterable[str]) -> str | None:
    by_form = {_bare(name): name for name in names}
    close = difflib.get_close_matches(_bare(word[:200]), by_form, n=1)
    return by_form[close[0]] if close else None


def suggestion(word: str, names: Collection[str]) -> str:
    """The end of a sentence about a name that is not among `names`."""
    if close := nearest(word, names):
        return f"; did you mean {quoted(close)}?"
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= 20 else ""


def _bare(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def type_at(model: type[BaseModel], location: Sequence[str | int]) -> Any:
    """The model, list, dict or plain type found at a location; None where there is no such place."""
    current: Any = model
    for step in location:
        if get_origin(current) in (list, dict):
            current = get_args(current)[-1]
        elif isinstance(current, type) and issubclass(current, BaseModel):
            fields = current.model_fields.items()
            current = next((field.annotation for name, field in fields if step in (name, field.alias)), None)
        else:
            return None
        while get_origin(current) not in (list, dict, None):  # Annotated[X, ...] or X | None
            current = get_args(current)[0]
    return current


def validated(model: type[M], data: object) -> tuple[M | None, list[Fault]]:
    """Free-form values are never repeated in a message, since they may be secrets."""
    try:
        return model.model_validate(data), []
    except ValidationError as error:
        found = error.errors(include_url=False)
    return None, [_fault(model, details, hints=index < _MAX_HINTS) for index, details in enumerate(found)]


def _fault(model: type[BaseModel], details: ErrorDetails, *, hints: bool) -> Fault:
    location, kind, context = details["loc"], details["type"], details.get("ctx", {})
    if kind == "extra_forbidden":
        return Fault(location, _unknown_field(model, location, details["input"], hints))
    if kind == "value_error":
        message = str(context["error"])
    elif details["input"] is None:
        message = "is empty; give it a value"
    elif kind == "literal_error":
        message = _unknown_value(details["input"], re.findall("'(.*?)'", context["expected"]))
    elif kind == "string_type":
        message = "must be text; put it in quotes"
    else:
        message = _WORDING[kind].format(**context) if kind in _WORDING else details["msg"]
    if location[-1:] == ("[key]",):
        return Fault(location[:-1], f"the name {message}")
    return Fault(location, message)


def _unknown_field(model: type[BaseModel], location: Location, value: object, hints: bool) -> str:
    owner, key = type_at(model, location[:-1]), str(location[-1])
    field = owner.model_fields.get(key)
    if field is not None:
        return f"is a duplicate of {field.alias}; keep one of them"
    if type_at(model, [key]) is not None:
        return "belongs at the top level; move it to the start of the file"
    if location[0] == "models" and isinstance(value, dict) and "runtime" in value:
        return 'unknown field; a name with a dot needs quotes, as in [models."gpt-5.1"]'
    names = [field.alias or name for name, field in owner.model_fields.items()]
    return "unknown field" + (suggestion(key, names) if hints else "")


def _unknown_value(value: object, choices: list[str]) -> str:
    known = f"must be one of {', '.join(choices)}"
    return f"{known}, not {quoted(value)}" if isinstance(value, str) else known
