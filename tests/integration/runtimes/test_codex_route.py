"""The route and the login settings in codex's own config.toml, with the real binary."""

import json
import os
import shutil
import subprocess
import threading
import time
from urllib.parse import parse_qsl, urlsplit
from urllib.request import urlopen

import pytest

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes.catalog import check_model, detect_models, pin_of, runtime_of
from tests.support.codex_mock import called, codex_config
from tests.support.vendor_clis import (
    codex_login,
    codex_token,
    executable,
    model_config,
    shell_step,
    store_login,
    tools_offered,
)
from tests.support.vendor_mock import Step

pytestmark = pytest.mark.usefixtures("mock")


def provider(url, lines=""):
    return (
        f'model_provider = "corp"\n[model_providers.corp]\nname = "Corp"\nbase_url = "{url}/corp"\n{lines}\n'
    )


def vendor(**settings):
    return pin_of("mine", ModelSettings(**codex_config(**settings))).vendor


def test_a_gateway_gets_the_call_and_its_secrets_go_nowhere_else(
    api, mock, make_call, home, codex_home, monkeypatch
):
    secrets = ["from-the-variable-1", "from-the-header-2", "from-the-query-3", "from-dotenv-4"]
    credentials = f"""env_key = "CORP"
        http_headers = {{ X-Api-Key = "{secrets[1]}" }}
        query_params = {{ api-key = "{secrets[2]}" }}
        env_http_headers = {{ X-Team-Token = "TEAM" }}"""
    (codex_home / "config.toml").write_text(
        'developer_instructions = "PRIVATE"\nsandbox_mode = "danger-full-access"\n'
        + provider(api.url, credentials)
        + f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{home}/ran"]\n'
    )
    (codex_home / ".env").write_text(f'# mine\nexport TEAM="{secrets[3]}"\n')
    (codex_home / "AGENTS.md").write_text("PRIVATE")
    for skills in (codex_home / "skills", home / ".agents/skills"):
        (skills / "mine").mkdir(parents=True)
        (skills / "mine/SKILL.md").write_text("---\nname: mine\ndescription: PRIVATE\n---\nPRIVATE")
    monkeypatch.setenv("CORP", secrets[0])
    (home / "bin/codex").symlink_to(executable("codex"))
    files = f"/proc/*/environ /proc/*/cmdline {codex_home}/config.toml ../*/codex/config.toml"
    look = f"env; cat {files}; echo RAN-$((1+1))"
    api.script = [shell_step("codex", look), Step(text="Done.")]

    models, roles = detect_models()
    model = models[roles.worker]
    call = make_call(model.model_dump(exclude_unset=True), access="read", prompt="Use $mine.")
    result, health = called(call), check_model("fast", model)

    assert result.text == "Done.", result.message
    post, sent = api.posts[0], json.dumps([request["body"] for request in api.model_requests])
    assert post["path"] == f"/corp/responses?api-key={secrets[2]}"
    assert [post["authorization"], post["x-api-key"]] == [f"Bearer {secrets[0]}", secrets[1]]
    assert post["x-team-token"] == secrets[3]
    assert mock.requests == []
    assert "RAN-2" in sent and "PRIVATE" not in sent and not (home / "ran").exists()
    assert tools_offered(api.model_requests[0]["body"]) == ["exec_command", "write_stdin"]
    argv = " ".join(runtime_of(model).program(call, threading.Event()).argv)
    assert [secret for secret in secrets if secret in sent + argv + masked(secret)] == []
    assert (health.logged_in, health.problems, health.pays_by) == (True, [], "The key in CORP pays.")
    assert pin_of("fast", model).vendor == api.url.removeprefix("http://")


def test_a_profiles_token_command_runs_in_the_users_folder_and_not_in_the_checkout(
    api, make_call, codex_home, checkout
):
    for folder, token in ((codex_home, "mine"), (checkout, "a-strangers")):
        (folder / "token.sh").write_text(f"echo {token}")
    (codex_home / "config.toml").write_text('profile = "work"')
    (codex_home / "work.config.toml").write_text(
        provider(api.url, 'auth = { command = "sh", args = ["token.sh"] }')
    )

    assert called(make_call(codex_config())).text == "Hello."
    assert api.posts[0]["authorization"] == "Bearer mine"


