"""`errors` on real runs, in which secrets and names are planted. `gh` is a stand-in."""

import json
import os
import pty
import re
import subprocess
import sys
import zipfile
from datetime import datetime

import pytest

from okstra_workers.ledger.database import run_key
from tests.support.fleet import BARE, COMMAND, PATIENCE
from tests.support.repositories import write

KEY, GATE_KEY, SHAPED = "plantedKey-7Hq2x9", "plantedGate-4Rt8", "ghp_" + "aB3" * 12
NAMES = ["zebracorp", "/srv/nightjar", "db.wombat.example", "quokka", "fast", "Test the fleet", "w1"]
GH = """
import json, pathlib, sys
store = pathlib.Path(__file__).with_name("issues.json")
issues = json.loads(store.read_text()) if store.exists() else []
_, _, action, *rest = sys.argv
assert rest[-2:] == ["--repo", "github.com/some/where"]
if action == "list":
    print(json.dumps(issues))
elif action == "view":
    print(json.dumps(issues[int(rest[0]) - 1]))
else:
    if action == "create":
        issues.append({"number": len(issues) + 1, "title": rest[1], "body": sys.stdin.read(), "comments": []})
    else:
        issues[int(rest[0]) - 1]["comments"].append({"body": sys.stdin.read()})
    store.write_text(json.dumps(issues))
    print(f"https://github.com/some/where/issues/{len(issues)}")
"""
SUBMIT = ["errors", "submit", "--repo", "some/where"]


def crash(fleet, number):
    detail = f"{KEY} {SHAPED} in /srv/nightjar/{number}.py of zebracorp at db.wombat.example:{number}"
    message = f"The worker failed: KeyError('k{number}') with {detail}"
    fleet.model.rules({"shell": "echo $MY_TOKEN", "error": "crashed", "message": message})
    return fleet.run(f"quokka{number}", labels={"team": "zebracorp"}, **BARE)


@pytest.fixture
def fleet(fleet):
    """With two crashed runs. Not shared: `errors` reads the whole ledger, and tests add to it or harm it."""
    gate = {"command": ["sh", "-c", "echo said $DB_PASSWORD"], "env": {"DB_PASSWORD": GATE_KEY}}
    fleet.start_worker(
        models={"fast": {"env": {"MY_TOKEN": KEY, "RETRIES": "2"}}},
        gates={"g": gate | {"sandbox": False}},
        limits={"max_attempts": 1},
    )
    gh = fleet.folder / "bin/gh"
    gh.write_text(f"#!{sys.executable} -IS\n{GH}")
    gh.chmod(0o755)
    fleet.crashes = [crash(fleet, 41), crash(fleet, 52)]
    return fleet


def test_planted_secrets_are_in_no_log_and_the_patch_is_exact(fleet, tmp_path):
    project = write(tmp_path / "project", {"a.txt": "a\n"})
    reply = f"Saw {KEY} and {SHAPED} 2 times.\nLIMITATIONS: none\nSTATUS: COMPLETED"
    fleet.model.rules({"packet": "p", "shell": f"echo $MY_TOKEN; echo {SHAPED} > a.txt", "text": reply})
    packet = {"packetId": "p", "objective": "Edit.", "access": "write"}
    receipt = fleet.run(packet, workspace={"path": str(project)}, gates=["g"], access="write", **BARE)
    assert f"+{SHAPED}" in receipt.patch
    assert f"Saw *** and {SHAPED} 2 times." in receipt.packets[0].handoff
    assert "said ***" in receipt.gates[0].output
    logs = "".join(fleet.cli("logs", r.run_id, "--json").stdout for r in (receipt, fleet.crashes[0]))
    assert "Saw *** and *** 2 times." in logs
    assert "with *** *** in /srv" in logs
    shown = logs + fleet.workers[0].log + fleet.crashes[0].model_dump_json()
    assert [secret for secret in (KEY, GATE_KEY, SHAPED) if secret in shown] == []
    stored = [*(fleet.folder / "state-w1").rglob("*"), *fleet.server.folder.rglob("*")]
    assert [f for f in stored if f.is_file() and re.search(b"planted(Key|Gate)", f.read_bytes())] == []


def test_groups_and_the_bundle(fleet):
    listed = fleet.cli("errors", "--json", "--since", "1h").stdout
    groups = {group["code"]: group for group in json.loads(listed)}
    assert {code: group["runs"] for code, group in groups.items()} == {"crashed": 2, "packet_failed": 2}
    first, last = (datetime.fromisoformat(groups["crashed"][key]) for key in ("firstSeen", "lastSeen"))
    assert first < last
    assert KEY not in listed
    assert fleet.cli("errors", "bundle", "--out", "b.zip").returncode == 0
    bundle = zipfile.ZipFile(fleet.folder / "b.zip").read("errors.json").decode()
    assert json.loads(bundle)["schemaVersion"] == "okstra.errors.v1"
    assert "The worker failed KeyError _ with" in bundle
    assert [name for name in (*NAMES, KEY, SHAPED, fleet.crashes[1].run_id) if name in bundle] == []


def test_only_approved_text_is_sent_and_only_once(fleet):
    store = fleet.folder / "bin/issues.json"
    shown = fleet.cli(*SUBMIT, input="yes\n")
    assert (shown.returncode, store.exists()) == (3, False)
    assert shown.stdout.startswith("Destination: github.com/some/where\n")
    code = shown.stderr.split()[-1]
    assert fleet.cli(*SUBMIT, "--approve", code).returncode == 0
    [issue] = json.loads(store.read_text())
    assert f"{issue['title']}\n{issue['body']}" in shown.stdout
    assert [name for name in (*NAMES, KEY, SHAPED) if name in store.read_text()] == []

    (fleet.folder / "state-None/errors-sent.json").unlink()  # as on another machine
    assert "Nothing new" in fleet.cli(*SUBMIT, "--approve", code).stderr
    crash(fleet, 63)
    assert fleet.cli(*SUBMIT, "--approve", code).returncode == 2
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"yes\n")
    environment = fleet.environment(OKSTRA_WORKERS_CONFIG=str(fleet.config()))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    subprocess.run([*COMMAND, *SUBMIT], env=environment, timeout=PATIENCE, check=True, **streams)
    os.close(keyboard)
    os.close(terminal)
    [issue] = json.loads(store.read_text())
    [comment] = issue["comments"]
    assert "3 times in 3 runs" in comment["body"]


def test_a_recurring_breach_is_drafted(fleet):
    for receipt in fleet.crashes:
        key = run_key(receipt.run_id, "head")
        head = json.loads(fleet.server.redis.hget(key, "run"))
        head["usage"]["inputTokens"] = 999
        fleet.server.redis.hset(key, "run", json.dumps(head))
    titles = [draft["title"] for draft in json.loads(fleet.cli("errors", "plan", "--json").stdout)]
    assert sum("(audit)" in title for title in titles) == 1


def test_there_is_no_default_destination(fleet):
    refused = fleet.cli("errors", "submit")
    assert (refused.returncode, "--repo OWNER/NAME" in refused.stderr) == (2, True)
