"""GitHub's published description of its REST API, as githubkit's generated code holds it."""

import datetime as dt
import importlib
import json
import re
import typing
from dataclasses import dataclass
from functools import cache
from types import NoneType, SimpleNamespace, UnionType

from githubkit_schemas.v2022_11_28 import models
from pydantic import BaseModel, TypeAdapter

API_VERSION = "2022-11-28"
_PLAIN = {str: "", int: 0, float: 0, bool: False, dt.datetime: "2020-01-01T00:00:00Z", list: [], dict: {}}


class _Recorder:
    """Takes the place of githubkit's client, and gives back what would have been sent."""

    config = SimpleNamespace(rest_api_validate_body=True)

    def request(self, method, url, **described):
        return {"method": method, "url": url, **described}


_RECORDER = _Recorder()


@dataclass(frozen=True)
class Operation:
    """Such as `pulls.create`. Its method and path are read from the description."""

    call: typing.Any
    method: str
    pattern: re.Pattern

    def check_request(self, arguments, query, body):
        """Raises unless the description allows it. Gives the description of its replies."""
        hints = self.call.__annotations__
        names = {name: name + "_" * (name + "_" in hints) for name in query}
        assert set(names.values()) <= set(hints) - set(arguments), f"unknown parameter in {query}"
        given = {names[name]: value for name, value in query.items()} | arguments
        given = {name: _adapter(hints[name]).validate_python(value) for name, value in given.items()}
        assert (body is not None) == ("data" in hints), "a body is missing, or is not taken"
        described = self.call(**given, **({} if body is None else {"data": body}))
        # Validation drops what it does not know, and converts what has the wrong type.
        kept = described.get("json")
        assert _is_within(body, kept), f"{body} is not as described: {kept}"
        return described


def _is_within(given, kept):
    if isinstance(given, dict):
        return all(name in kept and _is_within(value, kept[name]) for name, value in given.items())
    if isinstance(given, list):
        return all(_is_within(*pair) for pair in zip(given, kept, strict=True))
    return given == kept and type(given) is type(kept)


@cache
def operation(name):
    group, function = name.split(".")
    module = importlib.import_module(f"githubkit_schemas.v2022_11_28.rest.{group}")
    call = getattr(getattr(module, f"{group.title()}Client")(_RECORDER), function)
    method, path = re.search(r"^\s*(GET|POST|PATCH|PUT|DELETE) (/\S*)$", call.__doc__, re.M).groups()
    return Operation(call, method, re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)))


@cache
def _adapter(kind):
    if isinstance(kind, str):
        kind = eval(kind, {"Missing": typing.Optional, "Literal": typing.Literal, "Union": typing.Union})
    return TypeAdapter(kind)


def check_reply(described, status, body):
    """Raises unless `body` is as described, with no field that the description lacks."""
    if status < 300:
        kind = described["response_model"]
    else:
        # Few operations list 401 or a limit's 403, which any may give.
        kind = described.get("error_models", {}).get(str(status), models.BasicError)
    adapter = _adapter(kind)
    read = adapter.validate_json(json.dumps(body), strict=True)
    _check_names(body, adapter.dump_python(read, by_alias=True, exclude_unset=True, warnings=False))


def _check_names(given, kept):
    if isinstance(given, dict):
        assert set(given) <= set(kept), f"not in GitHub's description: {set(given) - set(kept)}"
        for name, value in given.items():
            _check_names(value, kept[name])
    elif isinstance(given, list):
        for pair in zip(given, kept, strict=True):
            _check_names(*pair)


def filled(model, /, **values):
    """`values`, and a blank for each other field that the model of that name requires."""
    return _blank(getattr(models, model)) | values


@cache
def _blank(kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, UnionType):
        return None if NoneType in parts else _blank(parts[0])
    if origin is typing.Literal:
        return parts[0]
    if origin is typing.Annotated:
        return _blank(parts[0])
    if origin is None and issubclass(kind, BaseModel):
        required = {name: field for name, field in kind.model_fields.items() if field.is_required()}
        return {field.alias or name: _blank(field.annotation) for name, field in required.items()}
    return _PLAIN[origin or kind]
