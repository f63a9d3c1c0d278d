"""What every runtime must do, each against the imitation. The CLIs are the real binaries."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.config.settings import HTTP_RUNTIMES, RUNTIMES
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from tests.integration.runtimes.plugin_install import SOURCE
from tests.support.fleet import until
from tests.support.streams import printed, transcript
from tests.support.vendor_clis import http_config, model_config
from tests.support.vendor_mock import CACHE_READ, FRESH, REASONING, VISIBLE, Step


@pytest.fixture(params=[*RUNTIMES, "tiny"])
def runtime(request):
    return request.param


@pytest.fixture
def call(runtime, mock, make_call, request):
    chat = f"{mock.url}/v1/chat/completions"
    if runtime == "tiny":
        request.getfixturevalue("plugin")
        config = {"runtime": runtime, "model_id": "m", "options": {"url": chat}}
    elif runtime == "command":
        command = [sys.executable, str(SOURCE / "okstra_tiny.py"), chat]
        config = {"runtime": runtime, "command": command, "output": "jsonl"}
    else:
        config = (http_config if runtime in HTTP_RUNTIMES else model_config)(runtime, mock)
    return make_call(config, prompt="Greet the world.")


@pytest.fixture
def answered(call, mock):
    def answer(step):
        mock.script = [step]
        return run_call(call, CallMonitor())

    return answer


def test_a_reply_arrives_whole_with_its_usage(answered, mock):
    result = answered(Step(text='Привет, "world"\u2028😀\nBye.'))

    assert (result.error_class, result.text) == (None, 'Привет, "world"\u2028😀\nBye.'), result.message
    assert 'said: Привет, "world"\u2028😀\n    Bye.' in transcript(result.stream)
    usage = result.usage
    assert (usage.input_tokens, usage.cached_input_tokens) == (FRESH, CACHE_READ)
    assert (usage.output_tokens, usage.complete) == (VISIBLE + REASONING, True)
    [request] = mock.model_requests
    assert "Greet the world." in json.dumps(request["body"])


def test_a_bad_key_is_named_after_few_requests(answered, mock):
    result = answered(Step(error="bad_key"))

    assert result.error_class == "auth", result.message
    assert "error: " in transcript(result.stream)
    assert 1 <= len(mock.model_requests) <= 4


def test_an_hours_rate_limit_is_reported_and_not_slept_through(answered, mock, runtime):
    result = answered(Step(error="rate_limit", headers={"retry-after": "3600"}))

    assert result.error_class == "rate_limit", result.message
    assert len(mock.model_requests) == (2 if runtime == "gemini" else 1)  # It is set to try twice.
    if runtime in (*HTTP_RUNTIMES, "command", "tiny"):  # A CLI need not pass the header on.
        assert result.retry_at == pytest.approx(time.time() + 3600, abs=120)
    if runtime == "opencode":
        assert result.retry_at is not None


def test_a_cut_stream_is_a_failure_that_is_retried(answered):
    result = answered(Step(text="Half of a reply.", cut="eof"))

    assert result.error_class in ("connection", "truncated_output", "server_error"), result


def test_an_empty_reply_is_no_reply(answered):
    result = answered(Step(text=""))

    assert result.error_class == "empty_reply", result.message


def test_a_stopped_call_is_cancelled(call, mock, runtime):
    mock.script = [Step(text="Hello.", cut="hang")]
    monitor, tells_usage_early = CallMonitor(), runtime in ("claude", "anthropic")
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_call, call, monitor)
        try:
            until(lambda: monitor.usage if tells_usage_early else mock.model_requests)
        finally:
            monitor.stop()

    result = future.result()
    assert result.error_class == "cancelled"
    if tells_usage_early:
        assert "message_start" in printed(result.stream)
        assert (result.usage.input_tokens, result.usage.complete) == (FRESH, False)
