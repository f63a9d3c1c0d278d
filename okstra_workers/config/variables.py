"""Settings from OKSTRA_WORKERS_* variables."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_origin

from pydantic import BaseModel

from okstra_workers.config.settings import ENV_PREFIX, Settings, as_stage_map
from okstra_workers.model.errors import Problem
from okstra_workers.model.faults import Location, nearest, type_at
from okstra_workers.model.fields import map_in

CONFIG_VARIABLE = ENV_PREFIX + "CONFIG"
_NOT_SETTINGS = ("CONFIG", "URL", "TOKEN")

# Kubernetes sets these for any service whose name starts with okstra-workers.
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT\w*)=|_PORT_\d+_(TCP|UDP)\w*=|_PORT=(tcp|udp)://")


def apply_environment(
    data: dict[str, Any], environment: Mapping[str, str]
) -> tuple[dict[Location, str], list[Problem]]:
    """Write each variable into `data`. Returns the variable behind each location, and the unusable ones."""
    sources: dict[Location, str] = {}
    problems = []
    # Sorted, a whole table comes before the single settings in it.
    for variable, text in sorted(environment.items()):
        if not variable.startswith(ENV_PREFIX) or not text.strip():
            continue
        is_link = _SERVICE_LINK.search(f"{variable}={text[:6]}")
        if is_link or variable.removeprefix(ENV_PREFIX) in _NOT_SETTINGS:
            continue
        try:
            location = _location_of(variable, data)
            value = _value_of(text, type_at(Settings, location))
        except ValueError as error:
            problems.append(Problem(variable, str(error)))
            continue
        for key in reversed(location[1:]):
            value = {key: value}
        sources |= dict.fromkeys(_put(data, location[0], value, location[:1]), variable)
    return sources, problems


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _location_of(variable: str, data: dict[str, Any]) -> tuple[str, ...]:
    location: tuple[str, ...] = ()
    for word in variable.removeprefix(ENV_PREFIX).split("__"):
        # A variable's name cannot spell every model's, so `MY_MODEL` finds the file's `my-Model`.
        known = (key for key in data if re.sub(r"\W", "_", key).upper() == word.upper())
        is_named = get_origin(type_at(Settings, location)) is dict
        key = next(known, word.lower()) if is_named else word.lower()
        location += (word if "env" in (*location[2:3], *location[4:5]) else key,)
        data = map_in(data.get(key))
    if type_at(Settings, location) is None:
        close = nearest(variable.removeprefix(ENV_PREFIX), [*_NOT_SETTINGS, *_variables(location[1:2])])
        remedy = f"did you mean {ENV_PREFIX}{close}?" if close else "unset it"
        raise ValueError("names no setting; " + remedy)
    return location


def _variables(names: tuple[str, ...], location: tuple[str, ...] = ()) -> list[str]:
    """Every variable under a location, with `names` standing for the keys that users choose."""
    kind = type_at(Settings, location)
    keys = kind.model_fields if _is_model(kind) else names if get_origin(kind) is dict else ()
    below = [variable for key in keys for variable in _variables(names, (*location, key))]
    return ["__".join(location).upper(), *below]


def _value_of(text: str, kind: Any) -> object:
    is_compound = _is_model(kind) or get_origin(kind) in (list, dict)
    if not is_compound or not text.lstrip().startswith(("[", "{")):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError('is not valid JSON; write a list as ["a", "b"] and a table as {"a": 1}') from None


def _put(table: dict[str, Any], key: str, value: object, location: Location) -> Iterator[Location]:
    """Tables merge. Yields each place that now holds the variable's value."""
    old = table.get(key)
    old = as_stage_map(old) if key == "stall_seconds" else old
    if isinstance(value, dict) and isinstance(old, dict):
        table[key] = old
        for name, item in value.items():
            yield from _put(old, name, item, (*location, name))
    else:
        table[key] = value
        yield location
