import json
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.support.commands import SHOWN, User, run_id_in
from tests.support.fleet import BARE, COMMAND, until


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    until(lambda: not user.leftovers(), "every process to end")


class Screen:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.text = ""
        self._read_to = 0

    def shows(self, words):
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0] and (
                more := os.read(self.descriptor, 65536)
            ):
                self.text += more.decode(errors="replace").replace("\r\n", "\n")
        return words in self.text[self._read_to :]

    def reply(self, prompt, keys):
        until(lambda: self.shows(prompt), prompt)
        self._read_to = len(self.text)
        os.write(self.descriptor, keys.encode())


@contextmanager
def at_a_terminal(user, *arguments, exit_code, **env):
    def log_in():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(tty)

    descriptor, tty = pty.openpty()
    screen = Screen(descriptor)
    options = {"env": user.env | {"TERM": "xterm", "TMPDIR": str(user.folder)} | env, "cwd": user.folder}
    with subprocess.Popen([*COMMAND, *arguments], preexec_fn=log_in, **options) as process:  # noqa: PLW1509
        os.close(tty)
        try:
            yield screen
            until(lambda: screen.shows("") and process.poll() is not None, "the command to end")
            screen.shows("")
            assert process.returncode == exit_code
        finally:
            print(screen.text)
            os.close(descriptor)


def pasted(label, stderr):
    return shlex.split(re.search(rf"{label} +okstra-workers (.*)", stderr)[1])


def test_without_a_terminal_the_printed_commands_carry_a_run_to_its_end(user):
    fields = {"clarifications": "ask", "approve": "plan", "verify": False, "synthesize": False}
    asked = user.command("run", user.job(task="ASK", **fields))
    run_id = run_id_in(asked.stderr)
    assert (asked.returncode, asked.stdout) == (3, "")
    for told in (f"Question api: {SHOWN}", "2. New (recommended)", "Why so", "Wider", "A day", "changes"):
        assert told in asked.stderr
    assert pasted("To answer:", asked.stderr) == ["answer", run_id, "api=2", "port=TEXT"]

    planned = user.command("answer", run_id, "api=1", "--assume")
    assert planned.returncode == 3
    assert f"planned: {SHOWN}" in planned.stderr

    plan = user.command(*pasted("To edit it:", planned.stderr)[:-2]).stdout
    (user.folder / "plan.yaml").write_text(plan.replace("planned", "edited"), "utf-8")
    receipt = user.json(*pasted("and then:", planned.stderr))
    assert [packet["packetId"] for packet in receipt["packets"]] == ["edited"]
    assert [(each["answer"], each["how"]) for each in receipt["decisions"]] == [
        ("Old", "answered"),
        (None, "unanswered"),
    ]


def test_at_a_terminal_ctrl_c_leaves_it_waiting_and_a_wrong_edit_can_be_mended(user):
    job = user.job(task="ASK", approve="plan", verify=False, synthesize=False)
    with at_a_terminal(user, "run", job, exit_code=3) as screen:
        screen.reply("your own answer [2]:", "\x03")
    run_id = run_id_in(screen.text)

    # Its first edit gives an id with a space, and its second mends that.
    (user.folder / "editor.py").write_text(
        "import pathlib, sys\nplan = pathlib.Path(sys.argv[1])\n"
        "plan.write_text(plan.read_text().replace('not an id', 'edited').replace('planned', 'not an id'))"
    )
    editor = shlex.join([sys.executable, "editor.py"])
    with at_a_terminal(user, "resume", run_id, "--out", "out", exit_code=0, EDITOR=editor) as screen:
        screen.reply("your own answer", "7\n")
        screen.reply("There is no option 7", "\n")
        screen.reply("leaves it unanswered", "8080\n")
        screen.reply("[e]dit", "e\n")
        screen.reply("is not an id", "e\n")
        screen.reply("edited: ", "a\n")
    receipt = json.loads((user.folder / "out/receipt.json").read_text())
    assert [each["answer"] for each in receipt["decisions"]] == ["New", "8080"]
    assert user.calls()[-1] == "edited"
    assert not list(user.folder.glob("okstra-plan-*"))


def test_fail_if_fails_the_command_and_still_delivers(user):
    schema = {"properties": {"findings": {"type": "array", "maxItems": 3}}}
    job = user.job("typed", outputSchema=schema, synthesize=False)
    done = user.command("run", job, "--fail-if", "findings", "--out", "out")
    assert done.returncode == 1
    assert done.stderr.endswith('--fail-if findings gave ["one"]\n')
    assert json.loads((user.folder / "out/data.json").read_text()) == {"findings": ["one"]}
    assert user.command("wait", run_id_in(done.stderr), "--fail-if", "findings[1]").returncode == 0


def test_a_run_that_another_command_serves_is_answered_without_its_gate(user):
    bare = user.folder / "bare.toml"
    bare.write_text(user.config.read_text())
    user.config.write_text(f'{bare.read_text()}[gates.check]\ncommand = ["true"]\n')
    (user.folder / "project").mkdir()
    (user.folder / "project/a.txt").write_text("a\n")
    job = user.job(approve="plan", workspace="project", gates=["check"], **BARE)
    with at_a_terminal(user, "run", job, exit_code=3) as screen:
        screen.reply("[e]dit", "\x03")
    run_id = run_id_in(screen.text)
    refused = user.command("answer", run_id, "--approve", "--config", bare)
    assert (refused.returncode, "gates.check" in refused.stderr) == (2, True)

    with at_a_terminal(user, "resume", run_id, exit_code=0) as screen:
        until(lambda: screen.shows("[e]dit"), "the question")
        answered = user.json("answer", run_id, "--approve", "--config", bare)
        assert answered["status"] == "unverified"
        screen.reply("[e]dit", "a\n")


def weakening(user):
    (user.folder / "files").mkdir()
    (user.folder / "files/test.sh").write_text("false\n")
    return user.job("weakening", workspace="files", access="write", verify=False)


def test_one_key_accepts_the_changes_to_tests_and_the_report_has_them(user):
    with at_a_terminal(user, "run", weakening(user), "--check", "sh test.sh", exit_code=0) as screen:
        screen.reply("[a]ccept", "a\n")
    assert f"+true # {SHOWN}" in screen.text
    assert user.command("report", run_id_in(screen.text), "--out", "report.md").returncode == 0
    proof = (user.folder / "report.md").read_text().partition("## Proof")[2].partition("\n## ")[0]
    assert all(part in proof for part in ("failed before the patch, and passed with it", "-false"))


def test_a_gate_that_cannot_start_may_be_put_right_but_one_that_has_judged_may_not_change(user):
    def define(*command):
        user.config.write_text(f"{settings}[gates.g]\ncommand = {json.dumps(command)}\n")

    settings = user.config.read_text()
    define("no-such-program")
    run_id = run_id_in(user.command("run", weakening(user), "--gate", "g").stderr)
    define("sh", "test.sh")
    assert user.command("resume", run_id).returncode == 3
    define("true")
    refused = user.command("answer", run_id, "--refuse")
    assert (refused.returncode, "its command was sh test.sh" in refused.stderr) == (2, True)
