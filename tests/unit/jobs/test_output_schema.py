import json

import pytest

from okstra_workers.jobs.reading import parse_job, parse_job_bytes
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job

SCHEMA = {
    "properties": {"1": {"enum": [1, -2.5, 1000.0, True, None, "no", "2", "true", "010"]}, "null": False},
    "default": {"packet_id": None},
}
YAML = """
task: 1.10
citations: off
labels: {outputSchema: 1.10}
outputSchema: &schema
  properties: {1: {enum: [1, -2.5, 1e3, true, ~, no, "2", 'true', 010]}, null: false}
  default: {packet_id: null}
packets: {packetId: 1.10, objective: true, output_schema: *schema}
"""


def problems(**fields):
    try:
        parse_job({"task": "t", **fields})
    except InvalidInput as error:
        return [str(problem) for problem in error.problems]
    return []


def packet(packet_id, **fields):
    return {"packetId": packet_id, "objective": "o", **fields}


def test_a_schema_keeps_its_types_while_the_rest_stays_as_typed():
    job = parse_job_bytes(YAML.encode())
    assert (job.task, job.citations, job.labels) == ("1.10", "off", {"outputSchema": "1.10"})
    assert (job.packets[0].packet_id, job.packets[0].objective) == ("1.10", "true")
    stored = job.model_dump_json()
    for again in (job, parse_job(job), parse_job_bytes(stored.encode()), Job.model_validate_json(stored)):
        assert (
            json.dumps(again.output_schema)
            == json.dumps(again.packets[0].output_schema)
            == json.dumps(SCHEMA)
        )


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ("schema.json", "must be a map"),
        ({"properties": {"a": {"type": "text"}}}, "outputSchema.properties.a.type: is not valid JSON Schema"),
        ({"type": ["string", None]}, 'write the type "null" in quotes'),
        ({"type": None}, 'write the type "null" in quotes'),
        ({"pattern": "("}, "outputSchema.pattern: is not valid"),
        ({"maximum": float("inf")}, "only JSON values"),
        ({"const": b"x"}, "only JSON values"),
        ({"$schema": "urn:mine"}, "no known draft"),
        ({"$schema": 3}, "no known draft"),
        ({"items": {"$schema": "http://json-schema.org/draft-04/schema#", "id": 3}}, "not"),
        ({"items": {"$ref": "other.json"}}, "is outside the schema"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"$dynamicRef": "urn:other#a"}}}, "is outside the schema"),
        ({"$schema": "http://json-schema.org/draft-04/schema", "patternProperties": {"(": {}}}, "a pattern"),
        ({"prefixItems": [{}], "items": [{}]}, "outputSchema.items: is not valid"),
        ({"$ref": "#/aside", "aside": {"items": {"$ref": "urn:other"}}}, "is outside the schema"),
        ({"$ref": "#/$defs/gone"}, "points at no schema"),
        ({"$dynamicRef": "#gone"}, "points at no schema"),
        ({"$ref": "#/title", "title": "t"}, "points at no schema"),
        ({"$ref": "#/allOf/x", "allOf": [{}]}, "points at no schema"),
        ({"anyOf": [{"$ref": "#"}]}, "leads back to itself"),
    ],
)
def test_a_schema_that_cannot_be_applied_is_refused(schema, expected):
    (problem,) = problems(outputSchema=schema)
    assert expected in problem
    assert problems(packets=packet("a", outputSchema=schema)) == [f"packets[0].{problem}"]


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"$defs": {"unused": {"$ref": "other.json"}}},
        {"properties": {"$ref": {"const": {"$ref": "urn:only-data"}}, "child": {"$ref": "#"}}},
        {"$id": "urn:a", "$defs": {"b": {"$id": "urn:b", "$anchor": "c"}}, "$ref": "urn:b#c"},
        {"$dynamicAnchor": "node", "items": {"$dynamicRef": "#node"}},
        {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "#/definitions/a"}]}
        | {"definitions": {"a": True}},
    ],
)
def test_a_sound_schema_is_taken(schema):
    assert parse_job({"task": "t", "outputSchema": schema}).output_schema == schema


def test_without_synthesis_the_schema_needs_one_last_packet():
    job = {"outputSchema": {}, "synthesize": "no"}
    assert not problems(**job, packets=[packet("a", outputSchema={}), packet("b", needs="a")])
    assert "exactly one packet that no other needs, not 0" in problems(**job)[0]
    assert "not 2" in problems(**job, packets=[packet("a"), packet("b")])[0]
    assert "keep one schema" in problems(**job, packets=[packet("a", outputSchema={})])[0]
