import json
import shlex
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.calls import MAX_REPLY_BYTES, Usage
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import check_model, pin_of
from okstra_workers.runtimes.runner import run_call
from tests.support.fleet import is_running, until
from tests.support.streams import printed


def say(**event):
    return f"printf '%s\\n' {shlex.quote(json.dumps(event))}"


RESULT = say(type="result", text="done")
PROGRESS = say(type="progress")


@pytest.fixture
def run(make_call):
    def run_script(script, output="jsonl", monitor=None, call=None, **settings):
        model = {"runtime": "command", "command": ["sh", "-c", script], "output": output, **settings}
        return run_call(make_call(model, **call or {}), monitor or CallMonitor())

    return run_script


@pytest.fixture
def read(run, tmp_path):
    def read_output(data, output="jsonl", **settings):
        (tmp_path / "output").write_bytes(data if isinstance(data, bytes) else data.encode())
        return run(f"cat {tmp_path}/output", output, **settings)

    return read_output


def test_the_environment_is_the_allow_list_and_what_the_model_names(make_call, monkeypatch):
    for name in ("WANTED", "SOME_TOKEN", "ANTHROPIC_API_KEY", "OKSTRA_WORKERS_REDIS_URL"):
        monkeypatch.setenv(name, f"secret-{name}")
    monkeypatch.setenv("PATH", ".::/usr/bin:/bin")
    model = {"runtime": "command", "command": ["env"], "env": {"FIXED": "1"}}
    model["pass_env"] = ["WANTED", "UNSET"]

    call = make_call(model, packet_id="p/1", mode="repair", round=2)
    lines = set(run_call(call, CallMonitor()).text.splitlines())

    assert {line for line in lines if "secret-" in line} == {"WANTED=secret-WANTED"}
    assert {"FIXED=1", "PATH=/usr/bin:/bin"} < lines
    facts = {"RUN_ID=r1", "PACKET_ID=p/1", "STAGE=packet", "MODE=repair", "ROUND=2", "MODEL=mine"}
    assert {f"OKSTRA_CALL_{fact}" for fact in facts} < lines
    assert [problem for problem, _ in check_model("mine", call.model).warnings] == ["UNSET is not set."]


def test_a_relative_command_is_never_taken_from_the_checkout(make_call, checkout, tmp_path, monkeypatch):
    for folder in (checkout, tmp_path):
        (folder / "model").write_text(f"#!/bin/sh\necho {folder}")
        (folder / "model").chmod(0o755)
    monkeypatch.chdir(tmp_path)

    assert (
        run_call(make_call({"runtime": "command", "command": ["./model"]}), CallMonitor()).text
        == f"{tmp_path}\n"
    )


@pytest.mark.parametrize(
    "model",
    [{"runtime": "command", "command": ["/no/such"]}]
    + [{"runtime": cli, "executable": "/no/such"} for cli in ("claude", "codex")],
)
def test_a_missing_program_names_the_setting(make_call, model):
    call = make_call(model)
    result = run_call(call, CallMonitor())

    assert result.error_class == "bad_invocation"
    assert "/no/such" in result.message and "models.mine." in result.message
    assert "models.mine." in check_model("mine", call.model).problems[0][1]


@pytest.mark.parametrize(
    ("script", "output", "error_class"),
    [
        ("cat", "text", None),
        ("echo ' '", "text", "empty_reply"),
        ("echo half; exit 3", "text", "crashed"),
        ("kill -9 $$", "text", "killed"),
        ("yes", "text", "output_limit"),
        ("yes", "jsonl", "output_limit"),
        ("yes '{' | tr -d '\\n'", "jsonl", "output_limit"),
        (f"yes {shlex.quote(json.dumps({'type': 'progress', 'note': 'x' * 200}))}", "jsonl", "output_limit"),
        (PROGRESS, "jsonl", "truncated_output"),
        (f"{PROGRESS}; exit 1", "jsonl", "crashed"),
        (f"{RESULT}; exit 1", "jsonl", None),
        (f"{RESULT}; yes", "jsonl", None),
        (say(type="error", message="down", **{"class": "overloaded"}), "jsonl", "overloaded"),
        (say(type="error", **{"class": "made_up"}), "jsonl", "crashed"),
        (say(type="error", **{"class": "handed_back"}), "jsonl", "crashed"),
        (say(type="error", message=7, retryAt={}, **{"class": ["auth"]}), "jsonl", "crashed"),
        (say(type="result", text={"a": 1}), "jsonl", "empty_reply"),
    ],
)
def test_each_ending_has_its_class(run, script, output, error_class):
    assert run(script, output).error_class == error_class


