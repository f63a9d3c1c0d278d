"""What the real claude costs while it runs, and the limit of its own that it is given."""

import pytest

from okstra_workers.model.calls import Usage
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.claude.reader import ClaudeReader
from okstra_workers.runtimes.runner import run_call
from okstra_workers.runtimes.spending import list_cost
from tests.support.vendor_clis import model_config
from tests.support.vendor_mock import Step

TIERED_MODEL = "claude-sonnet-4-5"  # A request of over 200,000 tokens costs twice as much.


def test_claude_stops_at_the_budget_and_its_short_turns_are_priced_as_short(mock, make_call):
    mock.script = [Step(tool="Glob", args={"pattern": "*"}, fresh=90_000)]
    config = model_config("claude", mock, model_id=TIERED_MODEL)
    monitor = CallMonitor()

    result = run_call(make_call(config, access="read", budget_usd=1.0), monitor)

    assert (result.error_class, len(mock.model_requests)) == ("max_budget", 4)
    turn = Usage(input_tokens=90_000, cached_input_tokens=1000, cache_write_tokens=10, output_tokens=50)
    # claude may stop before it prints the last turn's output tokens.
    assert monitor.usage.cost_usd == pytest.approx(4 * list_cost(turn, TIERED_MODEL), rel=1e-3)
    assert monitor.usage.cost_usd == pytest.approx(result.usage.cost_usd, rel=1e-3)
    assert list_cost(monitor.usage, TIERED_MODEL) > 1.9 * monitor.usage.cost_usd


@pytest.mark.parametrize("alias", ["sonnet", "opus"])
def test_the_default_models_have_a_running_cost(mock, make_call, alias):
    monitor = CallMonitor()

    result = run_call(make_call(model_config("claude", mock, model_id=alias)), monitor)

    assert monitor.usage.cost_usd == pytest.approx(result.usage.cost_usd, rel=0.1)


@pytest.mark.parametrize(
    ("step", "schema", "ending"),
    [
        ({"text": "Done."}, None, (None, "Done.")),
        ({"tool": "StructuredOutput", "args": {"a": 1}}, {"type": "object"}, (None, '{"a": 1}')),
        ({"text": "Cut", "stop": "max_tokens"}, None, ("max_budget", "Cut")),
    ],
)
def test_a_whole_answer_that_crosses_the_budget_is_kept(mock, make_call, step, schema, ending):
    mock.script = [Step(**step, fresh=900_000)]
    result = run_call(make_call(model_config("claude", mock), schema=schema, budget_usd=1.0), CallMonitor())
    assert (result.error_class, result.text) == ending


@pytest.mark.parametrize(("outcomes", "kept"), [([], True), ([False], True), ([True], False)])
def test_a_structured_answer_is_kept_whether_or_not_claude_took_it_before_it_stopped(
    mock, make_call, outcomes, kept
):
    reader = ClaudeReader(make_call(model_config("claude", mock), schema={"type": "object"}), CallMonitor())
    use = {"type": "tool_use", "id": "1", "name": "StructuredOutput", "input": {"a": 1}}

    reader.on_event({"type": "assistant", "message": {"content": [use]}})
    for is_error in outcomes:
        reader.on_event(
            {"type": "user", "message": {"content": [{"tool_use_id": "1", "is_error": is_error}]}}
        )
    reader.on_event({"type": "result", "subtype": "error_max_budget_usd", "is_error": True})

    assert (reader.failure is None, reader.text) == (kept, '{"a": 1}' if kept else "")
