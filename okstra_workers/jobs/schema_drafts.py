"""A user's JSON Schema, with the meaning that its draft gives it. Nothing is fetched. Slow to import."""

import json
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import jsonschema
import regress
from jsonschema.exceptions import SchemaError, ValidationError
from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]
from referencing.jsonschema import specification_with

from okstra_workers.jobs.linear_patterns import linear_matcher
from okstra_workers.model.bounded import busy_with

MAX_ALTERNATIVES = 5000
"""In one pattern. With many more, the engine runs out of stack, which ends the process."""
_PYTHONS_ALONE = re.compile(r"\\[AZ]|\{,\d")  # Without its `u` flag, ECMA-262 reads these as plain text.
_NEWEST = jsonschema.Draft202012Validator
# By `$schema`, without its scheme and its `#`, which people write in every way.
_DRAFTS: dict[str, Any] = {
    "json-schema.org/draft/2020-12/schema": _NEWEST,
    "json-schema.org/draft/2019-09/schema": jsonschema.Draft201909Validator,
    "json-schema.org/draft-07/schema": jsonschema.Draft7Validator,
    "json-schema.org/draft-06/schema": jsonschema.Draft6Validator,
    "json-schema.org/draft-05/schema": jsonschema.Draft4Validator,
    "json-schema.org/draft-04/schema": jsonschema.Draft4Validator,
    "json-schema.org/draft-03/schema": jsonschema.Draft3Validator,
    "spec.openapis.org/oas/3.1/dialect/base": _NEWEST,
}
_UNNAMED = "json-schema.org/schema"
_OLDER = (jsonschema.Draft201909Validator, jsonschema.Draft7Validator, jsonschema.Draft4Validator)
_PATTERNS = jsonschema.FormatChecker(formats=[])


@lru_cache(maxsize=1024)
def _backtracking(pattern: str) -> tuple[Callable[[str], object], str | None]:
    """With its flags. One that only Python can read, as from pydantic, has None, and Python's meaning."""
    for flags in ("u",) if _PYTHONS_ALONE.search(pattern) else ("u", ""):
        with suppress(regress.RegressError):
            return regress.Regex(pattern, flags).find, flags
    return re.compile(pattern).search, None


def check_pattern(pattern: object) -> bool:
    """Raises `re.error` or PatternTooLarge."""
    if isinstance(pattern, str):
        if pattern.count("|") > MAX_ALTERNATIVES:
            raise PatternTooLarge(pattern)
        _backtracking(pattern)
    return True


def _search(pattern: str, text: str) -> bool:
    text = text.encode(errors="replace").decode()
    find, flags = _backtracking(pattern)
    busy_with(f"the pattern `{pattern[:200]}`")
    matches = None if flags is None else linear_matcher(pattern, flags, text)
    is_found = matches(text) if matches else find(text) is not None
    busy_with("")
    return is_found


def _comparable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _comparable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    return (bool, value) if isinstance(value, bool) else value  # In JSON, true is not 1.


def _all_differ(items: list[Any]) -> bool:
    return len(set(map(_comparable, items))) == len(items)


# A schema's patterns are ECMA-262's regular expressions, not Python's. jsonschema has no option for that, and
# matches patterns in five places, so this replaces the `re` that its private modules use.
for _module in ("_keywords", "_legacy_keywords", "_utils"):
    vars(import_module(f"jsonschema.{_module}"))["re"] = SimpleNamespace(search=_search)
# Its own `uniqueItems` compares each object with every other.
vars(import_module("jsonschema._keywords"))["uniq"] = _all_differ

_PATTERNS.checks("regex", raises=re.error)(check_pattern)


class UnknownDraft(Exception):
    pass


class PatternTooLarge(Exception):
    pass


class DraftSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        text = json.dumps(schema)
        self.draft = _draft_of(text)
        self.specification = specification_with(self.draft.META_SCHEMA["$schema"])
        self.root: dict[str, Any] = json.loads(text, object_hook=_with_lists_first)
        if self.draft is jsonschema.Draft3Validator:
            self._list_extends(self.root)
        self.root.pop("$schema", None)  # Else a `$ref` to the root would go back to the library's own rules.

    def _list_extends(self, part: Any) -> None:
        """The library of references knows only the list form of draft 3's `extends`."""
        if isinstance(part, dict):
            if isinstance(part.get("extends"), dict):
                part["extends"] = [part["extends"]]
            for inner in self.specification.subresources_of(part):
                self._list_extends(inner)

    def check(self, part: Any) -> None:
        """Raises `SchemaError`."""
        self.draft.check_schema(part, format_checker=_PATTERNS)

    def resolver(self) -> Any:
        resource = self.specification.create_resource(self.root)
        base = resource.id() or ""
        return META_SCHEMAS.with_resource(base, resource).crawl().resolver(base)

    def validator(self) -> Any:
        return _with_exact_multiples(self.draft)(self.root, registry=META_SCHEMAS)


@lru_cache(maxsize=16)
def _draft_of(text: str) -> Any:
    schema = json.loads(text)
    named = re.sub(r"^https?://|/?#?/?$", "", str(schema.get("$schema", _UNNAMED)).strip())
    if named == _UNNAMED:
        return next((draft for draft in (_NEWEST, *_OLDER) if _is_written_in(draft, schema)), _NEWEST)
    if named not in _DRAFTS:
        raise UnknownDraft
    return _DRAFTS[named]


def _is_written_in(draft: Any, schema: dict[str, Any]) -> bool:
    """A draft that would ignore one of the schema's keywords is not the one that was meant."""
    text = json.dumps(schema)
    ignored = _NEWEST.VALIDATORS.keys() - draft.VALIDATORS.keys() - {"exclusiveMinimum", "exclusiveMaximum"}
    try:
        draft.check_schema(schema, format_checker=None)
    except SchemaError:
        return False
    return not any(f'"{keyword}": ' in text for keyword in ignored)


def _with_lists_first(part: dict[str, Any]) -> dict[str, Any]:
    """The library of references takes every entry of `dependencies` for a schema if the first is one."""
    if isinstance(entries := part.get("dependencies"), dict):
        part["dependencies"] = dict(sorted(entries.items(), key=lambda entry: isinstance(entry[1], dict)))
    return part


@cache
def _with_exact_multiples(draft: Any) -> Any:
    """In floating point, 19.99 is no multiple of 0.01."""

    def multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[ValidationError]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value!r} is not a multiple of {step}")

    keyword = "multipleOf" if "multipleOf" in draft.VALIDATORS else "divisibleBy"
    return jsonschema.validators.extend(draft, {keyword: multiple_of})  # type: ignore[no-untyped-call]
