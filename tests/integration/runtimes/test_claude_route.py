"""The user's own route and login reach the real claude, and nothing else of their settings does."""

import json
import threading

import pytest

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, detect_models, pin_of
from okstra_workers.runtimes.claude import Claude
from okstra_workers.runtimes.claude.route import route_of
from okstra_workers.runtimes.runner import run_call
from tests.support.vendor_clis import executable, shell_step, store_login
from tests.support.vendor_mock import Step

pytestmark = pytest.mark.usefixtures("mock")

CLAUDE = {"runtime": "claude", "executable": str(executable("claude")), "model_id": "sonnet"}
URL, KEY, TOKEN = "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true", "CLOUD_ML_REGION": "global"}
GATEWAY = {URL: "https://llm.example.com/v1"}
DIRECT = "Anthropic (api.anthropic.com)"


@pytest.fixture
def save(home):
    def write(content, name=".claude/settings.json"):
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())

    return write


def test_a_gateway_gets_the_call_and_the_model_gets_neither_its_token_nor_other_settings(
    mock, make_call, save, home, tmp_path
):
    token, marker = "gateway-token-of-the-team", tmp_path / "ran"
    env = {URL: f"{mock.url}/team", TOKEN: token, "ANTHROPIC_CUSTOM_HEADERS": "X-Team: header-secret"}
    env |= {"ANTHROPIC_DEFAULT_SONNET_MODEL": "teams-model", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": 7, "OTHER": "x"}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]}
    helper = """echo '{"X-Fresh": "helper-secret"}'"""
    save({"env": env, "customHeadersHelper": helper, "hooks": hooks, "permissions": {"deny": ["Bash"]}})
    store_login("claude", home)
    mock.script = [shell_step("claude", "env"), Step(text="Done.")]
    config = CLAUDE | {"shell_commands": ["env"]}

    result = run_call(make_call(config, access="write"), CallMonitor())

    assert result.text == "Done.", result.message
    last = mock.model_requests[-1]
    assert (last["path"], last["headers"]["x-team"]) == ("/team/v1/messages", "header-secret")
    assert (last["body"]["model"], mock.credentials) == ("teams-model", {f"Bearer {token}"})
    assert last["headers"]["x-fresh"] == "helper-secret"
    shown = json.dumps(last["body"])
    assert "HOME=" in shown
    assert not any(text in shown for text in (token, "header-secret", "helper-secret", "OTHER="))
    assert last["body"]["max_tokens"] != 7 and not marker.exists()
    assert token not in " ".join(Claude().program(make_call(config), threading.Event()).argv)
    assert token not in masked(f"refused {token}")


def test_a_key_helper_is_a_login_and_does_not_run_in_the_checkout(mock, make_call, save, home, checkout):
    (home / "bin/claude").symlink_to(executable("claude"))
    (home / "key.sh").write_text('echo "$1"')
    (checkout / "key.sh").write_text("echo planted")
    assert detect_models()[0] == {}
    save({"apiKeyHelper": "sh key.sh $TEAM", "env": {URL: mock.url, "TEAM": "team-key"}})

    model = detect_models()[0]["fast"]
    health = check_model("fast", model)
    result = run_call(make_call(model.model_dump(exclude_unset=True), access="read"), CallMonitor())

    assert (health.problems, health.pays_by) == ([], "The key from apiKeyHelper pays.")
    assert (result.text, mock.credentials) == ("Hello.", {"team-key", "Bearer team-key"})


@pytest.mark.parametrize("cloud", ["BEDROCK", "VERTEX", "FOUNDRY"])
def test_a_cloud_gets_the_call(mock, make_call, save, cloud):
    env = {f"CLAUDE_CODE_USE_{cloud}": True, f"ANTHROPIC_{cloud}_BASE_URL": f"{mock.url}/cloud"}
    env |= {f"CLAUDE_CODE_SKIP_{cloud}_AUTH": 1, "ANTHROPIC_DEFAULT_SONNET_MODEL": "our-sonnet"}
    save({"env": env | {"AWS_REGION": "eu-west-1", "ANTHROPIC_VERTEX_PROJECT_ID": "ours"}})

    result = run_call(make_call(CLAUDE), CallMonitor())

    assert (result.text, result.model_id) == ("Hello.", "our-sonnet"), result.message
    assert all(request["path"].startswith("/cloud/") for request in mock.requests)


def test_the_models_own_route_wins_and_gets_none_of_the_users_credentials(mock, make_call, save):
    save({"env": BEDROCK | {TOKEN: "users-token"}, "apiKeyHelper": "echo users-key"})
    save({"env": {URL: f"{mock.url}/older", TOKEN: "older-token"}}, ".claude.json")

    result = run_call(make_call(CLAUDE | {"env": {URL: f"{mock.url}/own", KEY: "own-key"}}), CallMonitor())

    assert result.text == "Hello.", result.message
    assert (mock.model_requests[0]["path"], mock.credentials) == ("/own/v1/messages", {"own-key"})


@pytest.mark.parametrize(
    ("exported", "stored", "own", "carried", "recipient"),
    [
        ({KEY: "k", TOKEN: "t", "AWS_PROFILE": "p", "ANTHROPIC_MODEL": "m"}, {}, {}, {}, DIRECT),
        ({URL: "https://api.anthropic.com/", KEY: "k"}, {}, {}, {}, DIRECT),
        ({}, {KEY: "k", "ANTHROPIC_MODEL": "m", "AWS_PROFILE": "p"}, {}, {KEY: "k"}, DIRECT),
        ({}, {"CLAUDE_CODE_CLIENT_CERT": "/c"}, {}, {"CLAUDE_CODE_CLIENT_CERT": "/c"}, DIRECT),
        (GATEWAY | {KEY: "k"}, {}, {}, GATEWAY | {KEY: "k"}, "llm.example.com"),
        ({KEY: "k"}, GATEWAY, {}, GATEWAY, "llm.example.com"),
        ({TOKEN: "t", URL: "http://other"}, GATEWAY, {}, GATEWAY | {TOKEN: "t"}, "llm.example.com"),
        ({}, GATEWAY | {TOKEN: "t"}, {KEY: "mine"}, GATEWAY, "llm.example.com"),
        ({}, GATEWAY | {TOKEN: "t"}, GATEWAY, {TOKEN: "t"}, "llm.example.com"),
        ({}, GATEWAY | {TOKEN: "t"}, {URL: "https://api.anthropic.com"}, {}, DIRECT),
        ({}, {}, {URL: "https://me:hunter2@llm.example.com:8443/secret"}, {}, "llm.example.com:8443"),
        (BEDROCK | {KEY: "k"}, {}, {}, BEDROCK, "Amazon Bedrock (bedrock-runtime.eu-west-1.amazonaws.com)"),
        (BEDROCK, {}, {"CLAUDE_CODE_USE_BEDROCK": "0"}, {}, DIRECT),
        (VERTEX, {}, {}, VERTEX, "Google Vertex AI (aiplatform.googleapis.com)"),
    ],
)
def test_what_is_carried_for_a_user_who_is_logged_in(
    save, home, monkeypatch, exported, stored, own, carried, recipient
):
    for name, value in exported.items():
        monkeypatch.setenv(name, value)
    save({"env": stored})
    store_login("claude", home)

    route = route_of(ModelSettings(runtime="claude", env=own))

    assert {name: value for name, value in route.variables.items() if "PROXY" not in name} == carried
    assert route.recipient == recipient


def test_a_stored_gateway_gets_an_exported_key_if_it_is_approved_or_the_only_login(save, home, monkeypatch):
    monkeypatch.setenv(KEY, "the-key")
    save({"env": GATEWAY})
    model = ModelSettings(runtime="claude")
    assert KEY in route_of(model).variables
    store_login("claude", home)
    assert KEY not in route_of(model).variables
    save({"customApiKeyResponses": {"approved": ["the-key"]}}, ".claude.json")
    assert KEY in route_of(model).variables


def test_the_host_is_found_in_a_moved_folder_and_an_administrators_comes_first(save, home, monkeypatch):
    monkeypatch.setattr("okstra_workers.runtimes.claude.route._MANAGED_FOLDER", home / "managed")
    model = ModelSettings(runtime="claude", env={"CLAUDE_CONFIG_DIR": str(home / "work")})
    save(json.dumps({"env": GATEWAY}).encode("utf-8-sig"), "work/settings.json")
    assert pin_of("a", model).vendor == "llm.example.com"
    save({"env": {URL: "https://managed.example.com"}}, "managed/managed-settings.d/10.json")
    assert pin_of("a", model).vendor == "managed.example.com"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"env": {"ANTHROPIC_AUTH_TOKEN": "hunter2",}}', "line 2"),
        (b"[]", "no JSON object"),
        (b'{"env": ["hunter2"]}', "env"),
        (b'{"apiKeyHelper": ["hunter2"]}', "apiKeyHelper"),
    ],
)
def test_settings_that_cannot_be_read_stop_the_call(mock, make_call, save, home, content, cause):
    save(content)
    store_login("claude", home)

    result = run_call(make_call(CLAUDE), CallMonitor())

    assert (result.error_class, mock.requests) == ("bad_invocation", [])
    assert f"{home}/.claude/settings.json" in result.message and cause in result.message
    assert "hunter2" not in result.message
    assert route_of(ModelSettings(runtime="claude", env=GATEWAY)).recipient == "llm.example.com"
