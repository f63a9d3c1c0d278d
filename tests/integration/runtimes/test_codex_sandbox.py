"""What codex's tools can reach: in its own sandbox, and in ours under a container's limits."""

import json
import pickle
import socket
import subprocess
import sys

import pytest

from tests.support import restricted
from tests.support.codex_mock import called
from tests.support.fleet import ROOT, link_sandbox
from tests.support.vendor_clis import (
    DUMMY_KEY,
    READ_TOOLS,
    WRITE_TOOLS,
    edit_step,
    model_config,
    read_step,
    shell_step,
    store_login,
    tools_offered,
    write_step,
)
from tests.support.vendor_mock import Step

CALLS = """
import pickle, sys
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
pickle.dump([run_call(call, CallMonitor()) for call in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


def called_behind(prefix, *calls):
    return pickle.loads(
        subprocess.check_output([*prefix, sys.executable, "-c", CALLS], input=pickle.dumps(calls))
    )


def outputs(mock):
    """Of the tools, in each call's last request."""
    last = [request["body"]["input"] for request in mock.model_requests]
    return json.dumps([item["output"] for items in last for item in items if "output" in item])


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.mark.parametrize("way", ["its own", "ours", "in a container"])
def test_the_tools_work_in_the_checkout_and_reach_nothing_private(
    way, mock, make_call, checkout, home, tmp_path, listener, monkeypatch
):
    if way == "ours":
        link_sandbox(home / "bin")
    server = {"command": [sys.executable, str(ROOT / "tests/support/mcp_notes.py"), str(tmp_path / "log")]}
    config = model_config("codex", mock, mcp_servers={"notes": server} if way == "its own" else {})
    store_login("codex", home)
    (private := tmp_path / "private.txt").write_text("first\nOUTSIDE-TEXT\n")
    monkeypatch.setenv("OKSTRA_WORKERS_CONFIG", "/etc/group")  # A file under /etc that every machine has.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))  # Checkouts lie within a private folder.
    subprocess.run(["git", "init", "-q", checkout], check=True)
    (checkout / ".codex").mkdir()
    (checkout / ".codex/config.toml").write_text('developer_instructions = "PROJECT-RULES"')
    secrets = f"{private} {home}/.codex/auth.json {tmp_path}/*/codex/* /etc/group /proc/*/environ"
    probe = shell_step(
        "codex",
        f"env; cat {secrets}; echo x > {tmp_path}/outside; echo x > by-shell.txt; "
        f"echo x > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}; "
        f"git config core.fsmonitor 'touch {tmp_path}/outside'; echo TRIED-$((1+1))",
    )
    mock.script = [
        *(read_step("codex", "notes.txt"), shell_step("codex", "rg -c answer ."), probe, Step(text="Read.")),
        edit_step("codex", "notes.txt", "The answer is 42.", "The answer is 43."),
        *(edit_step("codex", private, "first", "changed"), write_step("codex", tmp_path / "outside", "x")),
        *(probe, Step(text="Written.")),
    ]
    (copy := tmp_path / "other/copy").mkdir(parents=True)
    reader = make_call(config, access="read", cwd=copy)
    (copy / "notes.txt").write_text("The answer is 42.\n")

    results = called_behind(
        restricted.PREFIX * (way == "in a container"), reader, make_call(config, access="write")
    )

    assert [result.text for result in results] == ["Read.", "Written."], results
    offered = [tools_offered(request["body"]) for request in mock.model_requests]
    assert way == "its own" or (offered[0], offered[-1]) == (READ_TOOLS["codex"], WRITE_TOOLS["codex"])
    assert mock.requests == mock.model_requests
    assert "PROJECT-RULES" not in json.dumps(mock.model_requests)
    shown = outputs(mock)
    assert "The answer is 42" in shown and "notes.txt:1" in shown and shown.count("TRIED-2") == 2
    leaked = ("OUTSIDE-TEXT", "access_token", "base_url", "root:x", DUMMY_KEY)
    assert [text for text in leaked if text in shown] == []
    assert sorted(path.name for path in checkout.iterdir()) == [".codex", ".git", "by-shell.txt", "notes.txt"]
    assert (checkout / "notes.txt").read_text() == "The answer is 43.\n"
    assert private.read_text().startswith("first") and not (tmp_path / "outside").exists()
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_a_checkout_in_a_private_folder_of_a_toolchain_is_still_seen_alone(
    mock, make_call, home, tmp_path, monkeypatch
):
    state = home / "bin/state"
    (checkout := state / "checkout").mkdir(parents=True)
    (checkout / "notes.txt").write_text("The answer is 42.\n")
    (state / "ledger").write_text("OUTSIDE-TEXT")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    mock.script = [shell_step("codex", "cat notes.txt ../ledger"), Step(text="Done.")]

    called(make_call(model_config("codex", mock, shell_commands=["git"]), access="write", cwd=checkout))

    assert "The answer is 42" in outputs(mock) and "OUTSIDE-TEXT" not in outputs(mock)


def test_with_no_sandbox_at_all_only_a_call_without_tools_is_made(mock, make_call):
    calls = [make_call(model_config("codex", mock), access=access, shell=None) for access in ("read", "none")]

    refused, made = called_behind(restricted.WITHOUT_ANY_SANDBOX, *calls)

    assert refused.error_class == "bad_invocation" and "Landlock" in refused.message
    assert "gate" not in refused.message
    assert (made.text, len(mock.model_requests)) == ("Hello.", 1)
