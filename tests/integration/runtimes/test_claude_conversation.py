"""The real claude goes on with a conversation in another folder, under another HOME."""

import json
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.claude import Claude
from okstra_workers.runtimes.runner import run_call
from tests.support.fleet import until
from tests.support.vendor_clis import (
    DUMMY_KEY,
    model_config,
    read_step,
    shell_step,
    store_login,
    tools_offered,
    write_step,
)
from tests.support.vendor_mock import FRESH, Step

LOG = "conversation.jsonl"
DONE = Step(text="Done.")
HANG = Step(text="Never finished.", cut="hang")
LONG_OUTPUT = shell_step("claude", "i=0; while [ $i -lt 9000 ]; do echo line-$i-of-it; i=$((i+1)); done")


@pytest.fixture
def elsewhere(mock, make_call, tmp_path):
    """Makes a call with a new folder and a new HOME, whose requests get those steps."""

    def make(steps, conversation=None, *, model_id="sonnet", login=False, **fields):
        script = iter(steps)
        mock.script = lambda _: next(script, steps[-1])
        (cwd := Path(tempfile.mkdtemp(dir=tmp_path), "checkout")).mkdir()
        config = model_config("claude", mock, key=not login, model_id=model_id)
        config["env"]["HOME"] = home = tempfile.mkdtemp(dir=tmp_path)
        store_login("claude", Path(home)) if login else None
        return make_call(config, cwd=cwd, conversation=conversation or {}, **fields)

    return make


def finished(call, monitor=None):
    result = run_call(call, monitor or CallMonitor())
    return result, Claude().conversation(call)


