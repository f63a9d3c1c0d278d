"""The schemas, and the examples that they and the loaders must accept."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from okstra_workers.config.loading import parse_settings
from okstra_workers.config.settings import Limits
from okstra_workers.jobs.reading import parse_job_bytes
from okstra_workers.model.receipt import Receipt
from scripts import schemas

ROOT = Path(__file__).parents[3]


def validator(name):
    schema = schemas.FILES[f"{name}.schema.json"]()
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/reference" / page).read_text(), re.S)[1]


def test_check_fails_on_each_kind_of_drift_and_writes_nothing(tmp_path, capsys):
    assert schemas.main([str(tmp_path)]) == 0
    assert schemas.main([str(tmp_path), "--check"]) == 0
    (tmp_path / "job.schema.json").write_text("{}")
    (tmp_path / "event.schema.json").rename(tmp_path / "old.schema.json")
    assert schemas.main([str(tmp_path), "--check"]) == 1
    assert re.findall(r"(\w+)\.schema\.json", capsys.readouterr().err) == ["event", "job", "old"]
    assert (tmp_path / "job.schema.json").read_text() == "{}"


def test_the_documented_job_loads_and_fits_the_schema():
    text = example("jobs.md", "yaml")
    validator("job").validate(yaml.safe_load(text))
    validator("job").validate(parse_job_bytes(text.encode()).model_dump(mode="json"))


@pytest.mark.parametrize(
    "fields",
    [
        {"task": " "},
        {"tsak": 1},
        {"access": "admin"},
        {"maxPackets": 65},
        {"budget": {"usd": 0}},
        {"criteria": ["c"] * 33},
        {"packets": [{"packetId": "a b", "objective": "o"}]},
    ],
)
def test_the_job_schema_refuses(fields):
    assert not validator("job").is_valid({"task": "t", **fields})


def test_the_example_configurations_load_and_fit_the_schema():
    file = ROOT / "config/okstra.toml"
    uncommented = re.sub(r"(?m)^# (?=\w+ = |\[)", "", file.read_text())
    for text in (file.read_text(), uncommented, example("configuration.md", "toml")):
        validator("configuration").validate(tomllib.loads(text))
        assert parse_settings(text, file, {}).roles.worker == "fast"
    assert parse_settings(uncommented, file, {}).limits.model_dump() == Limits().model_dump()


def test_a_receipt_fits_its_schema():
    receipt = Receipt(run_id="r", epoch=1, status="queued", task="t", submitted_at=0, usage={})
    validator("receipt").validate(json.loads(receipt.model_dump_json()))
    assert not validator("receipt").is_valid(json.loads(receipt.model_dump_json(by_alias=False)))
