"""What codex tells of a ChatGPT plan, and the stop before paid credits, with the real binary."""

from dataclasses import replace

import pytest

from okstra_workers.model.calls import PlanUse
from okstra_workers.runtimes.codex import Codex
from tests.support.codex_mock import called, plan_headers
from tests.support.vendor_clis import MODEL_IDS, model_config, shell_step
from tests.support.vendor_mock import FRESH, Step

RESET, MODEL = 4_000_000_000, MODEL_IDS["codex"]


def work(percent, **plan):
    return replace(shell_step("codex", "echo PAID-TURN"), headers=plan_headers(percent, **plan))


@pytest.mark.parametrize(
    ("plan", "window"),
    [({}, "five_hour"), ({"limit": "codex-own", "name": MODEL.upper()}, f"five_hour_{MODEL}")],
)
def test_a_call_stops_before_paid_credits_and_keeps_its_turns(api, make_call, plan, window):
    api.script = [work(98, credits=True, **plan), work(99, credits=True, **plan), Step(cut="hang")]
    call = make_call(model_config("codex", api), access="read")

    result = called(call)

    assert (result.error_class, result.retry_at, result.avoided_overage) == ("usage_limit", RESET, True)
    assert "models.mine.allow_overage" in result.message and result.model_only == bool(plan)
    assert result.plan_use == [PlanUse(window=window, used=0.99, resets_at=RESET, model_only=bool(plan))]
    assert result.usage.input_tokens == 2 * FRESH

    api.script = [Step(text="Done.")]
    later = called(
        make_call(model_config("codex", api), access="read", conversation=Codex().conversation(call))
    )
    items = api.model_requests[-1]["body"]["input"]
    assert ["PAID-TURN" in item["output"] for item in items if "output" in item] == [True, True]
    assert (later.text, later.plan_use) == ("Done.", [])


@pytest.mark.parametrize(
    ("first", "settings", "in_overage"),
    [
        (work(100, credits=True), {"allow_overage": True}, [True]),
        (work(100), {}, [False]),
        (work(100, credits=True, limit="codex-other", name="another-model"), {}, []),
        (Step(text="Done.", headers=plan_headers(100, credits=True)), {}, [True]),
    ],
    ids=["allowed", "no credits", "another model's limit", "the reply is whole"],
)
def test_a_used_up_plan_does_not_stop_every_call(api, make_call, first, settings, in_overage):
    api.script = [first, replace(shell_step("codex", "sleep 0.3"), headers=first.headers), Step(text="Done.")]

    result = called(make_call(model_config("codex", api, **settings), access="read"))

    assert (result.text, result.error_class) == ("Done.", None), result.message
    assert [use.in_overage for use in result.plan_use] == in_overage


@pytest.mark.parametrize("plan", [{}, {"limit": "codex-own", "name": MODEL}])
def test_the_vendors_refusal_says_whether_it_is_for_one_model(api, make_call, plan):
    error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": RESET}
    api.script = [Step(status=429, body={"error": error}, headers=plan_headers(100, **plan))]

    result = called(make_call(model_config("codex", api)))

    assert (result.error_class, result.model_only, result.avoided_overage) == (
        "usage_limit",
        bool(plan),
        False,
    )
    assert [(use.used, use.model_only) for use in result.plan_use] == [(1, bool(plan))]
