"""Whether a user's JSON Schema can be applied, with nothing fetched. Slow to import."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema.exceptions import SchemaError, best_match
from referencing.exceptions import Unresolvable

from okstra_workers.jobs.schema_drafts import (
    MAX_ALTERNATIVES,
    DraftSchema,
    PatternTooLarge,
    UnknownDraft,
    check_pattern,
)
from okstra_workers.model.bounded import busy_with
from okstra_workers.model.faults import Fault, quoted
from okstra_workers.model.fields import is_sound_text, list_in, map_in

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DEFINITIONS = ("$defs", "definitions")
_ON_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def schema_faults(schema: dict[str, Any]) -> list[Fault]:
    """Locations start from the schema."""
    if not _is_json(schema):
        return [Fault((), "must hold only JSON values: text, finite numbers, true, false and null")]
    busy_with("its outputSchema")
    faults = _faults_of(json.dumps(schema))
    busy_with("")
    return list(faults)


@lru_cache(maxsize=8)  # Each item of a batch is checked, and all have the same schemas.
def _faults_of(text: str) -> list[Fault]:
    try:
        drafted = DraftSchema(json.loads(text))
        drafted.check(drafted.root)
        return list(dict.fromkeys(_reference_faults(drafted)))
    except UnknownDraft:
        return [Fault(("$schema",), "names no known draft of JSON Schema; remove it to use 2020-12")]
    except PatternTooLarge as pattern:
        return [Fault((), f"the pattern {quoted(pattern)} has over {MAX_ALTERNATIVES:,} choices; use enum")]
    except SchemaError as error:
        return [_invalid(error)]
    except (ValueError, OverflowError, AttributeError, TypeError, RecursionError, re.error):
        # As where a part names another draft.
        return [Fault((), "is not a valid JSON Schema: an $id or a pattern cannot be read")]


def _is_json(schema: object) -> bool:
    try:
        return is_sound_text(json.dumps(schema, allow_nan=False, ensure_ascii=False))
    except (TypeError, ValueError):
        return False


def _invalid(error: SchemaError) -> Fault:
    cause = best_match(error.context) or error
    message = cause.message if len(cause.message) <= 200 else f"its value breaks the rule {cause.validator}"
    if "type" in list(error.absolute_path)[-2:] and None in (error.instance, *list_in(error.instance)):
        message = 'write the type "null" in quotes'
    return Fault(tuple(cause.absolute_path), f"is not valid JSON Schema: {message}")


def _reference_faults(schema: DraftSchema) -> Iterator[Fault]:
    """A definition that nothing refers to has no effect, so its references need lead nowhere."""
    specification = schema.specification
    waiting = [(specification.create_resource(schema.root), schema.resolver())]
    checked: set[int] = set()
    same_value: dict[int, list[int]] = {}
    while waiting:
        resource, resolver = waiting.pop()
        part = resource.contents
        if id(part) in same_value or not isinstance(part, dict):
            continue
        same_value[id(part)] = [id(inner) for key in _ON_THE_SAME_VALUE for inner in list_in(part.get(key))]
        for pattern in map_in(part.get("patternProperties")):  # Before draft 6, no rule checks these.
            check_pattern(pattern)
        defined = {id(each) for key in _DEFINITIONS for each in map_in(part.get(key)).values()}
        for inner in resource.subresources():
            if id(inner.contents) not in defined or "$dynamicAnchor" in map_in(inner.contents):
                waiting.append((inner, resolver.in_subresource(inner)))
        for keyword in (key for key in _REFERENCES if key in part and key in schema.draft.VALIDATORS):
            target = _target(resolver, part[keyword], schema, checked)
            if target is None:
                yield Fault((), _unresolved(keyword, str(part[keyword])))
            else:
                same_value[id(part)].append(id(target.contents))
                waiting.append((specification.create_resource(target.contents), target.resolver))
    try:
        TopologicalSorter(same_value).prepare()
    except CycleError:
        yield Fault((), "has a $ref that leads back to itself; recurse only through properties or items")


def _target(resolver: Any, reference: object, schema: DraftSchema, checked: set[int]) -> Any:
    try:
        target = resolver.lookup(reference)
        if id(target.contents) not in checked and "$schema" not in map_in(target.contents):
            schema.check(target.contents)
            checked.add(id(target.contents))
    except (Unresolvable, SchemaError, ValueError, TypeError, AttributeError):
        return None
    return target


def _unresolved(keyword: str, reference: str) -> str:
    if reference.startswith("#"):
        return f"the {keyword} {quoted(reference)} points at no schema; define it, as under $defs"
    return f"the {keyword} {quoted(reference)} is outside the schema and is not fetched; copy it into $defs"
