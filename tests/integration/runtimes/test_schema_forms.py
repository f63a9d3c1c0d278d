"""Each runtime is sent a form of the schema that it takes, and that bars no sound reply."""

import json
import threading
from pathlib import Path

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.gemini import Gemini
from okstra_workers.runtimes.runner import run_call
from tests.support.vendor_clis import model_config, structured_step, tools_offered
from tests.unit.runtimes.test_strict_forms import TEXT, holding


@pytest.mark.parametrize(
    ("schema", "reply", "is_sent"),
    [
        (
            holding(
                pair={"type": "array", "prefixItems": [TEXT], "items": {"type": "integer"}},
                price={"multipleOf": 0.01, "format": "money", "x-unit": "EUR"},
            )
            | {"$schema": "https://json-schema.org/draft/2020-12/schema", "oneOf": [{"required": ["pair"]}]},
            {"pair": ["a", 1], "price": 19.99},
            True,
        ),
        (holding(**{"the name": TEXT}), {"the name": "x"}, False),
        (holding(a=TEXT) | {"description": "x" * 200_000}, {"a": "x"}, False),
    ],
    ids=["newer keywords", "a name that the API refuses", "too long for a command line"],
)
def test_claude_answers_under_any_schema(mock, make_call, schema, reply, is_sent):
    mock.script = lambda body: structured_step(body, reply)

    result = run_call(make_call(model_config("claude", mock), schema=schema), CallMonitor())

    assert result.error_class is None, result.message
    assert json.loads(result.text) == reply
    body = mock.model_requests[0]["body"]
    assert tools_offered(body) == ["StructuredOutput"] * is_sent
    assert "oneOf" not in json.dumps(body.get("tools"))


@pytest.mark.parametrize(
    ("part", "sent"),
    [
        ({"const": "x", "pattern": "x", "maxLength": 9}, {"type": "string", "enum": ["x"]}),
        ({"$ref": "#/$defs/text", "description": "d"}, {"$ref": "#/$defs/text"}),
        ({"$ref": "#"}, None),
        ({"type": "object"}, None),
        ({"const": "$GEMINI_API_KEY"}, None),
    ],
    ids=json.dumps,
)
def test_gemini_is_given_its_own_keywords_or_no_schema(mock, make_call, part, sent):
    call = make_call(model_config("gemini", mock), schema=holding(a=part) | {"$defs": {"text": TEXT}})

    home = Path(Gemini().program(call, threading.Event()).env["GEMINI_CLI_HOME"])

    [override] = json.loads((home / ".gemini/settings.json").read_text())["modelConfigs"]["customOverrides"]
    form = override["modelConfig"]["generateContentConfig"].get("responseJsonSchema")
    assert (form and form["properties"]["a"]) == sent
