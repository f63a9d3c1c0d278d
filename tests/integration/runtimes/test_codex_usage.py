"""What a call of codex costs, turn by turn, with the real binary."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.model.calls import Usage
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from okstra_workers.runtimes.spending import list_cost
from tests.support.codex_mock import called
from tests.support.fleet import until
from tests.support.vendor_clis import MODEL_IDS, model_config, shell_step
from tests.support.vendor_mock import CACHE_READ, FRESH, Step

WORK = shell_step("codex", "true")


def cost(input_tokens, turns=1):
    usage = Usage(
        input_tokens=input_tokens - CACHE_READ * turns,
        cached_input_tokens=CACHE_READ * turns,
        output_tokens=50 * turns,
    )
    return list_cost(usage, MODEL_IDS["codex"])


def test_only_a_turn_that_reached_the_long_context_rate_pays_it(api, make_call, tmp_path):
    sizes = [150_000, 150_000, 300_000]
    api.script, api.input_tokens = [WORK, WORK, Step(text="Done.")], sizes.copy()

    result = called(call := make_call(model_config("codex", api), access="read", prompt="A-PRIVATE-PROMPT"))

    assert cost(300_000) > 3 * cost(150_000) and cost(sum(sizes), 3) > 1.2 * sum(map(cost, sizes))
    assert result.usage.cost_usd == pytest.approx(sum(map(cost, sizes)))
    assert (result.usage.input_tokens, result.usage.complete) == (sum(sizes) - 3 * CACHE_READ, True)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    holders = [path for path in files if b"A-PRIVATE-PROMPT" in path.read_bytes()]
    assert holders and all(path.is_relative_to(call.scratch) for path in holders)


def test_usage_shows_while_a_command_runs_and_a_stopped_call_keeps_it(api, make_call):
    api.script = [WORK, shell_step("codex", "sleep 600"), Step(cut="hang")]
    monitor = CallMonitor()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_call, make_call(model_config("codex", api), access="read"), monitor)
        try:
            until(lambda: monitor.usage and monitor.usage.input_tokens == 2 * FRESH)
        finally:
            monitor.stop()

    result = future.result()
    assert (result.error_class, result.usage) == ("cancelled", monitor.usage)
    assert (result.usage.cost_usd, result.usage.complete) == (
        pytest.approx(2 * cost(FRESH + CACHE_READ)),
        False,
    )


def test_a_failed_call_keeps_its_usage_and_the_model_cannot_add_to_it(api, make_call):
    line = '{"type": "token_usage_record", "payload": {"usage": {"output_tokens": 999999}}}'
    patch = f"*** Begin Patch\n*** Update File: notes.txt\n@@\n-a\n-{line}\n+b\n*** End Patch"
    api.script = [Step(tool="apply_patch", args=patch), Step(error="no_credit")]
    config = model_config("codex", api, model_id="their-own", price={"input": 1e6, "output": 0})

    result = called(make_call(config, access="write"))

    assert result.error_class == "no_credit"
    assert (result.usage.output_tokens, result.usage.complete) == (50, False)
    assert result.usage.cost_usd == FRESH + CACHE_READ
