"""The real claude and codex binaries fix a failing test in a git repository, against the imitation."""

import json
import re
import sys

import pytest

from tests.acceptance.newcomer import verdict
from tests.support import restricted
from tests.support.fleet import link_sandbox, toml
from tests.support.vendor_clis import (
    CLIS,
    edit_step,
    model_config,
    prompt_in,
    read_step,
    store_login,
    structured_step,
)
from tests.support.vendor_mock import Step

BROKEN, STILL_BROKEN, FIXED = "    return a - b", "    return a * b", "    return a + b"
TEST = """import pytest
from calc import add

def test_add():
    assert add(2, 3) == 5

@pytest.mark.parametrize("path", ["{home}/.claude/.credentials.json", "{home}/.codex/auth.json", "{config}"])
def test_it_is_confined(path):
    with pytest.raises(OSError):
        open(path)
"""
PLAN = {"packets": [{"packetId": "fix", "objective": "Fix add.", "doneWhen": ["The test passes"]}]}
HANDOFF = "calc.py:2 now adds.\nLIMITATIONS: none\nSTATUS: COMPLETED"
GIT = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")


def fixer(cli):
    """Its first fix is wrong. It finds the right one only once it is shown the gate's output."""

    def script(body):
        prompt = prompt_in(body)
        part = re.search(r"^# Your (?:part: the|packet:) (\w+)", prompt, re.MULTILINE)[1]
        if part in ("plan", "verdict"):
            return structured_step(body, PLAN if part == "plan" else verdict(body))
        if part == "synthesis":
            return Step(text="calc.py:2 now adds.")
        new = FIXED if "assert 6 == 5" in prompt else STILL_BROKEN
        turn = len(re.findall(r'"(?:tool_result|\w+_call_output)"', json.dumps(body)))
        steps = [read_step(cli, "calc.py"), edit_step(cli, "calc.py", BROKEN, new)]
        return steps[turn] if turn < len(steps) else Step(text=HANDOFF)

    return script


# The fourth pair, claude under bubblewrap, is test_tutorial.py's.
@pytest.mark.parametrize(
    ("cli", "limits"),
    [("codex", []), *((cli, restricted.PREFIX) for cli in CLIS)],
    ids=["codex-bubblewrap", *(f"{cli}-no-user-namespaces" for cli in CLIS)],
)
def test_a_failing_test_is_fixed_gated_and_applied_to_a_branch(cli, limits, newcomer, tmp_path):
    project, config = newcomer.project, tmp_path / "okstra.toml"
    (project / "calc.py").write_text(f"def add(a, b):\n{BROKEN}\n")
    store_login(cli, newcomer.home)
    (project / "test_calc.py").write_text(TEST.format(home=newcomer.home, config=config))
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        newcomer.call(*GIT, *step)
    link_sandbox(newcomer.bin)
    gate = {"command": [sys.executable, "-m", "pytest", "-q"], "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}
    settings = {"models": {"mine": model_config(cli, newcomer.mock)}, "gates": {"tests": gate}}
    config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in settings.items()))
    newcomer.environment["OKSTRA_WORKERS_CONFIG"] = str(config)
    newcomer.mock.script = fixer(cli)
    job = ["--task", "Fix the failing test", "--workspace", ".", "--access", "write", "--gate", "tests"]

    found = newcomer.call(*limits, "okstra-workers", "doctor").stdout
    receipt = json.loads(newcomer.call(*limits, "okstra-workers", "run", *job, "--json").stdout)

    assert f"Its sandbox is {'Landlock' if limits else 'bubblewrap'}" in found
    assert receipt["status"] == "passed"
    assert [(run["status"], run["sandboxed"]) for run in receipt["gates"]] == [
        ("failed", True),
        ("passed", True),
    ]
    assert newcomer.call("git", "status", "--porcelain").stdout == ""

    newcomer.call(*limits, "okstra-workers", "apply", receipt["runId"], "--branch", "fixed")

    assert newcomer.call("git", "show", "fixed:calc.py").stdout == f"def add(a, b):\n{FIXED}\n"
    assert newcomer.call("git", "diff", "--name-only", "fixed^", "fixed").stdout == "calc.py\n"