def test_a_crash_is_told_in_the_programs_words(run):
    result = run("echo no such module >&2; exit 3")
    assert "code 3: no such module" in result.message and "no such module" in printed(result.stream)


@pytest.mark.parametrize("reset", [1790000000, 1790000000000, "1790000000", "2026-09-21T14:13:20Z"])
def test_a_limit_keeps_its_reset_time(run, reset):
    assert run(say(type="error", retryAt=reset, **{"class": "usage_limit"})).retry_at == 1790000000


def test_text_is_always_valid_utf8(read):
    assert read(b"\xef\xbb\xbfcaf\xe9 \xff", "text").text == "caf\ufffd \ufffd"
    assert read(b'{"type":"result","text":"\xff \\ud83d \\ud83d\\ude00"}').text == "\ufffd \ufffd \U0001f600"


def test_lines_that_are_not_events_are_ignored(read):
    junk = ["hello", "[1]", "{", '{"type": []}', '{"a":' * 100_000, '{"n":' + "9" * 5000 + "}", "\0", ""]
    odd = ['{"type":"progress","stage":5,"usage":[]}', '{"type":"read","path":null}', '{"type":"new"}']
    assert read("\r\n".join([*junk, *odd, '\ufeff {"type":"result","text":"done"}'])).text == "done"


