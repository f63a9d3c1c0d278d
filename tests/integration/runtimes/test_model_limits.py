"""Which limits are on one model, for the runtimes that pay by key."""

import pytest

from tests.support.codex_mock import called
from tests.support.vendor_clis import http_config, model_config, shell_step
from tests.support.vendor_mock import FRESH, Step

DAILY = {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "You exhausted your daily quota."}}


@pytest.mark.parametrize("runtime", ["anthropic", "openai"])
def test_an_apis_rate_is_the_models_and_its_money_is_the_accounts(mock, make_call, runtime):
    cap = {"error": {"message": "You have reached your API usage limits. You regain access on 2099-01-01."}}
    mock.script = [Step(error="rate_limit"), Step(status=400, body=cap)]

    results = [called(make_call(http_config(runtime, mock))) for _ in mock.script]

    limits = [(result.error_class, result.model_only) for result in results]
    assert limits == [("rate_limit", True), ("usage_limit", False)]


@pytest.mark.soak
def test_a_daily_quota_of_gemini_is_the_models(mock, make_call):
    mock.script = [Step(status=429, body=DAILY)]

    result = called(make_call(model_config("gemini", mock)))

    assert (result.error_class, result.model_only) == ("usage_limit", True)


def test_codex_does_not_sleep_through_a_long_limit_in_mid_call(api, make_call):
    message = "Rate limit reached for gpt-6.2-sol in organization org-1. Please try again in 3600s."
    failed = {"id": "r", "error": {"code": "rate_limit_exceeded", "message": message}}
    limit = Step(text="Hello.", cut="event", body={"type": "response.failed", "response": failed})
    api.script = [shell_step("codex", "true"), limit]

    result = called(make_call(model_config("codex", api, timeout_seconds=3000), access="read"))

    assert (result.error_class, result.model_only, result.usage.input_tokens) == ("rate_limit", True, FRESH)
