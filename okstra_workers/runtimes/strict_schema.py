"""JSON Schemas in the form that OpenAI's strict mode accepts: closed objects with every property required."""

from typing import Any

from okstra_workers.runtimes.values import Json

_KEPT = frozenset(
    {"type", "enum", "const", "title", "description", "pattern", "minItems", "maxItems", "multipleOf"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "$ref"}
)
_DROPPED = frozenset(
    {"$schema", "$id", "$comment", "default", "examples", "deprecated", "readOnly", "writeOnly"}
    | {"format", "minLength", "maxLength", "uniqueItems"}  # Left to whoever validates the reply.
)
_NESTED = frozenset({"properties", "required", "additionalProperties", "items", "anyOf", "$defs"})


class _NoStrictForm(Exception):
    pass


def strict_schema(schema: Json) -> Json | None:
    """An optional property becomes one that may be null. None where strict mode cannot say the same."""
    if schema.get("type") != "object" or "anyOf" in schema:
        return None
    try:
        return _strict(schema, schema)
    except (_NoStrictForm, RecursionError):
        return None


def without_stand_in_nulls(value: Any, schema: Json) -> Any:
    """A reply to `strict_schema(schema)`, without the nulls that stand for an absent property."""
    return _restored(value, [schema], schema)


def _strict(node: Any, root: Json) -> Json:
    if not isinstance(node, dict) or node.keys() - _KEPT - _DROPPED - _NESTED:
        raise _NoStrictForm
    strict = {key: value for key, value in node.items() if key in _KEPT}
    if "$ref" in node:
        if strict.keys() - {"$ref", "title", "description"} or node.keys() & _NESTED:
            raise _NoStrictForm
        _forms(node, root)  # The reference must lead somewhere.
        return {"$ref": node["$ref"]}
    if "anyOf" in node:
        strict["anyOf"] = [_strict(branch, root) for branch in node["anyOf"]]
    elif "type" not in node:
        raise _NoStrictForm
    if "$defs" in node:
        strict["$defs"] = {name: _strict(each, root) for name, each in node["$defs"].items()}
    if "array" in _types(node):
        strict["items"] = _strict(node.get("items"), root)
    return strict | _closed(node, root) if "object" in _types(node) else strict


def _closed(node: Json, root: Json) -> Json:
    properties, required = node.get("properties", {}), node.get("required", [])
    is_open = node.get("additionalProperties", not properties) is not False
    if is_open or set(required) - properties.keys():
        raise _NoStrictForm
    strict = {name: _strict(each, root) for name, each in properties.items()}
    for name in strict:
        if _null_means_absent(name, node, root):
            strict[name] = {"anyOf": [strict[name], {"type": "null"}]}
    return {"properties": strict, "required": list(strict), "additionalProperties": False}


def _types(node: Json) -> list[str]:
    types = node.get("type", [])
    return types if isinstance(types, list) else [types]


def _forms(node: Json, root: Json) -> list[Json]:
    """The plain schemas that a node stands for, through references and `anyOf`."""
    if "$ref" in node:
        targets = {"#": root} | {f"#/$defs/{name}": each for name, each in root.get("$defs", {}).items()}
        if not isinstance(target := targets.get(node["$ref"]), dict):
            raise _NoStrictForm
        return _forms(target, root)
    return [form for branch in node["anyOf"] for form in _forms(branch, root)] if "anyOf" in node else [node]


def _null_means_absent(name: str, holder: Json, root: Json) -> bool:
    forms = _forms(holder["properties"][name], root)
    takes_null = any("null" in _types(form) and None in form.get("enum", [None]) for form in forms)
    return name not in holder.get("required", []) and not takes_null


def _restored(value: Any, nodes: list[Json], root: Json) -> Any:
    forms = [form for node in nodes for form in _forms(node, root)]
    if isinstance(value, list):
        items = [form["items"] for form in forms if "array" in _types(form)]
        return [_restored(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    objects = [form for form in forms if "object" in _types(form)]
    fitting = [form for form in objects if value.keys() <= form.get("properties", {}).keys()]
    return {
        name: _restored(item, [form["properties"][name] for form in fitting], root)
        for name, item in value.items()
        if item is not None or not any(_null_means_absent(name, form, root) for form in fitting)
    }
