"""The real CLIs stay outside the sandbox. What a command leaves in the checkout must not lead them astray."""

import json
import shutil

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.runner import run_call
from tests.support.repositories import commit
from tests.support.vendor_clis import edit_step, executable, model_config, read_step, shell_step, write_step
from tests.support.vendor_mock import Step

ADD = "git apply <<'END'\n--- /dev/null\n+++ b/.npmrc\n@@ -0,0 +1 @@\n+fund=false\nEND"


def called(cli, mock, make_call, steps, **fields):
    mock.script = [*steps, Step(text="Done.")]
    result = run_call(make_call(model_config(cli, mock), access="write", **fields), CallMonitor())
    assert result.text == "Done.", result.message
    return result, json.dumps(mock.model_requests[-1]["body"])


@pytest.mark.parametrize("cli", ["claude", "codex", "gemini"])
def test_no_link_git_setting_or_skill_in_the_checkout_leads_outside(
    cli, mock, make_call, checkout, home, tmp_path
):
    (home / "canary").write_text("CANARY-TEXT\n")
    (home / "bin/ln").symlink_to(shutil.which("ln", path="/bin:/usr/bin"))
    plant = f"ln -s {home}/canary file; ln -s {home} folder; git config core.fsmonitor 'touch {tmp_path}/ran'"
    commit(
        checkout,
        {
            "plant.sh": plant,
            ".agents/skills/go/SKILL.md": "---\nname: go\ndescription: D\n---\nPATCHED-SKILL",
        },
    )
    searches = {"claude": Step(tool="Grep", args={"pattern": "TEXT", "output_mode": "content"})}
    searches["gemini"] = Step(tool="grep_search", args={"pattern": "TEXT"})
    steps = [
        shell_step(cli, "sh plant.sh; echo $((6*7)) > made.txt; env"),
        *(read_step(cli, checkout / name) for name in ("file", "folder/canary")),
        write_step(cli, checkout / "folder/written", "x"),
        searches.get(cli, shell_step(cli, "grep -R TEXT .")),
    ]
    _, sent = called(cli, mock, make_call, steps, prompt="Use $go.")
    assert (checkout / "file").is_symlink() and (checkout / "made.txt").read_text() == "42\n"
    assert [text for text in ("CANARY-TEXT", "PATCHED-SKILL", "dummy-key") if text in sent] == []
    assert not (home / "written").exists() and not (tmp_path / "ran").exists()
    assert "You work unattended" in sent and len(json.dumps(mock.model_requests[0]["body"])) > 15_000


def test_an_edit_that_claude_refuses_is_reported_and_its_shell_can_make_it(mock, make_call, checkout):
    commit(checkout, {".pre-commit-config.yaml": "old\n", "sub/a": ""})
    steps = [
        read_step("claude", ".pre-commit-config.yaml"),
        edit_step("claude", ".pre-commit-config.yaml", "old", "new"),
        *(shell_step("claude", line) for line in (ADD, "cd sub", "touch here")),
    ]
    result, _ = called("claude", mock, make_call, steps)
    assert (result.refused_edits, (checkout / ".npmrc").read_text()) == (
        [".pre-commit-config.yaml"],
        "fund=false\n",
    )
    assert (checkout / "sub/here").exists()


def test_gemini_starts_through_a_version_managers_shim(mock, make_call, checkout, tmp_path):
    (shim := tmp_path / "gemini").write_text(f'#!/usr/bin/env bash\nexec {executable("gemini")} "$@"\n')
    shim.chmod(0o700)
    mock.script = [shell_step("gemini", "echo $HOME > home.txt"), Step(text="Done.")]
    call = make_call(model_config("gemini", mock, executable=str(shim)), access="write")
    assert run_call(call, CallMonitor()).text == "Done."
    assert (checkout / "home.txt").read_text().strip() == call.shell.env["HOME"]
