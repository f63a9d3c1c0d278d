import json
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.support.commands import HOSTILE, SHOWN, User, run_id_in
from tests.support.fleet import COMMAND, until


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    user.release()
    until(lambda: not user.leftovers(), "every process to end")


def test_a_rejected_run_is_shown_safely_saved_exactly_and_read_back(user):
    done = user.command("run", user.job("A/b", task="REJECT"), "--out", "out")
    run_id = run_id_in(done.stderr)

    assert (done.returncode, done.stdout) == (1, SHOWN + "\n")
    assert done.stderr.index("These models get the task:") < done.stderr.index("A/b")
    for told in ("no workspace", "the same model", f"  - {SHOWN}", "verification_failed"):
        assert told in done.stderr
    assert "resume" not in done.stderr
    assert (user.folder / "out/output.md").read_bytes().decode() == HOSTILE
    saved = json.loads((user.folder / "out/receipt.json").read_text())
    assert saved["output"] == HOSTILE

    ascii_only = user.command("receipt", run_id, PYTHONIOENCODING="ascii")
    assert json.loads(ascii_only.stdout) == saved
    logs = user.command("logs", run_id, "--prompts", PYTHONIOENCODING="ascii")
    assert logs.stdout.count("--- prompt") == len(saved["attempts"]) == len(user.calls())
    assert not set(logs.stdout + done.stderr) & set("\x1b\x07\x9b\r\u202e")


def test_ctrl_c_cancels_and_resume_repeats_no_finished_call(user):
    job = user.job()
    packets = [
        {"packetId": "first", "objective": "x"},
        {"packetId": "held", "objective": "x", "needs": "first"},
    ]
    job.write_text(json.dumps({"task": "Work.", "packets": packets}))
    with user.started("--config", user.config, "run", job, "--json") as run:
        until(lambda: "held" in user.calls())
        run_id = run_id_in(run.stderr)
        assert user.command("wait", run_id, "--timeout", 0).returncode == 3
        assert user.command("resume", run_id).returncode == 2
        run.signal(signal.SIGINT)
        done = run.finish()
    assert done.returncode == 130
    assert json.loads(done.stdout)["status"] == "cancelled"
    assert f"okstra-workers resume {run_id} --config {user.config}" in done.stderr

    user.release()
    assert user.json("resume", run_id)["status"] == "passed"
    assert user.calls() == ["first", "held", "held", "synthesis", "verify"]


def test_a_run_is_not_continued_without_its_gate(user):
    bare, project = user.config.read_text(), user.folder / "project"
    project.mkdir()
    (project / "a.txt").write_text("a\n")
    user.config.write_text(f'{bare}[gates.check]\ncommand = ["true"]\n')
    done = user.command("run", user.job("limited", workspace="project", gates=["check"]))
    assert done.returncode == 3, done.stderr
    assert user.command("resume", run_id_in(done.stderr)).returncode == 3

    user.config.write_text(bare)
    refused = user.command("resume", run_id_in(done.stderr))
    assert (refused.returncode, "gates.check" in refused.stderr) == (2, True)


def test_a_long_pause_exits_3_and_the_run_waits_for_resume(user):
    done = user.command("run", user.job("limited"))
    run_id = run_id_in(done.stderr)
    assert (done.returncode, done.stdout) == (3, "")
    assert f"resume {run_id}" in done.stderr

    waited = user.command("wait", run_id)
    assert waited.returncode == 3
    assert f"No command is serving it.\nTo continue: okstra-workers resume {run_id}" in waited.stderr

    user.config.write_text(user.config.read_text().replace("mine", "renamed"))
    resumed = user.command("resume", run_id)
    assert resumed.returncode == 2
    assert "models.mine" in resumed.stderr


def test_closing_the_terminal_cancels_the_run_and_still_saves_it(user):
    screen, tty = pty.openpty()
    command = [*COMMAND, "run", user.job("held"), "--out", "out"]
    options = {"env": user.env | {"TERM": "xterm"}, "cwd": user.folder}
    with subprocess.Popen(command, preexec_fn=lambda: os.login_tty(tty), **options) as run:  # noqa: PLW1509
        os.close(tty)
        drawn = b""
        try:
            while not re.search(rb"Running.*held", drawn, re.DOTALL):
                drawn += os.read(screen, 65536)
        finally:
            os.close(screen)
        assert run.wait(60) == 130
    assert json.loads((user.folder / "out/receipt.json").read_text())["status"] == "cancelled"