def test_a_line_of_a_megabyte_is_read_and_a_reply_is_capped(read):
    assert read(json.dumps({"type": "result", "text": "я" * 1_000_000})).text == "я" * 1_000_000
    too_long = read(json.dumps({"type": "result", "text": "x" + "я" * (MAX_REPLY_BYTES // 2)}))
    assert (too_long.error_class, len(too_long.text.encode())) == ("output_limit", MAX_REPLY_BYTES - 1)


@pytest.mark.parametrize("noise", ["yes", f"yes {shlex.quote(json.dumps({'type': 'x', 'a': 'a' * 9000}))}"])
def test_twenty_megabytes_are_followed_in_little_memory(run, noise):
    run(RESULT)
    tracemalloc.start()
    result = run(f"{noise} | head -c 20000000; echo; {RESULT}", call={"access": "read"})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert result.text == "done"
    assert peak < 2_000_000


def test_a_call_that_times_out_keeps_its_stream(run):
    result = run("echo out; echo err >&2; sleep 60", timeout_seconds=1)

    assert result.error_class == "timeout"
    assert printed(result.stream) == "--- stdout ---\nout\n--- stderr ---\nerr\n"


def test_figures_that_make_no_sense_are_left_out(read):
    usage = (
        '{"inputTokens":-5,"cachedInputTokens":true,"cacheWriteTokens":1e400,"outputTokens":7,"costUsd":NaN}'
    )
    assert read(f'{{"type":"result","text":"a","usage":{usage}}}').usage == Usage(
        output_tokens=7, complete=False
    )
    assert read('{"type":"result","text":"a","usage":{"inputTokens":"many"}}').usage is None


def test_cost_is_the_programs_then_the_list_price_then_the_configured_one(run):
    def cost(stated=None, **settings):
        usage = {"inputTokens": 1000, "cachedInputTokens": 1000, "outputTokens": 1000, "costUsd": stated}
        return run(say(type="result", text="a", usage=usage), **settings).usage.cost_usd

    price = {"input": 100, "output": 500}
    assert cost(0.25, model_id="gpt-4o", price=price) == 0.25
    assert cost(model_id="gpt-4o", price=price) == pytest.approx(0.01375)
    assert cost(model_id="home-made", price=price) == pytest.approx(0.7)
    assert cost() is None


def test_reads_are_relative_to_the_checkout(run, checkout):
    paths = ["./a.py", str(checkout / "src/b.py"), "a.py", "../outside", "/etc/passwd", "a\0", ""]
    script = "; ".join([*(say(type="read", path=path) for path in paths), RESULT])

    assert run(script).files_read == ["a.py", "src/b.py"]
    assert run(RESULT).files_read == []


def test_a_program_that_lingers_is_stopped_and_its_result_kept(run, checkout):
    result = run(f"echo $$ > pid; {RESULT}; sleep 300")

    assert (result.error_class, result.text) == (None, "done")
    assert not is_running(int((checkout / "pid").read_text()))


def test_a_stop_cancels_and_keeps_the_usage_so_far(run):
    monitor = CallMonitor()
    progress = say(type="progress", stage="in-stage:analysis", usage={"inputTokens": 9, "costUsd": 0.5})
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run, f"{progress}; sleep 300", monitor=monitor)
        until(lambda: monitor.last_progress)
        monitor.stop()

    assert (future.result().error_class, monitor.activity) == ("cancelled", "analysis")
    assert future.result().usage == monitor.usage == Usage(input_tokens=9, cost_usd=0.5, complete=False)


def test_a_stop_before_the_call_starts_nothing(run, checkout):
    monitor = CallMonitor()
    monitor.stop()
    assert run("touch ran", monitor=monitor).error_class == "cancelled"
    assert not (checkout / "ran").exists()


def test_a_stop_after_the_result_loses_nothing(run, checkout):
    monitor = CallMonitor()
    with ThreadPoolExecutor() as pool:
        script = f"yes | head -c 20000000; {RESULT}; touch written; sleep 300"
        future = pool.submit(run, script, monitor=monitor, call={"access": "read"})
        until((checkout / "written").exists)
        monitor.stop()
    assert (future.result().error_class, future.result().text) == (None, "done")


def test_the_timers(run):
    quick = {"stall_seconds": {"default": 0.2}}
    pause = f"{PROGRESS}; sleep 1; {RESULT}"
    talker = f"for i in $(seq 25); do {PROGRESS}; sleep 0.1; done; {RESULT}"
    staged = f"{say(type='progress', stage='in-stage:deep')}; sleep 1; {RESULT}"
    cases = {
        "slow talker": (None, talker, {"stall_seconds": {"default": 2}, "stall_confirm_seconds": 0}),
        "silent": ("stalled", f"{PROGRESS}; sleep 300", quick),
        "only noise": ("stalled", "while :; do echo retrying; echo retrying >&2; sleep 0.05; done", quick),
        "cleared in the window": (None, pause, quick | {"stall_confirm_seconds": 60}),
        "longer on a retry": (None, pause, quick | {"call": {"stall_factor": 300}}),
        "the call's stage": (None, pause, {"stall_seconds": {"default": 0.2, "packet": 60}}),
        "a declared stage": (None, staged, {"stall_seconds": {"default": 0.2, "deep": 60}}),
        "slow to start": (None, f"sleep 1; {RESULT}", quick),
        "never starts": ("did_not_launch", "sleep 300", {"launch_grace_seconds": 0.2}),
        "text has no launch timer": (
            None,
            "sleep 1; echo a",
            {"output": "text", "launch_grace_seconds": 0.2},
        ),
        "text with its own stall time": ("stalled", "sleep 300", quick | {"output": "text"}),
        "talks for ever": ("timeout", f"while :; do {PROGRESS}; sleep 0.05; done", {"timeout_seconds": 0.5}),
    }
    with ThreadPoolExecutor(len(cases)) as pool:
        futures = {
            name: pool.submit(run, script, **settings) for name, (_, script, settings) in cases.items()
        }

    assert {name: future.result().error_class for name, future in futures.items()} == {
        name: case[0] for name, case in cases.items()
    }


def test_the_general_stall_time_spares_a_program_that_cannot_stream(run):
    limits = ModelSettings(runtime="command", stall_seconds={"default": 0.05})
    assert run("sleep 0.4; echo a", "text", call={"limits": limits}).error_class is None


def test_a_pin_says_what_cannot_be_proven_or_measured():
    command = pin_of(
        "mine", ModelSettings(runtime="command", command=[sys.executable], price={"input": 1, "output": 1})
    )
    assert (command.account, command.reports_cost, command.limits) == ("mine", False, {})
    assert {"none", "read"} <= set(command.unproven)

    claude = pin_of("strong", ModelSettings(runtime="claude", max_attempts=3))
    assert (claude.vendor, claude.account, claude.unproven, claude.limits) == (
        "Anthropic (api.anthropic.com)",
        "claude",
        {},
        {"max_attempts": 3},
    )

    assert pin_of("a", ModelSettings(runtime="codex", model_id="gpt-6.2-sol")).reports_cost
    assert not pin_of("a", ModelSettings(runtime="codex", model_id="home-made")).reports_cost