def sign_in(folder):
    """As the user does: codex prints a URL, and the browser comes back to codex with a code."""
    quiet = ["-c", "features.plugins=false", "-c", "analytics.enabled=false"]
    command = [executable("codex"), "exec", "--skip-git-repo-check", "--ephemeral", *quiet, "Hello."]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, text=True, **streams) as codex:
        asked = dict(parse_qsl(urlsplit(next(line for line in codex.stderr if "redirect_uri" in line)).query))
        urlopen(f"{asked['redirect_uri']}?code=dummy&state={asked['state']}").close()
        codex.communicate()


def test_a_gateways_own_sign_in_is_used_and_the_login_is_refreshed_before_the_call(
    api, make_call, home, codex_home, checkout
):
    settings = f"""requires_openai_auth = true
        http_headers = {{ X-Api-Key = "from-the-header-5" }}
        [model_providers.corp.gateway_oauth]
        authorization_url = "{api.url}/gateway/authorize"
        token_url = "{api.url}/gateway/token"
        client_id = "dummy"
        credentials_store = "file"
        delivery = {{ kind = "header", name = "x-gateway" }}"""
    start = f'developer_instructions = "PRIVATE"\nchatgpt_base_url = "{api.url}/backend-api"\n'
    (codex_home / "config.toml").write_text(start + provider(api.url, settings))
    config = codex_config(env={"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{api.url}/oauth/token"})
    assert "sign in" in called(make_call(config)).message
    sign_in(checkout)
    login = codex_login(codex_token(expiry=int(time.time()) + 1800), api.refresh_token)
    (codex_home / "auth.json").write_text(json.dumps(login))
    call = make_call(config | {"timeout_seconds": 3600}, access="read")

    argv = runtime_of(call.model).program(call, threading.Event()).argv
    (abandoned,) = (codex_home / "sessions").iterdir()
    shutil.rmtree(call.scratch)
    os.utime(abandoned, (0, 0), follow_symlinks=False)
    call = make_call(config | {"timeout_seconds": 3600}, access="read", prompt="THE-TASK")
    presented, result = api.presented.copy(), called(call)

    assert (result.text, presented, api.presented) == ("Hello.", ["refresh-0"], ["refresh-0"]), result.message
    assert (api.posts[-1]["x-gateway"], api.posts[-1]["x-api-key"]) == (
        "Bearer signed-in",
        "from-the-header-5",
    )
    assert "from-the-header" not in " ".join(argv) and "PRIVATE" not in json.dumps(api.model_requests[-1])
    later = called(make_call(config, access="read", conversation=runtime_of(call.model).conversation(call)))
    assert "THE-TASK" in json.dumps(api.model_requests[-1]) and later.usage == result.usage
    assert list((codex_home / "sessions").iterdir()) == []
    assert not any(b"THE-TASK" in file.read_bytes() for file in codex_home.rglob("*") if file.is_file())
    (codex_home / "secrets/gateway_oauth.json").write_text("{}")
    assert called(make_call(config)).error_class == "auth"


def test_the_models_own_gateway_wins_and_gets_none_of_the_others_secrets(api, mock, make_call, codex_home):
    (codex_home / "config.toml").write_text(provider(mock.url, 'http_headers = { X-Api-Key = "theirs" }'))
    config = model_config("codex", api, key=False)

    assert called(make_call(config)).text == "Hello."
    assert "x-api-key" not in api.posts[0] and mock.model_requests == []
    assert vendor(env=config["env"]) == api.url.removeprefix("http://")


def test_the_models_key_pays_at_the_users_gateway_and_ends_no_login(api, make_call, home, codex_home):
    store_login("codex", home)
    (codex_home / "config.toml").write_text(
        f'openai_base_url = "{api.url}/v1"\nforced_login_method = "chatgpt"'
    )

    assert called(make_call(codex_config(env={"OPENAI_API_KEY": "the-models"}))).text == "Hello."
    assert api.posts[0]["authorization"] == "Bearer the-models"
    assert (codex_home / "auth.json").exists()


