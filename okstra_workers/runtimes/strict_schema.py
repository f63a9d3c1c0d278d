"""JSON Schemas in the form that OpenAI's strict mode accepts: closed objects with every property required."""

import json
from contextlib import suppress
from typing import Any

from okstra_workers.runtimes.plain_schema import plain_schema
from okstra_workers.runtimes.values import Json
from okstra_workers.text import valid_text

_KEPT = frozenset(
    {"type", "enum", "title", "description", "pattern", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
# The API's limits. A plain form's size keeps it within those on names and on the count of properties.
_MAX_DEPTH = 10
_MAX_ENUM_VALUES = 1000
_MAX_ENUM_CHARACTERS = 15_000
_MAX_STEPS = 5_000_000


class _NoStrictForm(Exception):
    pass


def strict_schema(schema: Json | None) -> Json | None:
    """An optional property becomes one that may be null. None where strict mode would bar a sound reply."""
    if (plain := plain_schema(schema)) is None:
        return None
    try:
        return _Closer(plain).strict(plain, 0)
    except (_NoStrictForm, RecursionError):
        return None


def restored_reply(text: str, schema: Json) -> str:
    """The same text, unless it has nulls that stand for absent properties. Raises as `json.loads` does."""
    reply = json.loads(text)
    restored = without_stand_in_nulls(reply, schema)
    return text if restored == reply else valid_text(json.dumps(restored, ensure_ascii=False))


def without_stand_in_nulls(value: Any, schema: Json) -> Any:
    """A reply to `strict_schema(schema)`, without the nulls that stand for an absent property."""
    plain = plain_schema(schema)
    with suppress(_NoStrictForm):  # The rules then judge it as it stands.
        return _Forms(plain).restored(value, [plain]) if plain and strict_schema(schema) else value
    return value


class _Closer:
    def __init__(self, root: Json) -> None:
        self._forms = _Forms(root)
        self._enum_values = 0

    def strict(self, node: Json, depth: int) -> Json:
        if "$ref" in node:
            self._forms.of([node])  # It must not lead back to itself.
            return {"$ref": node["$ref"]}
        strict = {key: value for key, value in node.items() if key in _KEPT}
        if "anyOf" in node:
            return strict | {"anyOf": [self.strict(branch, depth) for branch in node["anyOf"]]}
        self._enum_values += len(values := node.get("enum", []))
        is_large = self._enum_values > _MAX_ENUM_VALUES or len(str(values)) > _MAX_ENUM_CHARACTERS
        if "type" not in node or depth > _MAX_DEPTH or is_large:
            raise _NoStrictForm
        if "$defs" in node:
            strict["$defs"] = {name: self.strict(each, 1) for name, each in node["$defs"].items()}
        if "array" in _types(node):
            strict["items"] = self.strict(node.get("items", {}), depth + 1)
        return strict | self._closed(node, depth) if "object" in _types(node) else strict

    def _closed(self, node: Json, depth: int) -> Json:
        properties, required = node.get("properties", {}), node.get("required", [])
        is_open = node.get("additionalProperties", not properties) is not False
        if is_open or set(required) - properties.keys():
            raise _NoStrictForm
        strict = {name: self.strict(each, depth + 1) for name, each in properties.items()}
        for name in strict:
            if self._forms.null_means_absent(name, node):
                strict[name] = {"anyOf": [strict[name], {"type": "null"}]}
        return {"properties": strict, "required": list(strict), "additionalProperties": False}


def _types(node: Json) -> list[str]:
    types = node.get("type", [])
    return types if isinstance(types, list) else [types]


class _Forms:
    """References let a small schema stand for very many, so each part is worked out once."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._known: dict[int, list[Json]] = {}
        self._steps = 0

    def of(self, nodes: list[Json]) -> list[Json]:
        """The schemas that these stand for, through references and `anyOf`, each once."""
        forms = [form for node in nodes for form in self._of_one(node)]
        self._spend(len(forms))
        return list({id(form): form for form in forms}.values())

    def _of_one(self, node: Json) -> list[Json]:
        if id(node) not in self._known:
            if "$ref" in node:
                name = node["$ref"].rpartition("/")[2]
                forms = self.of([self._root if name == "#" else self._root["$defs"][name]])
            else:
                forms = self.of(node["anyOf"]) if "anyOf" in node else [node]
            self._known[id(node)] = forms
        return self._known[id(node)]

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise _NoStrictForm

    def null_means_absent(self, name: str, holder: Json) -> bool:
        forms = self.of([holder["properties"][name]])
        takes_null = any("null" in _types(form) and None in form.get("enum", [None]) for form in forms)
        return name not in holder.get("required", []) and not takes_null

    def restored(self, value: Any, nodes: list[Json]) -> Any:
        self._spend(len(nodes))
        if not isinstance(value, list | dict):
            return value
        forms = self.of(nodes)
        if isinstance(value, list):
            items = [form["items"] for form in forms if "array" in _types(form)]
            return [self.restored(item, items) for item in value]
        objects = [form for form in forms if "object" in _types(form)]
        fitting = [form for form in objects if value.keys() <= form.get("properties", {}).keys()]
        return {
            name: self.restored(item, [form["properties"][name] for form in fitting])
            for name, item in value.items()
            if item is not None or not any(self.null_means_absent(name, form) for form in fitting)
        }
