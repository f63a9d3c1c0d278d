"""A user's schema in the few keywords that all drafts and vendors read alike.

It allows all that the original allows, and often more: the prompt has the original, and the reply is
validated against that.
"""

import json
import re
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from okstra_workers.runtimes.values import Json, as_object

if TYPE_CHECKING:
    from okstra_workers.jobs.schema_drafts import DraftSchema

_MAX_BYTES = 100_000  # One argument of a command line may have 128 KiB.
_MAX_ORIGINAL_BYTES, _MAX_PARTS = 1_000_000, 10_000
"""A larger schema would hold up each call, and hardly give a form that is small enough."""
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("multipleOf", "minItems", "maxItems", "minLength", "maxLength")
# These may describe further properties, so an object that loses one must stay open.
_WIDENING = frozenset(
    {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies", "patternProperties"}
    | {"$ref", "$dynamicRef", "$recursiveRef"}
)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
# Text, classes, plain groups and counts: what the vendors' engines share.
_SIMPLE_PATTERN = re.compile(
    r"(?:[^\\\[\]{}(]|\\[dws.*+?()\[\]{}|^$/\\]|\((?!\?)|\(\?:|(?<=[^{}^(|])\{\d{1,2}(?:,\d{0,2})?\}"
    r"|\[\^?(?:[^\\\[\]]|\\[.\-/\\]|(?<!-)\\[dws](?!-[^\]]))+\])*+"
)


def plain_schema(schema: Json | None) -> Json | None:
    """None where the reply is no plain object, or the form is too large to send."""
    if not schema or schema.get("type") != "object":
        return None
    text = json.dumps(schema)
    if len(text) > _MAX_ORIGINAL_BYTES or text.count("{") > _MAX_PARTS:
        return None
    from referencing.exceptions import Unresolvable

    from okstra_workers.jobs.schema_drafts import DraftSchema

    drafted = DraftSchema(schema)
    if "required" not in drafted.draft.VALIDATORS or "$ref" in drafted.root:  # Draft 3 has other keywords.
        return None
    try:
        form = _Simplifier(drafted).whole()
    except (Unresolvable, RecursionError):
        return None
    return form if len(json.dumps(form)) <= _MAX_BYTES else None


def rewritten(form: Json, change: Callable[[Json], Json]) -> Json:
    """A plain form, or a strict one, with `change` applied to each schema in it."""
    node = dict(form)
    for key in node.keys() & {"properties", "$defs"}:
        node[key] = {name: rewritten(each, change) for name, each in node[key].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = rewritten(node[key], change)
    if "anyOf" in node:
        node["anyOf"] = [rewritten(each, change) for each in node["anyOf"]]
    return change(node)


def is_recursive(form: Json) -> bool:
    parts = {f"#/$defs/{name}": part for name, part in form.get("$defs", {}).items()}
    parts["#"] = form | {"$defs": {}}
    needs = {name: re.findall(r'"\$ref": "(#[^"]*)"', json.dumps(part)) for name, part in parts.items()}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError:
        return True
    return False


class _Simplifier:
    def __init__(self, schema: "DraftSchema") -> None:
        self._schema = schema
        self._references = {id(schema.root): "#"}
        self._definitions: Json = {}

    def whole(self) -> Json:
        form = self._plain(self._schema.root, self._schema.resolver())
        return form | ({"$defs": self._definitions} if self._definitions else {})

    def _inner(self, node: Any, resolver: Any) -> Json:
        if not isinstance(node, dict):
            return {}
        return self._plain(node, resolver.in_subresource(self._schema.specification.create_resource(node)))

    def _plain(self, node: Any, resolver: Any) -> Json:
        if not isinstance(node, dict) or "$schema" in node:  # The part may be in another draft.
            return {}
        rules = {key: value for key, value in node.items() if key in self._schema.draft.VALIDATORS}
        form = {key: node[key] for key in ("title", "description") if isinstance(node.get(key), str)}
        if "$ref" in rules:
            is_alone = not rules.keys() & {"properties", "items", *(_WIDENING - {"$ref"})}
            return form | ({"$ref": self._reference(rules["$ref"], resolver)} if is_alone else {})
        shaping = rules.keys() & {"properties", "items", "prefixItems", "enum", "const", *_WIDENING}
        if node is not self._schema.root:
            if shaping == {"allOf"} and len(rules["allOf"]) == 1:
                return self._inner(rules["allOf"][0], resolver) | form
            if shaping in ({"anyOf"}, {"oneOf"}):
                return form | {"anyOf": [self._inner(each, resolver) for each in rules[shaping.pop()]]}
        form |= _scalar_rules(rules)
        if isinstance(rules.get("items"), dict) and "prefixItems" not in rules:
            form["items"] = self._inner(rules["items"], resolver)
        return form | self._object_rules(rules, resolver)

    def _object_rules(self, rules: Json, resolver: Any) -> Json:
        form: Json = {"required": rules["required"]} if "required" in rules else {}
        if "properties" in rules:
            properties = as_object(rules["properties"]).items()
            form["properties"] = {name: self._inner(each, resolver) for name, each in properties}
        others = rules.get("additionalProperties")
        if others is not None and "patternProperties" not in rules:
            form["additionalProperties"] = (
                others if isinstance(others, bool) else self._inner(others, resolver)
            )
        elif "properties" in rules and (rules.keys() & _WIDENING or rules.get("unevaluatedProperties")):
            form["additionalProperties"] = True
        return form

    def _reference(self, reference: str, resolver: Any) -> str:
        target = resolver.lookup(reference)
        if id(target.contents) not in self._references:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2], flags=re.ASCII) or "part"
            while name in self._definitions:
                name += "_"
            self._references[id(target.contents)] = f"#/$defs/{name}"
            self._definitions[name] = {}
            self._definitions[name] = self._plain(target.contents, target.resolver)
        return self._references[id(target.contents)]


def _scalar_rules(rules: Json) -> Json:
    form = {"type": rules["type"]} if "type" in rules else {}
    values = [rules["const"]] if "const" in rules else rules.get("enum")
    if values and all(type(value) in _TYPES for value in values):
        form["enum"] = list({(isinstance(value, bool), value): value for value in values}.values())
        types = list(dict.fromkeys(_TYPES[type(value)] for value in values))
        form.setdefault("type", types[0] if len(types) == 1 else types)
    form |= {key: rules[key] for key in _BOUNDS if type(rules.get(key)) in (int, float)}
    form |= {key: rules[key] for key in _COUNTS if type(rules.get(key)) is int}
    if "pattern" in rules and _SIMPLE_PATTERN.fullmatch(rules["pattern"]):
        form["pattern"] = rules["pattern"]
    return form
