"""A call's usage is priced as it comes, and held against what its budgets have left."""

import json
import shlex

import pytest

from okstra_workers.model.calls import Allowance, Usage
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from okstra_workers.runtimes.spending import list_cost
from tests.support.vendor_clis import http_config, model_config, read_step
from tests.support.vendor_mock import Step

TIERED = "gemini-3.1-pro-preview"  # Input costs $2 a million, and $4 in a request of over 200,000 tokens.


def with_left(usd):
    monitor = CallMonitor()
    monitor.spending.allow([Allowance(kind="usd", limit=10, left=usd)])
    return monitor


def printing(*events, then="", **settings):
    script = "printf '%s\\n' " + shlex.join(map(json.dumps, events)) + f"; {then}"
    return {"runtime": "command", "command": ["sh", "-c", script], "output": "jsonl", **settings}


def used(kind, tokens):
    return {"type": kind, "text": "Done.", "usage": {"inputTokens": tokens}}


PRICE = {"input": 1, "output": 1}


def test_usage_with_no_cost_is_priced_and_stops_the_call(make_call):
    model = printing(used("progress", 3_000_000), then="sleep 600", price=PRICE)
    result = run_call(make_call(model), with_left(1))
    assert (result.error_class, result.exhausted.kind) == ("budget_exceeded", "usd")
    assert (result.usage.cost_usd, result.usage.complete) == (3, False)


def test_a_result_that_has_arrived_is_kept(make_call):
    events = [used("progress", 2_000_000), used("progress", 3_000_000), used("result", 3_000_000)]
    result = run_call(make_call(printing(*events, then="sleep 600", price=PRICE)), with_left(1))
    assert (result.error_class, result.text, result.usage.cost_usd) == (None, "Done.", 3)


def test_no_call_is_made_once_others_have_used_all(make_call, checkout):
    result = run_call(make_call(printing(used("result", 1), then="touch called")), with_left(0))
    assert (result.error_class, result.usage.cost_usd) == ("budget_exceeded", 0)
    assert not (checkout / "called").exists()


def test_what_others_use_stops_a_silent_call():
    monitor = with_left(1)
    monitor.spending.note(Usage(cost_usd=0.5))
    monitor.spending.allow([Allowance(kind="usd", limit=10, left=0.4)])
    assert monitor.stopping.wait(60)


def test_a_call_that_is_over_and_uses_more_is_stopped_at_once():
    monitor = with_left(1)
    for usd in (0.5, 1, 1.5):
        assert not monitor.stopping.is_set()
        monitor.spending.note(Usage(cost_usd=usd))
    monitor.spending.note(Usage(cost_usd=2))
    assert monitor.stopping.is_set()


def test_only_a_large_share_of_what_is_left_hurries_the_heartbeat():
    monitor, hurried = with_left(10), []
    monitor.spending.on_urgent_news = lambda: hurried.append(True)
    monitor.spending.note(Usage(cost_usd=0.1))
    assert not hurried
    monitor.spending.note(Usage(cost_usd=1))
    assert hurried


@pytest.mark.parametrize(("prompt", "rate"), [("Short.", 2), ("word " * 200_000, 4)], ids=["short", "long"])
def test_a_commands_total_has_the_rate_of_its_prompt(make_call, prompt, rate):
    usage = {"inputTokens": 1_000_003, "cachedInputTokens": 700_001}
    call = make_call(
        printing({"type": "result", "text": "Done.", "usage": usage}, model_id=TIERED), prompt=prompt
    )
    assert run_call(call, CallMonitor()).usage.cost_usd == pytest.approx(rate * (1.000003 + 0.0700001))


def test_one_long_request_has_the_long_rate(mock, make_call):
    mock.script = [Step(text="Hello.", fresh=300_000)]
    usage = run_call(make_call(http_config("anthropic", mock)), CallMonitor()).usage
    assert usage.cost_usd == list_cost(usage, "claude-sonnet-4-5") > 300_000 * 6e-6


@pytest.mark.parametrize("cli", ["gemini", "opencode"])
def test_each_turn_of_a_real_cli_has_its_own_rate(mock, make_call, checkout, cli):
    config = model_config(cli, mock, model_id=TIERED if cli == "gemini" else f"mock/{TIERED}")
    config["env"] = {name: value.replace('"m1"', f'"{TIERED}"') for name, value in config["env"].items()}
    read = read_step(cli, checkout / "notes.txt")
    sizes = (90_000, 90_000, 250_000)
    mock.script = [Step(tool=read.tool, args=read.args, fresh=size) for size in sizes[:2]]
    mock.script.append(Step(text="Done.", fresh=sizes[2]))

    result = run_call(make_call(config, access="read"), CallMonitor())

    turns = [Usage(input_tokens=size, cached_input_tokens=1000, output_tokens=50) for size in sizes]
    assert result.usage.cost_usd == pytest.approx(sum(list_cost(turn, TIERED) for turn in turns))
