import json
import os
from unittest.mock import patch

import jsonschema
import pytest

from okstra_workers.runtimes import CallMonitor, run_call
from okstra_workers.runtimes.strict_schema import strict_schema, without_stand_in_nulls
from tests.support.vendor_clis import model_config, safe_environment
from tests.support.vendor_mock import Step, VendorMock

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


@pytest.mark.parametrize(
    ("schema", "is_sent", "reply", "text"),
    [
        (holding(a=TEXT, b=TEXT), True, '{"a": "x", "b": null}', '{"a": "x"}'),
        ({"type": "object"}, False, 'Here: {"b": null}', 'Here: {"b": null}'),
    ],
)
def test_codex_sends_a_strict_schema_or_none(schema, is_sent, reply, text, make_call, tmp_path):
    with (
        VendorMock([Step(text=reply)]) as mock,
        patch.dict(os.environ, safe_environment(tmp_path / "home", mock), clear=True),
    ):
        result = run_call(make_call(model_config("codex", mock), schema=schema), CallMonitor())

    assert (result.error_class, result.text) == (None, text)
    assert ("format" in mock.model_requests[0]["body"].get("text", {})) == is_sent
