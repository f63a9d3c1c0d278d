"""What a worker and Flower make of their machine and their settings."""

import pytest

from okstra_workers.model.errors import InvalidInput
from okstra_workers.worker.celery.flower import check_exposure
from okstra_workers.worker.celery.running import default_slots
from okstra_workers.worker.telemetry import wants_traces


def test_default_slots_follow_free_memory():
    assert [default_slots(round(gib * 2**30)) for gib in (0.1, 2, 64)] == [1, 4, 8]


@pytest.mark.parametrize(
    ("host", "logins", "read_only"),
    [
        ("0.0.0.0", [], True),
        ("", [], True),
        ("::", [], True),
        ("0.0.0.0", [""], True),
        ("0.0.0.0", ["admin:"], True),
        ("127.0.0.1", [], False),
    ],
)
def test_exposure_and_actions_need_a_whole_login(host, logins, read_only):
    with pytest.raises(InvalidInput, match="FLOWER_BASIC_AUTH"):
        check_exposure(host, logins, read_only=read_only)
    check_exposure(host, ["admin:secret"], read_only=read_only)


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


@pytest.mark.parametrize(
    ("environment", "wanted"),
    [
        ({}, False),
        (ENDPOINT, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:4318/v1/traces"}, True),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, False),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, False),
    ],
)
def test_the_standard_variables_turn_traces_on(environment, wanted):
    assert wants_traces(environment) is wanted
