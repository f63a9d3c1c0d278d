"""What the real claude tells of a subscription, and where a call stops so as not to pay for overage."""

import time
from dataclasses import replace

import pytest

from okstra_workers.model.calls import PlanUse
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.claude import Claude
from okstra_workers.runtimes.runner import run_call
from tests.support.vendor_clis import model_config, plan_headers, shell_step, store_login
from tests.support.vendor_mock import FRESH, Step

RESET = int(time.time()) + 7200
USED_UP = plan_headers(resets_at=RESET, **{"5h": 1.0, "7d": 0.5})
IN_OVERAGE = plan_headers("rejected", "seven_day_opus", RESET)
GLOB = {"tool": "Glob", "args": {"pattern": "*"}}


@pytest.fixture
def called(mock, make_call, home):
    def call(steps, allow_overage=False, **fields):
        store_login("claude", home)
        mock.script = steps
        config = model_config("claude", mock, key=False, model_id="opus", allow_overage=allow_overage)
        call = make_call(config, access="read", **fields)
        return run_call(call, CallMonitor()), Claude().conversation(call)

    return call


@pytest.mark.parametrize(("window", "model_only"), [("seven_day_opus", True), ("seven_day", False)])
def test_a_limit_on_one_model_is_told_from_one_on_the_account(called, window, model_only):
    result, conversation = called(
        [Step(error="rate_limit", headers=plan_headers("rejected", window, RESET, "rejected"))]
    )

    assert (result.error_class, result.retry_at, result.model_only) == ("usage_limit", RESET, model_only)
    assert result.plan_use == [PlanUse(window=window, used=1, resets_at=RESET, model_only=model_only)]
    assert not result.avoided_overage and not conversation


def test_a_spent_allowance_for_overage_is_no_window_of_the_plan(called):
    headers = plan_headers("allowed_warning", "overage", RESET, "rejected", **{"5h": 0.2})
    spent = {"utilization": "1.0", "surpassed-threshold": "1.0", "reset": str(RESET)}
    headers |= {f"anthropic-ratelimit-unified-overage-{name}": value for name, value in spent.items()}

    result, _ = called([Step(text="Done.", headers=headers)])

    assert result.plan_use == [PlanUse(window="five_hour", used=0.2, resets_at=RESET)]


@pytest.mark.parametrize(("headers", "model_only"), [(USED_UP, False), (IN_OVERAGE, True)])
def test_a_call_stops_before_it_pays_for_overage_and_keeps_its_turn(mock, called, headers, model_only):
    turn = replace(shell_step("claude", "sleep 600"), text="PAID-TURN", headers=headers)

    result, conversation = called([turn])

    assert (result.error_class, result.retry_at, result.model_only) == ("usage_limit", RESET, model_only)
    assert result.avoided_overage and "models.mine.allow_overage" in result.message
    assert (len(mock.model_requests), result.usage.input_tokens, result.usage.output_tokens) == (1, FRESH, 50)
    assert b"PAID-TURN" in conversation["conversation.jsonl"]


@pytest.mark.parametrize(
    ("steps", "fields"),
    [
        ([Step(text="Done.", headers=IN_OVERAGE)], {}),
        ([Step(tool="StructuredOutput", args={"a": 1}, headers=IN_OVERAGE)], {"schema": {"type": "object"}}),
        ([Step(**GLOB, headers=IN_OVERAGE), Step(text="Done.", delay=0.03)], {"allow_overage": True}),
    ],
)
def test_a_whole_reply_is_kept_and_overage_can_be_allowed(called, steps, fields):
    result, _ = called(steps, **fields)

    assert result.error_class is None, result.message
    assert any(use.in_overage for use in result.plan_use)