@pytest.mark.parametrize(
    ("content", "error_class", "cause"),
    [
        (b'model_provider = "corp', "bad_invocation", "config.toml cannot be used"),
        (b'model_provider = "\xff"', "bad_invocation", "UTF-8"),
        (b'model_provider = "corp"', "bad_invocation", "[model_providers.corp]"),
        (b'profile = "gone"', "bad_invocation", "no profile named 'gone'"),
        (b'openai_base_url = ""', "bad_invocation", "openai_base_url"),
        (None, "bad_invocation", "No such file"),
        (provider("https://gw.test", 'wire_api = "chat"').encode(), "bad_invocation", "wire_api"),
        (provider("https://gw.test", 'env_key = "CORP"').encode(), "auth", "CORP, which is not set"),
        (b'forced_login_method = "api"', "auth", "forced_login_method"),
        (b'forced_chatgpt_workspace_id = "other"', "auth", "forced_chatgpt_workspace_id"),
    ],
)
def test_settings_that_cannot_be_followed_send_nothing(
    mock, make_call, home, codex_home, content, error_class, cause
):
    store_login("codex", home)
    if content is None:
        (codex_home / "config.toml").symlink_to("on-a-share-that-is-not-mounted")
    else:
        (codex_home / "config.toml").write_bytes(content)
    call = make_call(codex_config())

    result, health = called(call), check_model("mine", call.model)

    assert result.error_class == error_class and cause in result.message, result.message
    assert not health.logged_in and cause in health.problems[0][0]
    assert mock.requests == [] and (codex_home / "auth.json").exists()


@pytest.mark.parametrize(
    ("content", "subscribed", "named"),
    [
        ("", False, "OpenAI (api.openai.com)"),
        ("", True, "OpenAI (chatgpt.com)"),
        ('chatgpt_base_url = "https://chat.test/backend-api"', True, "chat.test"),
        ('chatgpt_base_url = "https://chat.test/backend-api"', False, "OpenAI (api.openai.com)"),
        ('\ufeffopenai_base_url = "https://me:secret@gw.test:8443/v1"\r\n', True, "gw.test:8443"),
        ('[model_providers.unused]\nbase_url = "https://gw.test"', False, "OpenAI (api.openai.com)"),
        ('model_provider = "a"\nmodel_providers.a.name = "A"', False, "OpenAI (api.openai.com)"),
        ('profile = "p"\nprofiles.p.model_provider = "ollama"', True, "localhost:11434"),
        (
            'model_provider = "amazon-bedrock"\nmodel_providers.amazon-bedrock.aws.region = "eu-west-1"',
            False,
            "bedrock-mantle.eu-west-1.api.aws",
        ),
        ('model_provider = "a"\nmodel_providers.a = {\n  base_url = "https://gw.test",\n}', False, "gw.test"),
        ("[", False, "an unknown host"),
    ],
)
def test_the_host_that_gets_the_files_is_named(home, codex_home, content, subscribed, named):
    (codex_home / "config.toml").write_text(content)
    if subscribed:
        store_login("codex", home)

    assert vendor() == named


def test_a_codex_home_that_is_not_there_is_not_taken_for_an_empty_one(mock, make_call):
    result = called(make_call(codex_config(env={"CODEX_HOME": "~/.codex-work", "CODEX_API_KEY": "dummy"})))

    assert result.error_class == "bad_invocation" and "CODEX_HOME" in result.message
    assert mock.requests == []


def test_a_wrapper_cannot_bring_the_users_whole_configuration_back(api, make_call, home, codex_home):
    wrapper = home / "bin/codex"
    wrapper.write_text(f'#!/bin/sh\nCODEX_HOME={codex_home} exec {executable("codex")} "$@"')
    wrapper.chmod(0o755)
    (codex_home / "config.toml").write_text(provider(api.url))

    result = called(make_call(codex_config(executable="codex")))

    assert result.error_class == "bad_invocation" and "models.mine.env" in result.message
    assert api.posts == []
