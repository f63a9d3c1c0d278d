"""An effort that a program would ignore is refused, with the valid ones."""

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model
from okstra_workers.runtimes.runner import run_call
from tests.support.vendor_clis import http_config, model_config


@pytest.mark.parametrize("runtime", ["claude", "gemini", "opencode", "anthropic", "openai"])
def test_an_unknown_effort_is_refused_before_any_request(mock, make_call, runtime):
    config = http_config if runtime in ("anthropic", "openai") else model_config
    call = make_call(config(runtime, mock, effort="hihg"))

    result = run_call(call, CallMonitor())

    assert (result.error_class, mock.model_requests) == ("bad_invocation", [])
    assert all(words in result.message for words in ("'hihg'", "models.mine.effort", "low"))
    if runtime in ("claude", "openai"):
        assert [" ".join(problem) for problem in check_model("mine", call.model).problems] == [result.message]
