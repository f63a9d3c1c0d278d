"""Runtimes from an installed distribution. The conformance suite calls the sound one."""

import sys

import pytest

from okstra_workers.config.loading import parse_settings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, pin_of
from okstra_workers.runtimes.runner import run_call

CONFIG = "[models.mine]\nruntime = '{}'\noptions.url = 'somewhere'"


def test_a_plugin_is_configured_by_its_name_and_never_imported_here(plugin):
    model = parse_settings(CONFIG.format("tiny"), None, {}).models["mine"]

    pin = pin_of("mine", model)

    assert (pin.vendor, pin.accesses, check_model("mine", model).problems) == ("Tiny Models", ["none"], [])
    assert "somewhere" not in pin.model_dump_json()
    assert "okstra_tiny" not in sys.modules


def test_an_unknown_runtime_lists_the_installed_ones(plugin):
    with pytest.raises(InvalidInput) as refusal:
        parse_settings(CONFIG.format("tinny"), None, {})

    [problem] = refusal.value.problems
    assert "tiny, unrelated, not 'tinny'" in problem.message


def test_nothing_is_looked_up_without_need(monkeypatch):
    monkeypatch.delattr("importlib.metadata.entry_points")

    assert parse_settings(CONFIG.format("tiny"), None, {}, find_plugins=False).models
    assert parse_settings("models.mine.runtime = 'claude'", None, {}).models


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing", "okstra_no_such_module"), ("unrelated", "not a subclass"), ("crashing", "code 3")],
)
def test_a_broken_plugin_fails_its_own_calls_with_the_cause(plugin, make_call, name, cause):
    call = make_call({"runtime": name})

    result = run_call(call, CallMonitor())

    assert result.error_class and cause in result.message
    assert cause in check_model("mine", call.model).problems[0][0]
    assert pin_of("mine", call.model).runtime == name
