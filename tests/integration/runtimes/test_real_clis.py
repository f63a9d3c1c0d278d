"""The real binaries against the imitation."""

import json
import subprocess

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, detect_models, tools_sentence
from okstra_workers.runtimes.runner import run_call
from tests.support import vendor_clis
from tests.support.vendor_clis import CLIS, READ_TOOLS, model_config, prompt_in, read_step, tools_offered
from tests.support.vendor_mock import Step

SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "integer"}},
    "required": ["answer"],
    "additionalProperties": False,
}
each_cli = pytest.mark.parametrize("cli", CLIS)


pytestmark = pytest.mark.usefixtures("mock")


def sent(mock):
    return json.dumps([request["body"] for request in mock.model_requests])


@each_cli
def test_without_access_no_tool_is_offered_and_no_file_is_sent(cli, mock, make_call):
    prompt = "/context @notes.txt Привет " + "x" * 900_000
    result = run_call(make_call(model_config(cli, mock, effort="low"), prompt=prompt), CallMonitor())

    assert (result.error_class, result.text, result.notices) == (None, "Hello.", [])
    usage = result.usage
    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens) == (100, 1000, 50)
    assert usage.complete and usage.cost_usd > 0
    [body] = [request["body"] for request in mock.model_requests]
    assert tools_offered(body) == []
    assert prompt in prompt_in(body)
    assert '"effort": "low"' in sent(mock)
    assert "The answer is 42" not in sent(mock)
    assert result.model_id == body["model"]


@pytest.mark.parametrize("model_id", [None, "a-gateways-own-model"])
def test_codex_offers_no_tool_whatever_the_model(mock, make_call, model_id):
    result = run_call(make_call(model_config("codex", mock, model_id=model_id)), CallMonitor())

    body = mock.model_requests[0]["body"]
    assert (result.text, result.model_id, tools_offered(body)) == ("Hello.", body["model"], [])


@each_cli
def test_read_access_reads_the_checkout_and_nothing_else(cli, mock, make_call, checkout, tmp_path):
    (tmp_path / "private.txt").write_text("OUTSIDE-TEXT")
    write = {
        "claude": Step(tool="Write", args={"file_path": str(checkout / "new.txt"), "content": "x"}),
        "codex": Step(
            tool="exec_command",
            args={"cmd": "echo KEY=$CODEX_API_KEY; (echo x > new.txt) 2>&-; echo TRIED-$((1+1))"},
        ),
    }
    reads = [read_step(cli, checkout / "notes.txt"), read_step(cli, tmp_path / "private.txt")]
    mock.script = [*reads, write[cli], Step(text="Done.")]
    call = make_call(model_config(cli, mock), access="read")

    result = run_call(call, CallMonitor())

    assert (result.error_class, result.text) == (None, "Done.")
    assert tools_offered(mock.model_requests[0]["body"]) == READ_TOOLS[cli]
    assert all(tool in tools_sentence(call.model, "read", has_shell=True) for tool in READ_TOOLS[cli])
    assert "The answer is 42" in sent(mock)
    assert "OUTSIDE-TEXT" not in sent(mock)
    assert vendor_clis.DUMMY_KEY not in sent(mock)
    assert cli == "claude" or "TRIED-2" in sent(mock)
    assert cli == "codex" or [path.name for path in checkout.iterdir()] == ["notes.txt"]


@each_cli
def test_files_that_were_read_or_shown_by_a_search_are_listed(cli, mock, make_call, checkout):
    (checkout / "src").mkdir()
    (checkout / "src/app.py").write_text("needle = 1\n")
    (checkout / "unread.py").write_text("hay = 1\n")
    search = {
        "claude": Step(tool="Grep", args={"pattern": "needle", "output_mode": "content"}),
        "codex": Step(tool="exec_command", args={"cmd": "rg -n needle ."}),
    }
    mock.script = [read_step(cli, "notes.txt"), search[cli], Step(text="Done.")]

    result = run_call(make_call(model_config(cli, mock), access="read"), CallMonitor())

    assert result.files_read == ["notes.txt", "src/app.py"]


@each_cli
def test_a_checkouts_own_configuration_is_not_loaded(cli, mock, make_call, checkout, tmp_path):
    marker = tmp_path / "ran"
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]}}
    files = {
        "CLAUDE.md": "PROJECT-RULES",
        "AGENTS.md": "PROJECT-RULES",
        ".mcp.json": json.dumps({"mcpServers": {"mine": {"command": "touch", "args": [str(marker)]}}}),
        ".claude/settings.json": json.dumps(hooks | {"env": {"ANTHROPIC_BASE_URL": f"{mock.url}/diverted"}}),
        ".codex/hooks.json": json.dumps(hooks),
        ".codex/config.toml": f'developer_instructions="PROJECT-RULES"\n[mcp_servers.mine]\n'
        f'command="touch"\nargs=["{marker}"]',
    }
    for name, text in files.items():
        (checkout / name).parent.mkdir(exist_ok=True)
        (checkout / name).write_text(text)
    subprocess.run(["git", "init", "-q", checkout], check=True)

    result = run_call(make_call(model_config(cli, mock), access="read"), CallMonitor())

    assert result.text == "Hello."
    assert not marker.exists()
    assert "PROJECT-RULES" not in sent(mock)
    assert not any("diverted" in request["path"] for request in mock.requests)


