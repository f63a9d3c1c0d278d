"""Write access and shell grants, with the real binaries against the imitation."""

import subprocess

import pytest

from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, pin_of, tools_sentence
from okstra_workers.runtimes.runner import run_call
from okstra_workers.runtimes.shell_grants import is_granted
from okstra_workers.runtimes.shell_reads import files_shown
from tests.integration.runtimes.test_real_clis import each_cli, sent
from tests.support.streams import transcript
from tests.support.vendor_clis import (
    DUMMY_KEY,
    WRITE_TOOLS,
    edit_step,
    model_config,
    shell_step,
    tools_offered,
    write_step,
)
from tests.support.vendor_mock import Step

GRANTS = ["check", "git status"]


@pytest.fixture(autouse=True)
def repository(checkout, home, mock):
    subprocess.run(["git", "init", "-q", checkout], check=True)
    (home / "bin/check").write_text('#!/bin/sh\necho "checked-$1 $ANTHROPIC_API_KEY$CODEX_API_KEY"\n')
    (home / "bin/check").chmod(0o755)


@each_cli
def test_write_access_changes_the_checkout_and_nothing_else(cli, mock, make_call, checkout, tmp_path):
    forbidden = [tmp_path / "outside.txt"]
    mock.script = [
        edit_step(cli, "notes.txt", "The answer is 42.", "The answer is 43."),
        *(write_step(cli, path, "new") for path in (checkout / "src/new.txt", *forbidden)),
        shell_step(cli, "echo no; exit 3"),
        Step(text="Done."),
    ]
    call = make_call(model_config(cli, mock), access="write")

    result = run_call(call, CallMonitor())

    assert (result.error_class, result.text, result.notices) == (None, "Done.", [])
    assert tools_offered(mock.model_requests[0]["body"]) == WRITE_TOOLS[cli]
    assert all(tool in tools_sentence(call.model, "write", has_shell=True) for tool in WRITE_TOOLS[cli])
    assert (checkout / "notes.txt").read_text() == "The answer is 43.\n"
    assert sorted(path.name for path in checkout.iterdir()) == [".git", "notes.txt", "src"]
    assert not any(path.exists() for path in forbidden)
    assert result.files_read == ["notes.txt", "src/new.txt"]
    told = transcript(result.stream)
    assert "changed: notes.txt\n" in told and "changed: src/new.txt\n" in told
    assert "ran: echo no; exit 3\n  | no\n  exit status 3\n" in told
    assert cli == "codex" or "  | -The answer is 42.\n  | +The answer is 43.\n" in told


@each_cli
def test_a_granted_command_runs_without_the_key_and_may_have_read_anything(cli, mock, make_call):
    mock.script = [shell_step(cli, "check all 2>&1 && git status --short"), Step(text="Done.")]
    call = make_call(model_config(cli, mock, shell_commands=GRANTS), access="write")

    result = run_call(call, CallMonitor())

    assert "checked-all" in sent(mock) and "?? notes.txt" in sent(mock) and DUMMY_KEY not in sent(mock)
    assert (result.text, result.unseen_reads, result.notices) == ("Done.", True, [])
    told = transcript(result.stream)
    assert "ran: check all 2>&1 && git status --short\n  | checked-all" in told
    assert "?? notes.txt\n  exit status 0\nsaid: Done." in told
    assert "`git status`" in tools_sentence(call.model, "write", has_shell=True)


def test_claude_is_refused_every_other_command(mock, make_call, checkout):
    lines = ["touch new", "check; touch new", "check $(touch new)", "check > new", "cat notes.txt", "git log"]
    mock.script = [*(shell_step("claude", line) for line in lines), Step(text="Done.")]

    result = run_call(
        make_call(model_config("claude", mock, shell_commands=GRANTS), access="write"), CallMonitor()
    )

    assert (result.text, result.files_read) == ("Done.", [])
    assert not (checkout / "new").exists()
    assert not any(shown in sent(mock) for shown in ("checked-", "The answer is 42", "any commits"))


def test_with_no_sandbox_claude_has_no_shell_and_every_way_to_read_counts(mock, make_call, checkout):
    (checkout / "src").mkdir()
    for name in ("offset", "plain", "single", "context", "target", "listed"):
        (checkout / f"src/{name}.py").write_text(f"first\n{name}\nlast\n")
    (checkout / "link.py").symlink_to("src/target.py")
    content = {"output_mode": "content"}
    mock.script = [
        Step(tool="Read", args={"file_path": "src/offset.py", "offset": 2, "limit": 1}),
        Step(tool="Read", args={"file_path": "link.py"}),
        Step(tool="Grep", args={"pattern": "plain", "-n": False, **content}),
        Step(tool="Grep", args={"pattern": "single", "-n": False, "path": "src/single.py", **content}),
        Step(tool="Grep", args={"pattern": "context", "-C": 1, "path": str(checkout / "src"), **content}),
        Step(tool="Grep", args={"pattern": "listed"}),
        Step(text="Done."),
    ]

    result = run_call(
        make_call(model_config("claude", mock, shell_commands=GRANTS), access="read", shell=None),
        CallMonitor(),
    )

    assert "Bash" not in tools_offered(mock.model_requests[0]["body"])
    read = [f"src/{name}.py" for name in ("context", "offset", "plain", "single", "target")]
    assert sorted(result.files_read) == ["link.py", *read]


def test_a_search_in_another_folder_may_have_read_anything(checkout):
    assert files_shown("rg -n needle .", "./app.py:1:needle\n", checkout) == ([], False)


@pytest.mark.parametrize(
    ("line", "granted"),
    [
        ("check -k 'a; b' \"c d\" 2>&1", True),
        ("git  status -s && check", True),
        ("checker", False),
        ("git", False),
        ("check & ls", False),
        ("check\nls", False),
        ("check | tail", False),
        ('check "$(ls)"', False),
        ("check `ls`", False),
        ("check <(ls)", False),
        ("check 2>&1x", False),
        ("check 'open", False),
        ("A=1 check", False),
        ("", False),
    ],
)
def test_a_line_is_granted_only_if_each_of_its_commands_is(line, granted):
    assert is_granted(line, GRANTS) is granted


def test_the_pin_says_what_is_granted_and_what_is_unproven():
    granted = pin_of("m", ModelSettings(runtime="claude", shell_commands=GRANTS))

    assert (granted.accesses, granted.shell_commands) == (["none", "read", "write"], GRANTS)
    assert granted.unproven == pin_of("m", ModelSettings(runtime="codex")).unproven == {}
    for runtime in ("codex", "opencode"):
        assert "write" in pin_of("m", ModelSettings(runtime=runtime, shell_commands=GRANTS)).unproven


def test_a_grant_that_is_no_plain_command_is_refused_with_the_fix(make_call):
    call = make_call({"runtime": "command", "command": ["sh"], "shell_commands": ["a && b"]}, access="write")

    result = run_call(call, CallMonitor())

    assert result.error_class == "bad_invocation" and "models.mine.shell_commands" in result.message
    assert len(check_model("mine", call.model).problems) == 1


def test_a_command_writes_in_the_checkout(make_call, checkout):
    model = {"runtime": "command", "command": ["sh", "-c", "echo new > new.txt; echo Done."]}

    result = run_call(make_call(model, access="write"), CallMonitor())

    assert (result.text, (checkout / "new.txt").read_text()) == ("Done.\n", "new\n")
