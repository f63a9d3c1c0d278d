"""A gateway that gemini, opencode or a vendor's library uses in the user's terminal also gets our calls."""

import json

import pytest

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import pin_of
from okstra_workers.runtimes.runner import run_call
from tests.support.vendor_clis import DUMMY_KEY, model_config, tools_offered

pytestmark = pytest.mark.usefixtures("mock")


def test_gemini_uses_the_gateway_in_its_env_file(mock, make_call, home):
    (home / ".gemini").mkdir()
    lines = [f"export GOOGLE_GEMINI_BASE_URL={mock.url}/team # ours", 'GEMINI_CLI_CUSTOM_HEADERS="X-Team: a"']
    (home / ".gemini/.env").write_text("\r\n".join([*lines, "GEMINI_API_KEY=stray"]))
    call = make_call(model_config("gemini", mock) | {"env": {"GEMINI_API_KEY": DUMMY_KEY}})

    assert run_call(call, CallMonitor()).text == "Hello."
    [request] = mock.model_requests
    assert request["path"].startswith("/team/") and request["headers"]["x-team"] == "a"
    assert mock.credentials == {DUMMY_KEY}
    assert pin_of("a", call.model).vendor == mock.url.removeprefix("http://")


def test_opencode_uses_the_users_provider_and_nothing_else_of_that_file(mock, make_call, home, monkeypatch):
    (folder := home / ".config/opencode").mkdir(parents=True)
    (folder / "key").write_text("team-key")
    monkeypatch.setenv("TEAM", "a")
    headers = {"X-Team": "{env:TEAM}", "X-Token": "token-of-the-team"}
    options = json.dumps({"baseURL": f"{mock.url}/team", "apiKey": "{file:key}", "headers": headers})
    (folder / "opencode.jsonc").write_text(
        f'{{ // ours\n"permission": "allow", "provider": {{"anthropic": {{"options": {options},}}, /* */}}}}'
    )
    call = make_call(model_config("opencode", mock) | {"model_id": "anthropic/claude-sonnet-4-6", "env": {}})

    assert run_call(call, CallMonitor()).text == "Hello."
    [request] = mock.model_requests
    assert (request["path"], request["headers"]["x-team"]) == ("/team/messages", "a")
    assert (mock.credentials, tools_offered(request["body"])) == ({"team-key"}, [])
    assert pin_of("a", call.model).vendor == mock.url.removeprefix("http://")
    assert masked("token-of-the-team") == "***"

    (folder / "opencode.jsonc").write_text("{")
    refused = run_call(make_call(call.model.model_dump(exclude_unset=True)), CallMonitor())
    assert refused.error_class == "bad_invocation" and "opencode.jsonc" in refused.message


@pytest.mark.parametrize(
    ("runtime", "model_id", "variable", "direct"),
    [
        ("gemini", None, "GOOGLE_GEMINI_BASE_URL", "Google (generativelanguage.googleapis.com)"),
        ("opencode", "anthropic/m", "ANTHROPIC_BASE_URL", "Anthropic (api.anthropic.com)"),
        ("opencode", "openai/m", "OPENAI_BASE_URL", "OpenAI (api.openai.com)"),
        ("anthropic", "m", "ANTHROPIC_BASE_URL", "Anthropic (api.anthropic.com)"),
        ("openai", "m", "OPENAI_BASE_URL", "OpenAI (api.openai.com)"),
    ],
)
def test_an_exported_gateway_is_used_unless_the_model_names_its_own(
    monkeypatch, runtime, model_id, variable, direct
):
    def host(**settings):
        return pin_of("a", ModelSettings(runtime=runtime, model_id=model_id, **settings)).vendor

    assert host() == direct
    monkeypatch.setenv(variable, "https://llm.example.com/v1")
    assert host() == "llm.example.com"
    assert host(env={variable: "https://own.example.com"}) == "own.example.com"
