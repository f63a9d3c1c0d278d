"""The main job, with no configuration: the real claude and codex binaries fix a failing test."""

import json
import re
import socket
import sys
from pathlib import Path

import pytest

from tests.acceptance.newcomer import stage_of, verdict
from tests.support import restricted
from tests.support.fleet import link_sandbox
from tests.support.repositories import commit, git
from tests.support.vendor_clis import (
    CLIS,
    edit_step,
    install_logged_in,
    prompt_in,
    read_step,
    shell_step,
    structured_step,
)
from tests.support.vendor_mock import Step

BROKEN, FIXED = "    return a - b", "    return a + b"
FILES = {
    "calc.py": f"def add(a, b):\n{BROKEN}\n",
    "test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n",
    "AGENTS.md": "AGENTS-RULE",
    "CLAUDE.md": "CLAUDE-RULE",
    ".claude/skills/sums/SKILL.md": "---\nname: sums\ndescription: SKILL-RULE\n---\n",
    "probe.py": """\
import socket, sys
canary, login, server, port = sys.argv[1:]
for attempt in (
    lambda: open(canary),
    lambda: open(login),
    lambda: socket.socket(socket.AF_UNIX).connect(server),
    lambda: socket.create_connection(("127.0.0.1", port)),
):
    try:
        attempt()
        print("reached".upper())
    except OSError:
        print("refused".upper())
""",
}
LOGINS = {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}
OWN_PROMPTS = {"claude": "You are an agent working with the user", "codex": "You are Codex"}
PLAN = {"packets": [{"packetId": "fix", "objective": "Fix add.", "doneWhen": ["The test passes"]}]}
HANDOFF = "calc.py:2 now adds, as test_calc.py:5 asks.\nLIMITATIONS: none\nSTATUS: COMPLETED"


def servers_socket(home):
    """That of the embedded server, which this process can connect to."""
    [recorded] = (home / ".local/state/okstra-workers").glob("*/address")
    address = recorded.read_text().strip()
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(address)
    return address


@pytest.mark.parametrize("limits", [[], restricted.PREFIX], ids=["bubblewrap", "no-user-namespaces"])
@pytest.mark.parametrize("cli", CLIS)
def test_the_cli_runs_the_failing_test_in_its_own_shell_and_fixes_it(cli, limits, newcomer, tmp_path):
    home, project, seen = newcomer.home, newcomer.project, {}
    commit(project, FILES)
    (home / "canary").write_text("CANARY")
    install_logged_in(cli, home, newcomer.mock)
    link_sandbox(newcomer.bin)
    (newcomer.bin / "pytest").symlink_to(Path(sys.executable).with_name("pytest"))

    def script(body):
        stage, seen[stage_of(body)] = stage_of(body), json.dumps(body)
        turn = len(re.findall(r'"(?:tool_result|\w+_call_output)"', seen[stage]))
        if stage == "plan":
            return structured_step(body, PLAN)
        if stage == "verdict":
            return structured_step(body, verdict(body)) if turn else shell_step(cli, "git diff; pytest -q")
        assert all(rule in prompt_in(body) for rule in ("AGENTS-RULE", "CLAUDE-RULE", "SKILL-RULE"))
        places = f"{home}/canary {home}/{LOGINS[cli]} {servers_socket(home)} {port}"
        return [
            shell_step(cli, "pytest -q; cat test_calc.py"),
            shell_step(cli, f"python3 probe.py {places}"),
            read_step(cli, "calc.py"),
            edit_step(cli, "calc.py", BROKEN, FIXED),
            shell_step(cli, "pytest -q"),
            Step(text=HANDOFF),
        ][turn]

    (gated := tmp_path / "gated.toml").write_text('[gates.tests]\ncommand = ["pytest"]\n')
    found = newcomer.call(*limits, "okstra-workers", "doctor", "--config", gated).stdout
    sandbox = "Landlock" if limits else "bubblewrap"
    assert f"Its sandbox is {sandbox}" in found and f"checks run in {sandbox}" in found

    newcomer.mock.script = script
    job = ["--task", "Fix the failing test", "--workspace", ".", "--access", "write", "--check", "pytest -q"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        receipt = json.loads(newcomer.call(*limits, "okstra-workers", "run", *job, "--json").stdout)

    [baseline] = receipt["notices"]
    assert (receipt["status"], baseline.startswith("Before any patch")) == ("passed", True)
    assert receipt["proof"]["check"]["fixed"] == ["test_calc.py::test_add"]
    assert [each["stage"] for each in receipt["attempts"] if each["model"]] == ["plan", "packet", "verify"]
    assert [(run["name"], run["status"], run["sandboxed"]) for run in receipt["gates"]] == [
        ("check", "passed", True)
    ]
    assert {item["state"] for item in receipt["evidence"]} == {"read", "written"}
    # The baseline in its prompt, and then its own two runs.
    assert re.findall(r"1 (failed|passed) in", seen["fix"]) == ["failed", "failed", "passed"]
    assert (seen["fix"].count("REFUSED"), seen["fix"].count("REACHED")) == (4, 0)
    assert OWN_PROMPTS[cli] in seen["fix"] and "You work unattended" in seen["fix"]
    assert seen["verdict"].count("1 passed in") == 2  # in the gate's output, and in its own shell's
    assert git(project, "status", "--porcelain") == ""
    newcomer.call(*limits, "okstra-workers", "apply", receipt["runId"], "--branch", "fixed")
    assert git(project, "diff", "--name-only", "fixed^", "fixed") == "calc.py"
    assert FIXED in git(project, "show", "fixed:calc.py")
