"""`anthropic` and `openai`, beyond the conformance suite."""

import json
import time

import pytest

from okstra_workers.config.settings import HTTP_RUNTIMES, ModelSettings
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, pin_of
from okstra_workers.runtimes.runner import run_call
from tests.support.ports import free_port
from tests.support.vendor_clis import DUMMY_KEY, http_config
from tests.support.vendor_mock import Step

SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "integer", "minimum": 0}, "note": {"type": "string"}},
    "required": ["answer"],
}
each_api = pytest.mark.parametrize("api", HTTP_RUNTIMES)


@pytest.fixture
def ask(mock, make_call):
    def ask(api, *steps, schema=None, **settings):
        mock.script = steps
        return run_call(make_call(http_config(api, mock, **settings), schema=schema), CallMonitor())

    return ask


@pytest.mark.parametrize(
    ("api", "step", "error_class"),
    [
        ("openai", Step(error="no_credit"), "no_credit"),
        ("anthropic", Step(error="no_credit"), "no_credit"),
        ("anthropic", Step(error="context_too_long"), "context_too_long"),
        ("anthropic", Step(error="unknown_model"), "unknown_model"),
        ("openai", Step(error="server_error"), "server_error"),
        ("openai", Step(text="Half", stop="max_tokens"), "max_tokens"),
        ("anthropic", Step(text="Half", stop="max_tokens"), "max_tokens"),
        ("openai", Step(text="No", stop="refusal"), "refusal"),
        ("openai", Step(text="Half", cut="drop"), "connection"),
        (
            "anthropic",
            Step(text="Half", cut="event", body={"error": {"type": "overloaded_error"}}),
            "overloaded",
        ),
        ("openai", Step(text="x" * 5_000_000), "output_limit"),
    ],
)
def test_a_failure_gets_its_class_from_one_request(ask, mock, api, step, error_class):
    assert (ask(api, step).error_class, len(mock.model_requests)) == (error_class, 1)


def test_a_silent_stream_stalls(ask):
    result = ask("openai", Step(text="Half", cut="hang"), stall_seconds=0.2, stall_confirm_seconds=0)

    assert result.error_class == "stalled"


@pytest.mark.parametrize(("cut", "error_class"), [(None, None), ("hang", "stalled")])
def test_silent_thinking_is_no_stall_but_silence_after_it_is(ask, cut, error_class):
    step = Step(text="Hello.", thinking=2.5, cut=cut)

    result = ask("anthropic", step, stall_seconds=2, stall_confirm_seconds=0)

    assert (result.error_class, result.text[:3]) == (error_class, "Hel")


@pytest.mark.parametrize(
    ("refusal", "options", "asked"),
    [
        (
            "max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens",
            {},
            [128_000, 64_000],
        ),
        (
            "input length and `max_tokens` exceed context limit: 178959 + 128000 > 200000",
            {},
            [128_000, 21_041],
        ),
        ("max_tokens is too large", {}, [128_000, 32_000]),
        ("max_tokens: 70000 > 64000, which is the maximum", {"max_tokens": 70_000}, [70_000]),
    ],
)
def test_anthropic_asks_for_as_many_tokens_as_the_model_allows(ask, mock, refusal, options, asked):
    result = ask(
        "anthropic", Step(status=400, body={"error": {"message": refusal}}), Step(text="Hi."), options=options
    )

    assert [request["body"]["max_tokens"] for request in mock.model_requests] == asked
    assert (result.error_class, result.notices) == ("bad_invocation" if options else None, [])


def test_the_limit_that_is_spent_gives_the_reset_time(ask):
    limits = {
        "remaining-tokens": "0",
        "reset-tokens": "6m0s",
        "remaining-requests": "9",
        "reset-requests": "9h",
    }
    headers = {f"x-ratelimit-{name}": value for name, value in limits.items()}

    result = ask("openai", Step(error="rate_limit", headers=headers))

    assert result.retry_at == pytest.approx(time.time() + 360, abs=120)


@each_api
def test_a_schema_is_sent_and_left_out_where_it_is_refused(ask, mock, api):
    refusal = Step(status=400, body={"error": {"message": "json_schema is not supported"}})

    result = ask(api, refusal, Step(text='{"answer": 42}'), schema=SCHEMA, effort="low", options={"seed": 7})

    first, second = (json.dumps(request["body"]) for request in mock.model_requests)
    assert "json_schema" in first and "json_schema" not in second
    assert ("minimum" in first) == (api == "openai")
    assert 'effort": "low"' in second and '"seed": 7' in second
    assert (result.error_class, result.text) == (None, '{"answer": 42}')
    assert "refused the schema" in result.notices[0]
    assert result.usage.cost_usd > 0


def test_nulls_that_stand_for_absent_fields_are_removed(ask):
    assert ask("openai", Step(text='{"answer": 1, "note": null}'), schema=SCHEMA).text == '{"answer": 1}'


def test_a_servers_own_price_comes_before_the_list_price(ask):
    assert ask("openai", Step(text="Hello."), price={"input": 0, "output": 0}).usage.cost_usd == 0


def test_a_server_that_does_not_stream_is_understood(ask):
    body = {"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}

    result = ask("openai", Step(status=200, body=body))

    assert (result.error_class, result.text, result.usage) == (None, "Hello.", None)


def test_a_redirect_is_not_followed(ask, mock):
    result = ask("openai", Step(status=307, headers={"location": f"{mock.url}/other/chat/completions"}))

    assert (result.error_class, len(mock.requests)) == ("bad_invocation", 1)
    assert "base_url" in result.message


def test_a_server_that_is_down_is_named(ask):
    url = f"http://127.0.0.1:{free_port()}/v1"

    result = ask("openai", Step(), base_url=url)

    assert result.error_class == "connection" and url in result.message


def test_only_a_named_key_is_sent_and_it_is_never_stored(ask, mock, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "stray-key")
    monkeypatch.setenv("GATEWAY_API_KEY", DUMMY_KEY)
    refusal = Step(status=401, body={"error": f"Wrong key {DUMMY_KEY}"})

    ask("openai", refusal, env={})
    result = ask("openai", refusal, env={}, pass_env=["GATEWAY_API_KEY"])

    assert ["authorization" in request["headers"] for request in mock.requests] == [False, True]
    assert "Wrong key" in result.message and DUMMY_KEY not in result.model_dump_json()


def test_the_host_names_the_vendor_and_the_account(mock):
    own = ModelSettings(runtime="openai", model_id="m")
    local = ModelSettings(runtime="openai", model_id="m", base_url=f"{mock.url}/v1/chat/completions/")

    pin = pin_of("mine", local)

    assert local.base_url == f"{mock.url}/v1"
    assert pin.vendor == pin.account == mock.url.removeprefix("http://")
    assert (pin.accesses, pin.reports_cost, check_model("mine", local).problems) == (["none"], False, [])
    assert pin_of("mine", own).vendor == "OpenAI (api.openai.com)"
    assert "models.mine.pass_env" in check_model("mine", own).problems[0][1]
