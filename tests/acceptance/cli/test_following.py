"""Watching calls from a terminal while they run."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.support.api import Api
from tests.support.commands import User, run_id_in
from tests.support.fleet import BARE, COMMAND, until

# It counts to 3, waits for the file "go", and counts on to 3,000, which fills several windows.
COUNTER = """
import json, os, pathlib, sys, time
sys.stdin.read()
name = os.environ["OKSTRA_CALL_PACKET_ID"] + os.environ["OKSTRA_CALL_RUN_ID"].partition(".")[2]
for number in range(1, 3001):
    while number == 4 and not pathlib.Path(__file__).with_name("go").exists():
        time.sleep(0.02)
    print(json.dumps({"type": "read", "path": f"{name}-{number}"}), flush=True)
print(json.dumps({"type": "result", "text": "Counted."}))
"""


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    user.release()
    until(lambda: not user.leftovers(), "every process to end")


def read_by_call(stdout):
    found = {}
    for name, lines in re.findall(r"(?m)^=== (.*) on .*\n((?:read: .*\n)*)", stdout):
        found.setdefault(name, []).extend(lines.split()[1::2])
    return found


def test_a_second_terminal_follows_two_calls_while_the_first_shows_their_latest_actions(user):
    (user.folder / "model.py").write_text(COUNTER)
    screen, tty = pty.openpty()
    options = {"env": user.env | {"TERM": "xterm"}, "cwd": user.folder}
    command = [*COMMAND, "run", user.job("a", "b", **BARE)]
    with subprocess.Popen(command, preexec_fn=lambda: os.login_tty(tty), **options) as run:  # noqa: PLW1509
        os.close(tty)
        try:
            drawn = b""
            while not (b"read: a-3" in drawn and b"read: b-3" in drawn):
                drawn += os.read(screen, 65536)
            run_id = run_id_in(drawn.decode(errors="replace").replace("\r", ""))
            with user.started("logs", run_id, "--follow") as logs:
                until(lambda: {"a-3", "b-3"} <= set(logs.stdout.split()), "both calls' lines")
                user.release()
                while b"total" not in drawn:
                    drawn += os.read(screen, 65536)
                done = logs.finish()
            assert (run.wait(60), done.returncode) == (0, 0)
        finally:
            os.close(screen)
    assert read_by_call(done.stdout) == {name: [f"{name}-{n}" for n in range(1, 3001)] for name in "ab"}
    assert done.stdout.count("\nsaid: Counted.") == done.stdout.count("\nended: completed; ") == 2
    assert done.stdout.index("read: a-3000") < done.stdout.rindex(" replied.")


def test_a_batch_is_followed_through_the_api_and_ctrl_c_only_stops_following(user, standing_fleet):
    standing_fleet.model.rules({"wait": "go", "talk": True, "text": "\x1b[2JDone.\nSTATUS: COMPLETED"})
    with Api(standing_fleet) as api:
        run_id = api.submit("a", task="Do {{item}}.", forEach={"items": [{"item": "x"}, {"item": "y"}]})
        user.env |= {"OKSTRA_WORKERS_URL": api.url, "OKSTRA_WORKERS_TOKEN": api.token("acme-read")}
        with user.started("logs", run_id, "--follow") as logs:
            until(lambda: logs.stdout.count("stage: working") == 2, "both items' lines")
            logs.signal(signal.SIGINT)
            stopped = logs.finish()
        assert stopped.returncode == 130 and "Stopped following" in stopped.stderr
        attempt_id = re.search(r"=== item 2: a on fast, attempt (\S+)", stopped.stdout)[1]

        with user.started("logs", run_id, "--follow", "--attempt", attempt_id, "--json", "--prompts") as logs:
            until(lambda: "working" in logs.stdout)
            standing_fleet.model.release("go")
            done = logs.finish()
        api.await_status(run_id, "unverified")
    windows = [json.loads(line)["transcript"] for line in done.stdout.splitlines()]
    assert [entry["subject"][:9] for each in windows for entry in each["entries"]] == [
        "working",
        "\x1b[2JDone.",
    ]
    assert ["Do y." in each["prompt"] for each in windows if each["prompt"]] == [True]
    assert done.returncode == 0 and "\x1b" not in done.stdout


def test_a_cancelled_call_on_a_fleet_is_followed_to_its_raw_stream(user, standing_fleet):
    standing_fleet.model.rules({"turns": [{"shell": r"printf '\033]0;title\007'"}, {"wait": "never"}]})
    run = standing_fleet.submit("a", **BARE)
    standing_fleet.model.await_calls(event="held")
    with user.started("logs", run.run_id, "--follow", "--raw", "--url", standing_fleet.url) as logs:
        until(lambda: "started on" in logs.stdout)
        run.cancel()
        done = logs.finish()
    assert done.returncode == 0
    assert '--- stdout ---\n{"type": "progress", "stage": "working"}\n' in done.stdout
    assert "--- stderr ---\n\\x1b]0;title\\x07\nended: cancelled; " in done.stdout
