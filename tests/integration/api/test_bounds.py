"""What passes can be read through every door, and no job holds the server."""

import pytest

from tests.integration.api.conftest import RULES

ODD = r'{"half \ud800": "\udfff\u0000", "whole": ' + "9" * 4000 + ', "small": 5e-324, "large": 1.7e308}'


@pytest.fixture
def replying(api):
    yield lambda text: api.fleet.model.rules({"text": text})
    api.fleet.model.rules(*RULES)


def test_the_oddest_data_that_passes_can_be_read(api, replying, tmp_path):
    replying("[" * 99 + ODD + "]" * 99)
    run_id = api.submit("a", outputSchema={}, forEach={"items": [{"n": "1"}]})
    api.await_status(run_id, "unverified")
    assert "9" * 4000 in api.http().get(f"/v1/runs/{run_id}/receipt").text
    for command, file in {"receipt": None, "report": "run.html", "export": "run.zip"}.items():
        done = api.fleet.cli(command, run_id, *(["--out", tmp_path / file] if file else []))
        assert done.returncode == 0, done.stderr


def test_a_pattern_that_would_end_the_server_is_refused(api):
    reply = api.http().post("/v1/runs", json={"task": "t", "outputSchema": {"pattern": "a|" * 200_000}})
    assert (reply.status_code, "over 5,000 choices" in reply.text) == (422, True)


@pytest.mark.soak
def test_a_job_that_takes_too_long_to_check_is_refused(api):
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", "allOf": [{}] * 200_000}
    reply = api.http().post("/v1/runs", json={"task": "t", "outputSchema": schema})
    assert (reply.status_code, "make its outputSchema smaller" in reply.text) == (422, True)
