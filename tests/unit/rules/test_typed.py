"""A reply is judged by the meaning that its schema's draft gives."""

import json

import pytest

from okstra_workers.jobs.output_schema import schema_faults
from okstra_workers.rules.structured import InvalidReply
from okstra_workers.rules.typed import read_typed

DRAFT_3, DRAFT_7 = ({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (3, 7))
LETTERS = {"patternProperties": {r"^\p{L}+$": {}}}


@pytest.mark.parametrize(
    ("schema", "sound", "unsound"),
    [
        ({"pattern": r"^(?<word>\p{Lu})\k<word>$"}, "ÉÉ", "éé"),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "é"),
        ({"pattern": r"^\d$"}, "3", "٣"),
        ({"pattern": "^a$"}, "a", "a\n"),
        ({"pattern": r"\A(?P<python>a)\Z"}, "a", "AaZ"),
        (LETTERS | {"additionalProperties": False}, {"é": 1}, {"1": 1}),
        (LETTERS | {"unevaluatedProperties": False}, {"é": 1}, {"1": 1}),
        (DRAFT_7 | {"multipleOf": 0.01, "items": {"$ref": "#"}}, [19.99], [19.995]),
        (
            {"$schema": "https://json-schema.org/draft-07/schema", "items": [{"type": "string"}]},
            ["a", 1],
            [1],
        ),
        ({"$schema": "http://json-schema.org/schema#", "prefixItems": [{"type": "string"}]}, ["a", 1], [1]),
        ({"items": [{"type": "string"}]}, ["a", 1], [1]),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        (DRAFT_7 | {"dependencies": {"a": {"required": ["b"]}, "b": ["c"]}}, {"b": 1, "c": 1}, {"b": 1}),
        (DRAFT_3 | {"extends": {"properties": {"extends": {"required": True}}}}, {"extends": 1}, {}),
        ({"items": {"$ref": DRAFT_7["$schema"]}}, [{"type": "string"}], [{"type": "text"}]),
    ],
    ids=json.dumps,
)
def test_a_valid_schema_is_taken_and_means_what_its_draft_says(schema, sound, unsound):
    assert schema_faults(schema) == []
    assert json.loads(read_typed(json.dumps(sound), schema)) == sound
    with pytest.raises(InvalidReply, match="breaks the output schema"):
        read_typed(json.dumps(unsound), schema)
