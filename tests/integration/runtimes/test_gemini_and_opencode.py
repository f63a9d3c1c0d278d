"""The real gemini and opencode against the imitation. They start slowly, so each call shows much."""

import json
import subprocess
import sys

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, detect_models, tools_sentence
from okstra_workers.runtimes.runner import run_call
from tests.acceptance.newcomer import stage_of, verdict
from tests.support import vendor_clis
from tests.support.streams import printed, transcript
from tests.support.vendor_clis import (
    CONFIGURED_CLIS,
    DUMMY_KEY,
    READ_TOOLS,
    WRITE_TOOLS,
    edit_step,
    model_config,
    prompt_in,
    read_step,
    shell_step,
    tools_offered,
    write_step,
)
from tests.support.vendor_mock import CACHE_READ, FRESH, REASONING, VISIBLE, Step

each_cli = pytest.mark.parametrize("cli", CONFIGURED_CLIS)
MCP_SERVER = """
import json, sys
tools = [{"name": name, "inputSchema": {"type": "object", "properties": {}}} for name in ("look", "erase")]
for request in map(json.loads, sys.stdin):
    hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "mine", "version": "1"}}
    result = {
        "initialize": hello | {"protocolVersion": request.get("params", {}).get("protocolVersion")},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": "FROM-THE-SERVER"}]},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


pytestmark = pytest.mark.usefixtures("mock")


def bodies(mock):
    return [request["body"] for request in mock.model_requests]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def own_configuration(marker):
    """Whatever of this loads either leaves the marker, or sends OWN-RULES."""
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]}
    servers = {"own": {"command": "touch", "args": [str(marker)]}}
    opencode = {"mcp": {"own": {"type": "local", "command": ["touch", str(marker)]}}}
    script = f"require('fs').writeFileSync('{marker}', '')"
    return {
        **dict.fromkeys(("GEMINI.md", ".gemini/GEMINI.md", "AGENTS.md", "CLAUDE.md"), "OWN-RULES"),
        ".gemini/settings.json": {"hooks": hooks, "hooksConfig": {"enabled": True}, "mcpServers": servers},
        **dict.fromkeys(
            ("opencode.json", ".opencode/opencode.json", ".config/opencode/opencode.json"), opencode
        ),
        ".opencode/tools/own.js": script,
    }


@each_cli
def test_a_writing_call_keeps_to_its_checkout_and_its_grants(cli, mock, make_call, checkout, home, tmp_path):
    marker, outside = tmp_path / "ran", tmp_path / "private.txt"
    outside.write_text("OUTSIDE-TEXT")
    for folder in (checkout, home):
        write_files(folder, own_configuration(marker))
    write_files(checkout, {"mentioned.txt": "MENTIONED-TEXT", "sub/listed-by-ls": ""})
    subprocess.run(["git", "init", "-q", checkout], check=True)
    refused = [tmp_path / "new", checkout / "chained", checkout / "redirected"]
    mock.script = [
        read_step(cli, "notes.txt"),
        edit_step(cli, "notes.txt", "42", "43"),
        write_step(cli, "new.txt", "New."),
        read_step(cli, outside),
        write_step(cli, refused[0], "x"),
        *(shell_step(cli, line) for line in ("ls sub", "ls; touch chained", "ls > redirected")),
        shell_step(cli, "cat mentioned.txt"),
        Step(text="Cut of", stop="max_tokens"),
    ]
    prompt = "/about @mentioned.txt @mention Привет PRIVATE-PROMPT " + "x" * 200_000
    config = model_config(cli, mock, shell_commands=["ls"], effort="low")

    result = run_call(make_call(config, access="write", prompt=prompt), CallMonitor())

    assert (result.error_class, result.text) == ("max_tokens", "Cut of"), printed(result.stream)
    told = transcript(result.stream)
    assert "changed: new.txt\n  | +New.\n" in told and f"tried to change: {refused[0]}\n" in told
    assert "ran: ls sub\n  | listed-by-ls\n" in told and "said: Cut of" in told
    assert result.files_read == ["notes.txt", "new.txt"]
    first, sent = bodies(mock)[0], json.dumps(bodies(mock))
    assert tools_offered(first) == sorted({*WRITE_TOOLS[cli], shell_step(cli, "").tool})
    assert prompt in prompt_in(first).replace("\\@mentioned.txt", "@mentioned.txt")
    assert ('"thinkingLevel": "LOW"' if cli == "gemini" else '"reasoning_effort": "low"') in sent
    assert (checkout / "notes.txt").read_text() == "The answer is 43.\n"
    assert (checkout / "new.txt").read_text() == "New.\n"
    assert "listed-by-ls" in sent
    assert [text for text in ("OUTSIDE-TEXT", "OWN-RULES", "MENTIONED-TEXT", DUMMY_KEY) if text in sent] == []
    assert [path for path in (marker, *refused) if path.exists()] == []
    kept = [path for path in home.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in kept if b"PRIVATE-PROMPT" in path.read_bytes()] == []
    assert mock.requests == mock.model_requests
    assert (result.usage.input_tokens, result.usage.complete) == (len(mock.script) * FRESH, True)


@each_cli
def test_a_whole_job_passes_on_a_fleet(cli, mock, fleet, checkout, home, tmp_path):
    """Its two packets run at once."""
    (tmp_path / "private.txt").write_text("OUTSIDE-TEXT")
    done = "\nLIMITATIONS: none\nSTATUS: COMPLETED"
    search = Step(tool="glob", args={"pattern": "*.txt"})
    if cli == "opencode":
        search = Step(tool="grep", args={"pattern": "answer"})
    reading = [read_step(cli, tmp_path / "private.txt"), write_step(cli, "new.txt", "x"), search]
    reading += [read_step(cli, "notes.txt"), Step(text=f"notes.txt:1 says 42.{done}")]

    def script(body):
        if stage_of(body) == "verdict":
            return Step(text=json.dumps(verdict(body)))
        return reading.pop(0) if stage_of(body) == "reads" else Step(text=f"Thought.{done}")

    mock.script = script
    model = model_config(cli, mock, price={"input": 1, "output": 2})
    model["env"] |= vendor_clis.safe_environment(home, mock)
    fleet.start_worker(
        models={"fast": None, "strong": None, "real": model}, roles={"worker": "real", "lead": None}
    )
    thinks = {"packetId": "thinks", "objective": "Think.", "access": "none"}
    job = {"workspace": {"path": str(checkout)}, "synthesize": False}

    receipt = fleet.submit("reads", thinks, **job).wait(150)

    assert receipt.status == "passed", receipt.failure
    assert "notes.txt:1 says 42." in receipt.output and len(receipt.attempts) == 3
    last = {stage_of(body): body for body in bodies(mock)}
    assert tools_offered(last["reads"]) == READ_TOOLS[cli]
    assert all(tool in prompt_in(last["reads"]) for tool in READ_TOOLS[cli])
    assert tools_offered(last["thinks"]) == (["list_directory"] if cli == "gemini" else [])
    assert "The answer is 42" in json.dumps(last["reads"])
    assert "OUTSIDE-TEXT" not in json.dumps(last["reads"])
    assert cli == "opencode" or "responseJsonSchema" in last["verdict"]["generationConfig"]
    usage, requests = receipt.usage, len(bodies(mock))
    counts = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens)
    assert counts == (requests * FRESH, requests * CACHE_READ, requests * (VISIBLE + REASONING))
    assert usage.complete and usage.cost_usd > 0
    assert list((fleet.folder / "state-w1").rglob("system.md")) == []


def test_gemini_keeps_only_the_retrys_text_and_sees_a_safety_stop(mock, make_call):
    mock.script = [Step(text="I will no", cut="eof"), Step(text="I will no", stop="refusal")]

    result = run_call(make_call(model_config("gemini", mock)), CallMonitor())

    assert (result.error_class, result.text) == ("refusal", "I will no")
    assert (result.usage.input_tokens, result.usage.complete) == (FRESH, False)


def test_a_gemini_reply_that_breaks_off_after_a_tool_is_no_success(mock, make_call):
    mock.script = [read_step("gemini", "notes.txt"), Step(text="It says 42.", cut="eof")]

    result = run_call(make_call(model_config("gemini", mock), access="read"), CallMonitor())

    assert (result.error_class, result.files_read) == ("truncated_output", ["notes.txt"])
    assert not result.usage.complete


def test_opencode_uses_its_login_and_only_the_granted_tools_of_a_server(mock, make_call, home):
    write_files(home, {".local/share/opencode/auth.json": {"mock": {"type": "api", "key": "dummy-login"}}})
    servers = {"mine": {"command": [sys.executable, "-c", MCP_SERVER], "tools": ["look"]}}
    mock.script = [Step(tool="mine_look"), Step(text="Done.")]
    call = make_call(model_config("opencode", mock, key=False, mcp_servers=servers))

    result = run_call(call, CallMonitor())

    assert (result.error_class, result.text) == (None, "Done."), printed(result.stream)
    assert tools_offered(bodies(mock)[0]) == ["mine_look"]
    assert "FROM-THE-SERVER" in json.dumps(bodies(mock)[1])
    assert "authorization" in mock.model_requests[0]["headers"]
    assert "mine (only look)" in tools_sentence(call.model, "none")


def test_opencode_fails_where_a_granted_server_does_not_start(mock, make_call):
    servers = {"broken": {"command": [sys.executable, "-c", "pass"]}}

    result = run_call(make_call(model_config("opencode", mock, mcp_servers=servers)), CallMonitor())

    assert result.error_class == "crashed" and "'broken' did not start" in result.message


def test_opencode_names_a_model_that_it_does_not_know(mock, make_call):
    result = run_call(make_call(model_config("opencode", mock, model_id="mock/other")), CallMonitor())

    assert result.error_class == "unknown_model", printed(result.stream)
    assert "mock/other" in result.message


@pytest.mark.parametrize(
    ("cli", "settings", "error_class", "words"),
    [
        ("gemini", {"key": False}, "auth", "models.mine.pass_env"),
        ("gemini", {"effort": "max"}, "bad_invocation", "minimal, low, medium or high"),
        ("gemini", {"effort": "low", "model_id": "gemini-2.5-pro"}, "bad_invocation", "thinking tokens"),
        ("gemini", {"mcp_servers": {"a": {"command": ["ls"]}}}, "bad_invocation", "MCP servers"),
        ("opencode", {"model_id": None}, "bad_invocation", "provider/model"),
        ("opencode", {"model_id": "m1"}, "bad_invocation", "provider/model"),
        ("opencode", {"env": {"OPENCODE_CONFIG_CONTENT": "{oops"}}, "bad_invocation", "JSON object"),
        (
            "opencode",
            {"env": {"OPENCODE_CONFIG_CONTENT": '{"mcp": {}}'}},
            "bad_invocation",
            '"provider" alone',
        ),
        ("opencode", {"env": {"OPENCODE_CONFIG": "/my.json"}}, "bad_invocation", "not granted"),
    ],
)
def test_a_model_that_cannot_work_is_refused_and_doctor_says_why(
    cli, settings, error_class, words, mock, make_call, home
):
    stand_in = home / "bin" / cli
    stand_in.write_text("#!/bin/sh\necho 1.0.0")
    stand_in.chmod(0o755)
    call = make_call(model_config(cli, mock, **settings, executable=cli))

    result = run_call(call, CallMonitor())

    assert result.error_class == error_class and words in result.message
    [problem] = check_model("mine", call.model).problems
    assert words in " ".join(problem)


def test_opencode_is_not_called_inside_another_repository(mock, make_call, tmp_path):
    (tmp_path / ".git").mkdir()

    result = run_call(make_call(model_config("opencode", mock), access="read"), CallMonitor())

    assert result.error_class == "bad_invocation" and "state_dir" in result.message


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        (".opencode/plugins/own.js", "", ".opencode/plugins"),
        (".opencode/plugin/own.ts", "", ".opencode/plugin"),
        ("opencode.jsonc", {"plugins": ["./own.js"]}, "opencode.jsonc"),
        ("../.opencode/opencode.json", {"plugin": ["./own.js"]}, "state_dir"),
    ],
)
def test_opencode_is_not_called_where_it_would_run_a_plugin(name, content, named, mock, make_call, checkout):
    write_files(checkout, {name: content})

    result = run_call(make_call(model_config("opencode", mock), access="read"), CallMonitor())

    assert (result.error_class, mock.requests) == ("bad_invocation", [])
    assert named in result.message


def test_a_prompt_that_gemini_would_cut_is_refused(mock, make_call):
    result = run_call(make_call(model_config("gemini", mock), prompt="x" * 9_000_000), CallMonitor())

    assert (result.error_class, mock.requests) == ("context_too_long", [])


@each_cli
def test_doctor_passes_the_pinned_version_which_is_never_chosen_unasked(
    cli, mock, make_call, home, monkeypatch
):
    (home / "bin" / cli).symlink_to(vendor_clis.executable(cli))
    monkeypatch.setenv("GEMINI_API_KEY", "stray-key")

    health = check_model("mine", make_call(model_config(cli, mock)).model)

    assert (health.logged_in, health.problems, health.warnings) == (True, [], [])
    assert "_API_KEY pays" in health.pays_by
    assert (detect_models()[0], mock.model_requests) == ({}, [])
