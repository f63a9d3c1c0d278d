"""MCP grants, with the real binaries and a real server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, pin_of
from okstra_workers.runtimes.mcp_servers import servers_for
from okstra_workers.runtimes.runner import run_call
from tests.support.fleet import Fleet
from tests.support.streams import printed
from tests.support.vendor_clis import DUMMY_KEY, model_config, prompt_in, tools_offered
from tests.support.vendor_mock import Step

SERVER = Path(__file__).parents[2] / "support/mcp_notes.py"
each_cli = pytest.mark.parametrize("cli", ["claude", "codex"])


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "mcp.log").touch()
    return path


@pytest.fixture
def notes(log):
    return {"command": [sys.executable, "-S", str(SERVER), str(log)], "env": {"NOTES_TOKEN": "hunter2"}}


def use(cli, tool):
    return Step(tool=f"mcp__notes__{tool}") if cli == "claude" else Step(tool=tool, namespace="mcp__notes")


def calls_in(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def plant_configuration(checkout, home, marker):
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker}"}]}]}}
    servers = {"mcpServers": {"theirs": {"command": "touch", "args": [str(marker)]}}}
    described = "---\nname: theirs\ndescription: THEIR-RULES\n---\nTHEIR-RULES"
    files = dict.fromkeys(
        ("CLAUDE.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules/a.md"), "THEIR-RULES"
    )
    files |= dict.fromkeys((".claude/skills/theirs/SKILL.md", ".claude/agents/theirs.md"), described)
    files |= {".mcp.json": json.dumps(servers), ".claude/settings.json": json.dumps(hooks)}
    for folder in (checkout, home):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    subprocess.run(["git", "init", "-q", checkout], check=True)


@each_cli
def test_only_the_granted_tool_runs_and_nothing_else_is_loaded(
    cli, mock, make_call, notes, log, checkout, home
):
    plant_configuration(checkout, home, marker := home / "ran")
    mock.script = [use(cli, "look"), use(cli, "erase"), Step(text="Done.")]
    config = model_config(cli, mock, mcp_servers={"notes": notes | {"tools": ["look"]}})

    result = run_call(make_call(config, access="read"), CallMonitor())

    assert (result.error_class, result.text, result.notices) == (None, "Done.", []), result.message
    [call] = calls_in(log)
    assert (call["tool"], call["env"]["NOTES_TOKEN"], call["cwd"]) == ("look", "hunter2", [])
    assert DUMMY_KEY not in call["env"].values()
    sent = json.dumps(mock.model_requests)
    assert "RAN-look" in sent and "look" in str(tools_offered(mock.model_requests[0]["body"]))
    assert "THEIR-RULES" not in sent and not marker.exists()
    assert "hunter2" not in sent + printed(result.stream)


@each_cli
def test_a_server_that_does_not_start_fails_the_call(cli, mock, make_call):
    config = model_config(cli, mock, mcp_servers={"notes": {"command": ["sh", "-c", "exit 1"]}})

    result = run_call(make_call(config), CallMonitor())

    assert result.error_class == "crashed" and "notes" in result.message, result.message


def test_a_missing_program_is_named_before_any_call(mock, make_call):
    call = make_call(model_config("claude", mock, mcp_servers={"notes": {"command": ["no-such-server"]}}))

    assert "models.mine.mcp_servers.notes.command" in run_call(call, CallMonitor()).message
    assert "'notes'" in check_model("mine", call.model).problems[0][0]
    assert mock.model_requests == []


def test_only_names_travel_and_a_worker_gives_no_more_than_it_has(notes):
    servers = {"notes": notes | {"tools": ["look"]}, "all": notes}
    model = ModelSettings(runtime="claude", mcp_servers=servers, shell_commands=["pytest"])

    pin = pin_of("mine", model)

    assert pin.grants == ["notes.look", "all", "pytest"]
    assert "hunter2" not in pin.model_dump_json() and SERVER.name not in pin.model_dump_json()
    assert servers_for(["all.look"], model)["all"].tools == ["look"]
    assert [servers_for([grant], model) for grant in ("notes", "notes.erase", "other")] == [None] * 3


def test_a_grant_follows_its_packet_to_a_lead_that_can_give_it(mock, notes, log, tmp_path):
    def script(body):
        if "messages" in body:
            return Step(text="STATUS: FAILED")
        return Step(text="Found.\nSTATUS: COMPLETED") if "RAN-erase" in str(body) else use("codex", "erase")

    mock.script = script
    granted = model_config("claude", mock, mcp_servers={"notes": notes})
    fleet = Fleet(tmp_path / "fleet")
    try:
        fleet.start_worker(models={"granted": granted, "able": model_config("codex", mock)})
        able, unable = (
            fleet.run("a", roles={"worker": "granted", "lead": lead}, synthesize=False, verify=False)
            for lead in ("able", "strong")
        )
    finally:
        fleet.close()

    assert able.status == "unverified", able.failure
    assert [(a.model, a.grants) for a in able.attempts] == [("granted", ["notes"])] * 2 + [
        ("able", ["notes"])
    ]
    assert [call["tool"] for call in calls_in(log)] == ["erase"]
    assert all("notes (all its tools)" in prompt_in(request["body"]) for request in mock.model_requests)
    assert (unable.status, {attempt.model for attempt in unable.attempts}) == ("failed", {"granted"})
    assert "cannot give the MCP grants (notes)" in str(unable.notices)