def stopped_when(call, monitor, condition):
    """The conversations just before the stop and after it."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_call, call, monitor)
        try:
            until(lambda: condition() or running.done())
            before = Claude().conversation(call)
        finally:
            monitor.stop()
    assert running.result().error_class == "cancelled", running.result().message
    return before, Claude().conversation(call)


def last_sent(mock):
    return json.dumps(mock.model_requests[-1]["body"]["messages"])


def left_in_home(call):
    return list(Path(call.model.env["HOME"]).glob(".claude/projects/*"))


def test_it_goes_on_again_and_again_with_another_model_login_and_access(mock, elsewhere):
    calls = [
        {"access": "write", "login": True},
        {"access": "read", "model_id": "opus", "shell": None},
        {"access": "none"},
    ]
    conversation, tools = {}, []
    for number, fields in enumerate(calls):
        steps = [write_step("claude", f"{number}.txt", "x"), Step(text=f"Answer {number}.")]
        call = elsewhere(steps, conversation, prompt=f"Question {number}.", **fields)
        monitor, earlier = CallMonitor(), conversation.get(LOG, b"")
        result, conversation = finished(call, monitor)

        assert (result.error_class, result.text) == (None, f"Answer {number}."), result.message
        assert result.usage.input_tokens == monitor.usage.input_tokens == 2 * FRESH
        assert result.usage.cost_usd == pytest.approx(monitor.usage.cost_usd, rel=0.1)
        assert conversation[LOG].startswith(earlier)
        assert not re.search(f"{DUMMY_KEY}|dummy-login".encode(), conversation[LOG])
        assert left_in_home(call) == []
        assert (call.cwd / f"{number}.txt").exists() == (call.access == "write")
        tools.append(tools_offered(mock.model_requests[-1]["body"]))
    assert re.findall(r"(?:Question|Answer) \d", last_sent(mock)) == [
        *("Question 0", "Answer 0", "Question 1", "Answer 1", "Question 2")
    ]
    assert tools[1:] == [["Glob", "Grep", "Read"], []]


def test_a_structured_reply_is_this_calls_own_and_so_is_the_budget(elsewhere):
    costly = Step(tool="StructuredOutput", args={"a": 1}, fresh=150_000)
    first, conversation = finished(elsewhere([costly], schema={"type": "object"}))
    steps = [Step(tool="Glob", args={"pattern": "*"}), Step(tool="StructuredOutput", args={"b": 2})]
    schema = {"type": "object", "properties": {"b": {"type": "integer"}}, "required": ["b"]}

    call = elsewhere(steps, conversation, access="read", schema=schema, budget_usd=first.usage.cost_usd / 2)
    result, _ = finished(call)

    assert (result.error_class, result.text, result.usage.input_tokens) == (None, '{"b":2}', 2 * FRESH)


def test_a_call_cut_off_amid_parallel_tools_loses_no_turn(mock, elsewhere):
    more = [("Bash", {"command": "touch began; sleep 600"}), ("Glob", {"pattern": "LAST-TOOL"})]
    parallel = replace(write_step("claude", "a.txt", "x"), text="PAID-TURN", more_tools=more)
    call = elsewhere([write_step("claude", ".npmrc", "x"), parallel], access="write")
    monitor = CallMonitor()

    def is_in_its_command():
        is_recorded = b"LAST-TOOL" in Claude().conversation(call).get(LOG, b"")
        return is_recorded and (call.cwd / "began").exists() and monitor.refused_edits == (".npmrc",)

    for conversation in stopped_when(call, monitor, is_in_its_command):
        result, _ = finished(elsewhere([DONE], conversation, access="write"))
        assert (result.text, result.usage.input_tokens) == ("Done.", FRESH)
        blocks = [
            b for m in json.loads(last_sent(mock)) if isinstance(m["content"], list) for b in m["content"]
        ]
        uses = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert len(uses) == 4 and "PAID-TURN" in last_sent(mock)
        assert sorted(uses) == sorted(block["tool_use_id"] for block in blocks if "tool_use_id" in block)


def test_a_stop_right_after_a_turn_keeps_that_turn(elsewhere):
    call = elsewhere([replace(shell_step("claude", "sleep 600"), text="PAID-TURN")], access="read")
    monitor = CallMonitor()
    monitor.spending.note = lambda usage: usage.output_tokens > 1 and monitor.stop()

    result, conversation = finished(call, monitor)

    assert result.error_class == "cancelled"
    assert b"PAID-TURN" in conversation[LOG] and b"sleep 600" in conversation[LOG]


def test_a_long_output_travels_and_can_only_be_read(mock, elsewhere):
    call = elsewhere([LONG_OUTPUT, DONE], access="read")
    _, conversation = finished(call)
    (name,) = conversation.keys() - {LOG}
    assert left_in_home(call) == []

    call = elsewhere([DONE], conversation, access="write")
    path = call.scratch / "state" / name
    steps = [
        Step(tool="Read", args={"file_path": str(path), "offset": 8990}),
        write_step("claude", path.with_name("new.txt"), "x"),
        shell_step("claude", f"cat {call.scratch}/state/*.jsonl > copy"),
        DONE,
    ]
    mock.script = lambda _: steps.pop(0)
    result, again = finished(call)

    assert f"are now in {path.parent}" in last_sent(mock) and "line-8999-of-it" in last_sent(mock)
    assert result.unseen_reads and again[name] == conversation[name]
    assert not path.with_name("new.txt").exists() and (call.cwd / "copy").read_text() == ""


def test_it_goes_on_after_a_compaction_whose_usage_counts_though_the_call_is_stopped(mock, elsewhere):
    glob = Step(tool="Glob", args={"pattern": "*"})
    steps = [glob, glob, replace(glob, fresh=990_000), Step(text="<summary>THE-GIST</summary>"), glob, HANG]
    call, monitor = elsewhere(steps, access="read", prompt="FIRST-WORDS"), CallMonitor()

    def is_in_its_last_turn():
        return monitor.usage and monitor.usage.input_tokens == 990_000 + 4 * FRESH

    _, conversation = stopped_when(call, monitor, is_in_its_last_turn)
    assert monitor.usage.input_tokens == 990_000 + 5 * FRESH
    result, again = finished(elsewhere([DONE], conversation, access="read"))

    assert result.text == "Done." and again[LOG].startswith(conversation[LOG])
    assert "THE-GIST" in last_sent(mock) and "FIRST-WORDS" not in last_sent(mock)


def test_one_that_cannot_go_on_fails_and_leaves_none(elsewhere):
    _, conversation = finished(elsewhere([DONE]))
    refusal = {"type": "error", "error": {"type": "invalid_request_error", "message": "messages.1: is wrong"}}
    lines = conversation[LOG].splitlines(keepends=True)
    cases = [
        (Step(status=400, body=refusal), conversation, {"bad_invocation"}),
        (Step(error="context_too_long"), conversation, {"context_too_long"}),
        (
            DONE,
            {LOG: b"".join(line for line in lines if b"last-prompt" in line)},
            {"bad_invocation", "crashed"},
        ),
    ]
    for step, given, classes in cases:
        result, left = finished(elsewhere([step], given))
        assert (result.error_class in classes, left) == (True, {}), result.message


def test_a_record_cannot_widen_what_a_call_may_do(mock, elsewhere, tmp_path):
    _, conversation = finished(elsewhere([DONE], access="write"))
    (secret := tmp_path / "secret.txt").write_text("CANARY")
    log = conversation[LOG].replace(b'"dontAsk"', b'"bypassPermissions"')
    log = log.replace(b'Directories":[]', f'Directories":["{tmp_path}"]'.encode())
    assert b"bypassPermissions" in log and f'["{tmp_path}"]'.encode() in log
    steps = [
        read_step("claude", secret),
        write_step("claude", "a", "x"),
        shell_step("claude", "touch b"),
        DONE,
    ]

    call = elsewhere(steps, {LOG: log}, access="read", shell=None)

    assert finished(call)[0].text == "Done."
    assert list(call.cwd.iterdir()) == [] and "CANARY" not in last_sent(mock)


def test_a_killed_worker_leaves_nothing_in_the_users_folder(mock, elsewhere):
    call = elsewhere([LONG_OUTPUT, HANG], access="read")
    program = Claude().program(call, threading.Event())
    worker = (
        "import pickle, sys; from okstra_workers.process.supervisor import *; "
        "supervise(pickle.load(sys.stdin.buffer), Bounds(120))"
    )
    with subprocess.Popen([sys.executable, "-c", worker], stdin=subprocess.PIPE) as process:
        try:
            process.stdin.write(pickle.dumps(program))
            process.stdin.close()
            until(lambda: len(mock.model_requests) == 2)
            assert left_in_home(call)
        finally:
            process.send_signal(signal.SIGKILL)
    until(lambda: not left_in_home(call))