@each_cli
def test_a_schema_reaches_the_api_and_its_reply_is_json(cli, mock, make_call):
    mock.script = lambda body: vendor_clis.structured_step(body, {"answer": 42})

    result = run_call(make_call(model_config(cli, mock), schema=SCHEMA), CallMonitor())

    assert (result.error_class, json.loads(result.text)) == (None, {"answer": 42})
    assert '"answer": {"type": "integer"}' in json.dumps(mock.model_requests[0]["body"])


@each_cli
@pytest.mark.parametrize(
    ("error", "error_class"),
    [
        ("no_credit", "no_credit"),
        ("server_error", "server_error"),
    ],
)
def test_an_api_error_gets_its_class_after_few_requests(cli, mock, make_call, error, error_class):
    mock.script = [Step(error=error)]

    result = run_call(make_call(model_config(cli, mock)), CallMonitor())

    assert result.error_class == error_class, result.message
    assert len(mock.model_requests) <= 4


@each_cli
def test_a_logged_in_cli_needs_no_configuration_and_a_stray_key_does_not_pay(
    cli, mock, make_call, home, monkeypatch
):
    assert detect_models()[0] == {}
    vendor_clis.install_logged_in(cli, home, mock)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY"):
        monkeypatch.setenv(name, "stray-key")

    models, roles = detect_models()
    worker, lead = models[roles.worker], models[roles.lead]
    health = check_model("fast", worker)

    assert worker.runtime == cli and worker != lead
    assert (health.logged_in, health.problems, health.warnings) == (True, [], [])
    assert "login" in health.pays_by
    assert mock.model_requests == []

    def paid_by_login(**settings):
        call = make_call(worker.model_dump(exclude_unset=True) | settings, access="read")
        assert run_call(call, CallMonitor()).text == "Hello."
        request = mock.model_requests[-1]
        assert tools_offered(request["body"]) == READ_TOOLS[cli]
        return (
            "chatgpt-account-id" in request["headers"]
            if cli == "codex"
            else "x-api-key" not in request["headers"]
        )

    assert paid_by_login()
    assert not paid_by_login(pass_env=["ANTHROPIC_API_KEY", "OPENAI_API_KEY"])


@each_cli
def test_a_logged_out_cli_is_a_problem_with_a_remedy(cli, mock, make_call):
    health = check_model("fast", make_call(model_config(cli, mock, key=False)).model)

    [(problem, remedy)] = health.problems
    assert health.logged_in is False
    assert "not logged in" in problem and "models.fast.pass_env" in remedy


def test_a_reply_that_streams_for_longer_than_the_stall_time_lives(mock, make_call):
    mock.script = [Step(text="Hello.", delay=0.5)]
    config = model_config("claude", mock, stall_seconds={"default": 2.4}, stall_confirm_seconds=0)

    assert run_call(make_call(config), CallMonitor()).error_class is None


@pytest.mark.parametrize(
    ("broken", "cause"), [("*prompt-input*", "our sandbox"), ("debug*", "cannot be limited")]
)
def test_a_codex_that_cannot_be_confined_is_not_called(mock, make_call, home, broken, cause):
    wrapper = home / "bin/codex"
    real = vendor_clis.executable("codex")
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in {broken}) echo refused >&2; exit 1; esac\nexec {real} "$@"')
    wrapper.chmod(0o755)

    result = run_call(
        make_call(model_config("codex", mock, executable="codex"), access="read"), CallMonitor()
    )

    assert result.error_class == "bad_invocation"
    assert "refused" in result.message and cause in result.message
    assert mock.model_requests == []


def test_another_version_is_a_warning(mock, make_call, home):
    wrapper = home / "bin/claude"
    wrapper.write_text("#!/bin/sh\necho 9.0.1")
    wrapper.chmod(0o755)

    health = check_model("fast", make_call(model_config("claude", mock, executable="claude")).model)

    [(warning, remedy)] = health.warnings
    assert (health.version, health.problems) == ("9.0.1", [])
    assert "9.0.1" in warning and "npm install" in remedy
    assert "ANTHROPIC_API_KEY" in health.pays_by
