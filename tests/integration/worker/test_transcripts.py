"""A call's stream, from the worker to whoever reads it."""

import json

import pytest

from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.texts import blob_key
from okstra_workers.model.errors import NotFound
from okstra_workers.service import attempt_logs
from tests.support.fleet import BARE, PATIENCE, until
from tests.support.repositories import write
from tests.support.streams import laid_out

KEY = "k3y-of-the-worker-5f81c2"
LINES = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); echo line $i; done"


def one_call(fleet, **rule):
    fleet.model.rules(rule)
    run = fleet.submit("a", **BARE)
    return run, run.wait(PATIENCE).attempts[0].attempt_id


def test_the_whole_stream_is_read_masked_and_survives_an_archive(fleet, monkeypatch):
    fleet.start_worker(models={"fast": {"env": {"API_KEY": KEY}}})
    leak = f"printf {KEY[:7]}; sleep 0.1; printf '%s \\033[2J\\377\\n' {KEY[7:]}"
    run, attempt = one_call(fleet, shell=f"{leak}; {LINES}", events=[{"type": "read", "path": "notes.txt"}])

    log = run.attempt_log(attempt)
    assert log.log == run.attempt_stream(attempt) and log.notices == []
    assert '{"type": "read", "path": "notes.txt"}\n' in log.log
    assert "--- stderr ---\n*** \x1b[2J\ufffd\nline 1\n" in log.log and "\nline 10000\n" in log.log
    shown = fleet.cli("logs", run.run_id).stdout
    assert "read: notes.txt\nsaid: (the output)\nstderr:\n  | *** \\x1b[2J" in shown
    assert "  | line 10000\n" in shown and "--- output\nWork on a" in shown
    raw = fleet.cli("logs", run.run_id, "--attempt", attempt, "--raw").stdout
    assert raw.endswith(log.log.replace("\x1b", "\\x1b"))
    [record] = json.loads(fleet.cli("logs", run.run_id, "--json").stdout)["attempts"]
    assert (record["log"], record["transcript"]) == (log.log, log.transcript)

    archive = fleet.folder / "run.okstra"
    for command in (
        ("export", run.run_id, "--out", archive),
        ("prune", "--older-than", "0h"),
        ("import", archive),
    ):
        done = fleet.cli(*command)
        assert done.returncode == 0, done.stderr
    assert run.attempt_log(attempt) == log
    first, last = run.transcript(attempt, after=0), run.transcript(attempt)
    assert "*** \x1b[2J\ufffd\nline 1\n" in "".join(entry.body for entry in first.entries)
    assert "line 20000\n" in laid_out(last.entries) + "\n" and first.end < last.start

    monkeypatch.setattr(attempt_logs, "MAX_CHARACTERS", 100_000)
    cut = run.attempt_log(attempt)
    for text in (cut.log, cut.transcript):
        assert "line 1\n" in text and "characters left out" in text and "line 20000" in text
        assert len(text) < 100_000
    assert "only the ends" in cut.notices[0] and run.attempt_stream(attempt) == log.log


def test_a_running_call_is_seen_from_elsewhere_and_stays_when_its_worker_is_killed(fleet, tmp_path):
    worker = fleet.start_worker(models={"fast": {"env": {"API_KEY": KEY}}})
    work = f"echo so far; printf {KEY[:9]}; echo new > made.txt"
    fleet.model.rules({"turns": [{"shell": work}, {"wait": "never"}]})
    project = str(write(tmp_path / "project", {"notes.txt": "old\n"}))
    run = fleet.submit("a", workspace=project, access="write", reviewPlan=False, **BARE)
    fleet.model.await_calls()
    [attempt] = run.summary().running

    def shown():
        part = run.transcript(attempt.attempt_id)
        return part.changed_files and part.attempt.usage and "so far" in laid_out(part.entries) and part

    seen = until(shown)
    assert (seen.changed_files, seen.attempt.packet_id, seen.attempt.model) == (["made.txt"], "a", "fast")
    assert [entry.body for entry in seen.entries if entry.verb == "stderr"] == ["so far\n"]
    assert run.summary().running[0].action.startswith(("changed: made.txt", "stderr: so far", "stage: "))
    assert seen.running.usage.cost_usd > 0

    worker.kill()
    assert run.transcript(attempt.attempt_id).end >= seen.end
    assert "stderr:\n  | so far" in fleet.cli("logs", run.run_id).stdout


def test_a_running_gate_has_its_command_as_its_action_masked(fleet, tmp_path):
    gate = {"command": ["sh", "-c", "sleep 600", KEY], "env": {"API_KEY": KEY}, "sandbox": False}
    fleet.start_worker(gates={"check": gate})
    fleet.model.rules({"shell": "echo new > made.txt"})
    project = str(write(tmp_path / "project", {"notes.txt": "old\n"}))
    run = fleet.submit("a", workspace=project, access="write", gates=["check"], reviewPlan=False, **BARE)

    [call, *_] = until(lambda: [call for call in run.summary().running if call.action and not call.model])
    assert call.action == run.transcript(call.attempt_id).running.action == "ran: sh -c 'sleep 600' ***"
    run.cancel()


def test_a_log_of_format_1_is_shown_as_it_is():
    stored = "--- stderr ---\nfirst\n[70,000 bytes left out]\nlast é\n"

    assert attempt_logs._views(stored.encode(), []) == {"log": stored, "transcript": stored}
    assert "".join(attempt_logs._whole(stored.encode())) == stored


def test_what_is_not_there_says_why(fleet):
    fleet.start_worker()
    fleet.model.rules({"shell": "echo so far", "wait": "go"})
    run = fleet.submit("a", **BARE)
    fleet.model.await_calls()
    attempt = until(lambda: run.receipt().attempts)[0].attempt_id
    assert "still running" in run.attempt_log(attempt).notices[0]
    fleet.model.release("go")
    run.wait(PATIENCE)
    stored, server = Ledger(fleet.url).reads.attempt(run.run_id, attempt), fleet.server.redis

    def says(words):
        log = run.attempt_log(attempt)
        with pytest.raises(NotFound, match=words):
            run.attempt_stream(attempt)
        return log.log is None and words in log.notices[-1]

    server.set(blob_key(stored.log), b"other")
    assert says("damaged in the store")
    server.delete(*server.keys(f"{PREFIX}object:*"))  # where a damaged key is put
    assert says("missing from the store")
    server.srem(f"{PREFIX}run:{run.run_id}:bulk", stored.log)
    assert says("dropped for its age")

    server.delete(*(key for key in map(blob_key, (stored.output, stored.prompt))))
    receipt = run.receipt()
    assert receipt.packets[0].handoff is None and "audit" in receipt.packets[0].error
    assert "Missing from the store" in receipt.notices[0] and "okstra-workers audit" in receipt.notices[0]
    assert "The prompt is missing from the store" in fleet.cli("logs", run.run_id).stdout
