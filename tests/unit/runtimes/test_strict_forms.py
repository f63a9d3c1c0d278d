"""The form of a schema that a vendor's strict mode takes."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

import okstra_workers
from okstra_workers.runtimes.strict_schema import strict_schema, without_stand_in_nulls

TEXT = {"type": "string"}


def holding(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def test_a_strict_reply_is_restored_to_one_that_the_original_schema_accepts():
    finding = holding(["path"], path=TEXT, fix=TEXT, more={"type": "array", "items": {"$ref": "#/$defs/f"}})
    schema = holding(
        first={"anyOf": [TEXT, {"$ref": "#/$defs/f"}]},
        level={"type": "string", "enum": ["low"], "default": "low"},
        owner={"type": ["string", "null"]},
    ) | {"$defs": {"f": finding}}
    before = json.dumps(schema)
    inner = {"path": "b", "fix": "Do.", "more": None}
    reply = {"first": {"path": "a", "fix": None, "more": [inner]}, "level": None, "owner": None}

    strict = strict_schema(schema)
    restored = without_stand_in_nulls(reply, schema)

    jsonschema.validate(reply, strict)
    jsonschema.validate(restored, schema)
    assert restored == {"first": {"path": "a", "more": [{"path": "b", "fix": "Do."}]}, "owner": None}
    assert strict["$defs"]["f"]["required"] == ["path", "fix", "more"]
    assert json.dumps(schema) == before


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": TEXT},
        {"type": "object"},
        holding(a=TEXT) | {"additionalProperties": TEXT},
        holding(["b"], a=TEXT),
        holding(a={}),
        holding(a=True),
        holding(a={"type": "array"}),
        holding(a=TEXT) | {"allOf": [holding(b=TEXT)]},
        holding(a=TEXT) | {"patternProperties": {"^x-": TEXT}, "additionalProperties": False},
        holding(a={"type": "array", "prefixItems": [{"type": "integer"}], "items": TEXT}),
        holding(a={"enum": list(range(1001))}),
        holding(a={"$ref": "other.json"}),
        holding(a={"$ref": "#/$defs/loop"}) | {"$defs": {"loop": {"$ref": "#/$defs/loop"}}},
    ],
    ids=json.dumps,
)
def test_a_schema_that_strict_mode_cannot_express_has_no_strict_form(schema):
    assert strict_schema(schema) is None


TEMPLATES = sorted((Path(okstra_workers.__file__).parent / "jobs/templates").glob("*.yaml"))


def test_our_own_templates_have_strict_forms():
    schemas = [yaml.safe_load(path.read_text()).get("outputSchema") for path in TEMPLATES]
    assert [bool(strict_schema(schema)) for schema in schemas if schema] == [True] * 6


@pytest.mark.parametrize(
    ("part", "value"),
    [
        ({"enum": ["a", 1, None]}, 1),
        ({"const": True, "x-note": "unknown"}, True),
        ({"oneOf": [TEXT, holding(["b"], b=TEXT)]}, {"b": "x"}),
        ({"allOf": [{"$ref": "#/definitions/a<b>"}], "description": "d"}, "x"),
        ({"$ref": "#/properties/other"}, "x"),
        ({"type": "string", "pattern": "^(?!y)", "format": "mine", "not": {"const": "y"}}, "x"),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True, "multipleOf": 0.01}, 19.99),
    ],
    ids=json.dumps,
)
def test_a_strict_form_takes_a_sound_reply(part, value):
    schema = holding(["a"], a=part, other=TEXT) | {"definitions": {"a<b>": TEXT}}
    reply = {"a": value, "other": None}

    strict = strict_schema(schema)

    jsonschema.validate(reply, strict)
    assert not jsonschema.Draft202012Validator(strict).is_valid(reply | {"a": []})
    assert not any(word in json.dumps(strict) for word in ("oneOf", "allOf", "x-note", "(?!", "definitions"))
    assert without_stand_in_nulls(reply, schema) == {"a": value}


def test_references_that_double_at_each_level_are_followed_once():
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    schema = holding(a={"$ref": "#/$defs/d0"}) | {"$defs": levels | {"d40": holding(b=TEXT)}}
    assert strict_schema(schema)
    assert without_stand_in_nulls({"a": {"b": None}}, schema) == {"a": {}}
