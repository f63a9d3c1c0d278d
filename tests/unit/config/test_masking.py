import json
import logging

import pytest

from okstra_workers.config import masking
from okstra_workers.config.loading import parse_settings
from okstra_workers.config.logs import configure_logging
from okstra_workers.config.masking import Masker, secrets_of
from okstra_workers.process.watch import Ends

SECRET = 'Qz7"pl/ant\\ed-é-value-Xk29'
CONFIG = """
redis_url = "redis://:redis%2Fword9@127.0.0.1:1/0"
webhook_secret_env = {local = "HOOK"}
[models.m]
runtime = "command"
command = ["true"]
pass_env = ["MY_KEY", "REGION", "OPAQUE"]
[models.m.env]
RETRIES = "2"
MAX_TOKENS = "1000000"
BASE_URL = "https://api.example.com/v1"
MODEL = "claude-sonnet-4-5-20250929"
TOKEN_FILE = "/run/secrets/token"
[gates.g]
command = ["true"]
env = {DATABASE_URL = "postgres://app:postgres@db/app"}
"""


def test_secrets_are_told_from_ordinary_values():
    given = {"MY_KEY": "my-own-key", "REGION": "eu-central-1", "OPAQUE": "a1" * 12, "HOOK": "hook-value"}
    masker = Masker(secrets_of(parse_settings(CONFIG, None, {}), given))
    assert masker.secrets == {
        "my-own-key",
        "a1" * 12,
        "hook-value",
        "redis/word9",
        "redis%2Fword9",
        "postgres",
    }
    assert masker.work("Use postgres with my-own-key.") == "Use postgres with ***."


def test_secrets_are_found_in_commands_and_options():
    text = """
        roles.worker = "m"
        models.m.runtime = "command"
        models.m.command = ["m", "--api-key", "in-a-flag-1", "--key", "tests/rsa.pem"]
        models.api = {runtime = "openai", model_id = "m", options.extra.apiKey = "in-options-1"}
        models.local = {runtime = "openai", model_id = "m", options.eos_token = "<|im_end|>"}
        gates.g.setup = ["get", "https://ci:in-a-url-1@example.com"]
        gates.g.command = ["env", "GH_TOKEN=assigned-1"]
    """

    found = Masker(secrets_of(parse_settings(text, None, {}), {})).secrets

    assert found == {"in-options-1", "in-a-flag-1", "in-a-url-1", "assigned-1"}


@pytest.mark.parametrize("spell", [str, repr, json.dumps, lambda text: json.dumps(json.dumps(text))])
def test_escaped_secrets(spell):
    assert Masker([SECRET]).log(spell(SECRET)) == spell("***")


@pytest.mark.parametrize("cut", range(3, len(SECRET) - 2))
def test_a_secret_at_the_edge_of_a_bounded_log(cut):
    ends = Ends(100)
    head, tail = SECRET[:cut].encode(), SECRET[cut:].encode()
    ends.add(head.rjust(100) + tail + head + tail.ljust(100))
    assert Masker([SECRET]).log(ends.text()).split()[::5] == ["***", "***"]


def test_a_secret_in_a_shortened_message():
    assert Masker([SECRET]).log(f"got {SECRET[-12:]} and {SECRET[:12]}") == "got *** and ***"


@pytest.mark.parametrize(
    "token",
    [
        "sk-ant-" + "aB3" * 9,
        "ghp_" + "aB3" * 12,
        "sk_live_" + "aB3" * 8,
        "AKIA" + "A1" * 8,
        "eyJ" + "aB3" * 4 + ".aB3aB3aB3.aB3",
        "-----BEGIN RSA PRIVATE KEY-----\n" + "aB3" * 20 + "\naB==\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_shapes_go_from_logs_and_stay_in_work(token):
    assert Masker().log(json.dumps(f"key:\n{token} end")) == json.dumps("key:\n*** end")
    assert Masker().work(token) == token


def test_ordinary_text_stays():
    text = "task-runner-with-a-very-long-name at https://example.com:8080/a?b=c, ssh://git@example.com/x"
    assert Masker([SECRET]).log(text) == text


@pytest.mark.parametrize("form", ["text", "json"])
def test_log_lines_and_tracebacks(form, capsys, monkeypatch):
    monkeypatch.setattr(masking, "_of_process", Masker([SECRET]))
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr("threading.excepthook", None)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
    configure_logging(parse_settings(f'log_format = "{form}"', None, {}))
    logging.getLogger("okstra_workers").error("with %r", SECRET, exc_info=ValueError(SECRET))
    logged = capsys.readouterr().err
    assert "with '***'" in logged
    assert "ValueError: ***" in logged
