"""Whether a user's JSON Schema can be applied, with nothing fetched. Slow to import."""

import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import SchemaError, best_match
from jsonschema.validators import validator_for
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from okstra_workers.contracts.faults import Fault, quoted
from okstra_workers.contracts.fields import is_sound_text, list_in

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ON_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def schema_faults(schema: dict[str, Any]) -> list[Fault]:
    """Locations start from the schema."""
    if not _is_json(schema):
        return [Fault((), "must hold only JSON values: text, finite numbers, true, false and null")]
    dialect = schema.get("$schema", Draft202012Validator.META_SCHEMA["$id"])
    specification = _specification_of(dialect)
    if specification is None:
        return [Fault(("$schema",), "names no known draft of JSON Schema; remove it to use 2020-12")]
    validator = validator_for(schema, Draft202012Validator)
    try:
        validator.check_schema(schema)
        return list(dict.fromkeys(_reference_faults(schema, specification, validator)))
    except SchemaError as error:
        return [_invalid(error)]
    except (ValueError, OverflowError, AttributeError, TypeError):  # as where a part names another draft
        return [Fault((), "is not a valid JSON Schema: an $id or a pattern cannot be read")]


def _is_json(schema: object) -> bool:
    try:
        return is_sound_text(json.dumps(schema, allow_nan=False, ensure_ascii=False))
    except (TypeError, ValueError):
        return False


def _specification_of(dialect: object) -> Specification[Any] | None:
    found = specification_with(str(dialect), default=Specification.OPAQUE)
    return None if found is Specification.OPAQUE else found


def _invalid(error: SchemaError) -> Fault:
    cause = best_match(error.context) or error
    message = cause.message if len(cause.message) <= 200 else f"its value breaks the rule {cause.validator}"
    if "type" in list(error.absolute_path)[-2:] and None in (error.instance, *list_in(error.instance)):
        message = 'write the type "null" in quotes'
    return Fault(tuple(cause.absolute_path), f"is not valid JSON Schema: {message}")


def _reference_faults(schema: Any, specification: Specification[Any], validator: Any) -> Iterator[Fault]:
    root = specification.create_resource(schema)
    base = root.id() or ""
    waiting = [(root, Registry().with_resource(base, root).crawl().resolver(base))]
    same_value: dict[int, list[int]] = {}
    while waiting:
        resource, resolver = waiting.pop()
        part = resource.contents
        if id(part) in same_value or not isinstance(part, dict):
            continue
        same_value[id(part)] = [id(inner) for key in _ON_THE_SAME_VALUE for inner in list_in(part.get(key))]
        waiting += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]
        for keyword in (keyword for keyword in _REFERENCES if keyword in part):
            target = _target(resolver, part[keyword], validator)
            if target is None:
                yield Fault((), _unresolved(keyword, str(part[keyword])))
            else:
                same_value[id(part)].append(id(target.contents))
                waiting.append((specification.create_resource(target.contents), target.resolver))
    try:
        TopologicalSorter(same_value).prepare()
    except CycleError:
        yield Fault((), "has a $ref that leads back to itself; recurse only through properties or items")


def _target(resolver: Any, reference: object, validator: Any) -> Any:
    try:
        target = resolver.lookup(reference)
        validator.check_schema(target.contents)
    except (Unresolvable, SchemaError, ValueError, TypeError, AttributeError):
        return None
    return target


def _unresolved(keyword: str, reference: str) -> str:
    if reference.startswith("#"):
        return f"the {keyword} {quoted(reference)} points at no schema; define it, as under $defs"
    return f"the {keyword} {quoted(reference)} is outside the schema and is not fetched; copy it into $defs"
