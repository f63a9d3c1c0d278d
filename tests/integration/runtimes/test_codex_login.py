"""Parallel calls on one login of codex, against a token server whose refresh tokens serve once."""

import json
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from okstra_workers.runtimes.catalog import check_model
from tests.support.codex_mock import called, codex_config
from tests.support.vendor_clis import codex_login, codex_token, executable, shell_step
from tests.support.vendor_mock import Step


@pytest.fixture
def log_in(api, codex_home, make_call):
    """Stores a login with that access token, and gives a way to make calls on it."""

    def store(token, **env):
        (codex_home / "auth.json").write_text(json.dumps(codex_login(token, api.refresh_token)))
        (codex_home / "config.toml").write_text(
            f'openai_base_url = "{api.url}/v1"\nchatgpt_base_url = "{api.url}/backend-api"\n'
            "features.enable_request_compression = false"
        )
        config = codex_config(env=env | {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{api.url}/oauth/token"})
        return lambda **fields: make_call(config, **fields)

    return store


def stored_refresh_token(codex_home):
    return json.loads((codex_home / "auth.json").read_text())["tokens"]["refresh_token"]


def test_calls_of_one_worker_refresh_an_expired_login_once_and_run_side_by_side(api, log_in, codex_home):
    new_call, together = log_in(codex_token(expiry=1000)), threading.Barrier(3, timeout=100)
    api.script = lambda body: Step(text=f"Hello {together.wait()}.")

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(called, [new_call() for _ in range(3)]))

    assert sorted(result.text for result in results) == ["Hello 0.", "Hello 1.", "Hello 2."]
    assert api.presented == ["refresh-0"]
    assert {post["authorization"] for post in api.posts} == {f"Bearer {codex_token(serial=1)}"}
    assert stored_refresh_token(codex_home) == api.refresh_token


def test_workers_whose_token_expires_in_mid_call_refresh_it_once_and_go_on(api, log_in, codex_home):
    new_call = log_in(codex_token())
    all_are_working = threading.Barrier(2, lambda: api.expired.add(codex_token()), timeout=100)
    api.on_expired = threading.Barrier(2, timeout=100).wait

    def script(body):
        if "RAN-2" in json.dumps(body):
            return Step(text="Done.")
        all_are_working.wait()
        return shell_step("codex", "echo RAN-$((1+1))")

    api.script = script

    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as workers:
        results = list(workers.map(called, [new_call(access="read") for _ in range(2)]))

    assert [result.text for result in results] == ["Done.", "Done."], results
    assert len(api.model_requests) == 4
    assert api.presented == ["refresh-0"]
    assert stored_refresh_token(codex_home) == api.refresh_token


def test_a_login_that_only_codex_can_read_is_used_and_refreshed(api, log_in, home, codex_home, make_call):
    """A second home, which only the wrapped `codex app-server` looks into, stands in for the keyring."""
    env = log_in(codex_token())().model.env
    (vault := home / "vault").mkdir()
    (codex_home / "auth.json").rename(vault / "auth.json")
    settings = (codex_home / "config.toml").read_text()
    (codex_home / "config.toml").write_text(f'cli_auth_credentials_store = "keyring"\n{settings}')
    real, wrapper = executable("codex"), home / "bin/codex"
    in_vault = f'CODEX_HOME={vault} exec {real} "$@" -c cli_auth_credentials_store=file'
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in app-server*keyring*) {in_vault}; esac\nexec {real} "$@"')
    wrapper.chmod(0o755)
    api.expired.add(codex_token())
    call = make_call(codex_config(executable="codex", env=env))

    assert check_model("mine", call.model).logged_in
    assert called(call).text == "Hello."
    assert api.posts[-1]["chatgpt-account-id"] == "dummy"
    assert (api.presented, stored_refresh_token(vault)) == (["refresh-0"], api.refresh_token)
    assert not (codex_home / "auth.json").exists()


@pytest.mark.parametrize(("is_down", "error_class"), [(False, "auth"), (True, "connection")])
def test_a_login_that_has_ended_is_told_from_a_token_server_that_is_down(api, log_in, is_down, error_class):
    call = log_in(codex_token(), OPENAI_BASE_URL=f"{api.url}/v1")()
    api.refresh_token, api.token_server_is_down = None, is_down
    api.expired.add(codex_token())

    result = called(call)

    assert result.error_class == error_class, result.message


def test_a_token_is_not_spent_where_the_next_could_not_be_kept(api, log_in, codex_home):
    call = log_in(codex_token(), OPENAI_BASE_URL=f"{api.url}/v1")()
    (codex_home / "okstra-refresh.lock").mkdir()  # Unwritable even for root.
    api.expired.add(codex_token())

    result = called(call)

    assert (result.error_class, api.presented) == ("auth", []), result.message
