"""Refusals that no short wait ends, in the vendors' own words. Most look like a rate limit."""

from datetime import UTC, datetime

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from tests.support.vendor_clis import http_config, model_config
from tests.support.vendor_mock import Step

TOO_LARGE = "Request too large for m in organization o on tokens per min (TPM): Limit 30000, Requested 45000."
CAP = "You have reached your API usage limits. You will regain access on 2090-01-01 at 00:00 UTC."
CAP_ENDS = datetime(2090, 1, 1, tzinfo=UTC).timestamp()


def refusal(kind, message, **error):
    body = {"type": "error", "error": {"type": kind, "message": message, **error}}
    return Step(status=429, body=body, headers={"x-should-retry": "false"})


def failed_response(message):
    response = {"id": "r", "error": {"code": "rate_limit_exceeded", "message": message}}
    return Step(text="x", cut="event", body={"type": "response.failed", "response": response})


@pytest.mark.parametrize(
    ("runtime", "step", "error_class", "retry_at"),
    [
        ("claude", refusal("rate_limit_error", CAP), "usage_limit", CAP_ENDS),
        (
            "claude",
            refusal("rate_limit_error", "Extra usage is required for long context."),
            "no_credit",
            None,
        ),
        ("codex", refusal("usage_not_included", "Not in your plan."), "no_credit", None),
        ("codex", failed_response(TOO_LARGE), "context_too_long", None),
        ("anthropic", refusal("rate_limit_error", CAP), "usage_limit", CAP_ENDS),
        ("openai", refusal("tokens", TOO_LARGE, code="rate_limit_exceeded"), "context_too_long", None),
        ("openai", refusal("requests", "No.", code="project_spend_limit_exceeded"), "no_credit", None),
    ],
)
def test_a_refusal_gets_its_class_and_its_end(mock, make_call, runtime, step, error_class, retry_at):
    mock.script = [step]
    config = http_config if runtime in ("anthropic", "openai") else model_config

    result = run_call(make_call(config(runtime, mock)), CallMonitor())

    assert (result.error_class, result.retry_at) == (error_class, retry_at), result.message
