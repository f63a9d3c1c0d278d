"""codex, gemini and opencode go on from a conversation, with the real binaries."""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import runtime_of
from okstra_workers.runtimes.runner import run_call
from tests.support.fleet import ROOT, until
from tests.support.vendor_clis import (
    DUMMY_KEY,
    WRITE_TOOLS,
    executable,
    model_config,
    shell_step,
    tools_offered,
    write_step,
)
from tests.support.vendor_mock import FRESH, Step

CLIS = ("codex", "gemini", "opencode")
SLOW = [pytest.param(cli, marks=pytest.mark.soak) for cli in CLIS[1:]]
OTHER_MODEL = {"codex": "gpt-6.3-astra", "gemini": "gemini-2.5-pro", "opencode": "mock/m2"}


def conversation(call):
    return runtime_of(call.model).conversation(call)


def whole(files):
    (content,) = files.values()
    return content


@pytest.fixture
def new_call(make_call, mock, tmp_path, monkeypatch):
    """Each has another folder and another HOME, and the imitation answers it with those steps."""

    def make(cli, *steps, model=None, access="write", **fields):
        cwd, left = Path(tempfile.mkdtemp(dir=tmp_path)) / "checkout", list(steps)
        cwd.mkdir()
        monkeypatch.setenv("HOME", tempfile.mkdtemp(dir=tmp_path))
        mock.script = lambda body: left.pop(0) if len(left) > 1 else left[0]
        mock.requests.clear()
        config = model_config(cli, mock, **model or {})
        if cli == "opencode":
            providers = json.loads(config["env"]["OPENCODE_CONFIG_CONTENT"])
            providers["provider"]["mock"]["models"]["m2"] = {}
            config["env"]["OPENCODE_CONFIG_CONTENT"] = json.dumps(providers)
            config["shell_commands"] = ["sh"]
        return make_call(config, cwd=cwd, access=access, **fields)

    return make


def stopped_in_a_command(new_call, cli):
    """Gives what was there while the command ran, and what was there after the stop."""
    command = shell_step(cli, "sh -c 'touch BEGUN; sleep 600'")
    call = new_call(cli, write_step(cli, "a.txt", "FIRST-EDIT"), command, Step(cut="hang"), prompt="THE-TASK")
    monitor = CallMonitor()
    assert conversation(call) == {}
    with ThreadPoolExecutor() as pool:
        result = pool.submit(run_call, call, monitor)
        try:
            until(lambda: (call.cwd / "BEGUN").exists() and b"BEGUN" in b"".join(conversation(call).values()))
            meanwhile = conversation(call)
        finally:
            monitor.stop()
    assert result.result().error_class == "cancelled"
    return meanwhile, conversation(call)


@pytest.mark.parametrize("cli", ["codex", SLOW[0], "opencode"])
def test_a_call_cut_off_in_a_command_goes_on_elsewhere_on_another_model(new_call, mock, cli):
    meanwhile, at_the_stop = stopped_in_a_command(new_call, cli)
    assert b"BEGUN" in whole(at_the_stop) and DUMMY_KEY.encode() not in whole(at_the_stop)

    steps = write_step(cli, "b.txt", "SECOND-EDIT"), Step(text="Done.")
    call = new_call(cli, *steps, model={"model_id": OTHER_MODEL[cli]}, prompt="GO-ON", conversation=meanwhile)
    result = run_call(call, monitor := CallMonitor())

    assert (result.text, result.error_class) == ("Done.", None), result.message
    assert [path.name for path in call.cwd.iterdir()] == ["b.txt"]
    request = mock.model_requests[0]
    sent = json.dumps(request["body"])
    assert sent.index("THE-TASK") < sent.index("FIRST-EDIT") < sent.index("BEGUN") < sent.index("GO-ON")
    assert OTHER_MODEL[cli].rpartition("/")[2] in request["body"].get("model", request["path"])
    assert tools_offered(request["body"]) == sorted(WRITE_TOOLS[cli] + ["bash"] * (cli == "opencode"))
    assert (result.usage.input_tokens, result.usage.complete) == (2 * FRESH, True)
    assert monitor.usage.input_tokens <= 2 * FRESH
    assert whole(conversation(call)).startswith(whole(meanwhile)) and b"Done." in whole(conversation(call))


@pytest.mark.parametrize("cli", ["codex", *SLOW])
def test_a_limit_loses_no_turn_and_a_call_goes_on_again_and_again(new_call, mock, cli):
    limit = Step(error="no_credit", headers={"retry-after": "0"})
    call = new_call(cli, write_step(cli, "a.txt", "EDIT-0"), limit, prompt="PROMPT-0")
    assert run_call(call, CallMonitor()).error_class == "no_credit"

    refused = new_call(cli, limit, prompt="UNANSWERED", conversation=conversation(call))
    assert (run_call(refused, CallMonitor()).error_class, conversation(refused)) == ("no_credit", {})

    for n in (1, 2):
        steps = write_step(cli, "a.txt", f"EDIT-{n}"), Step(text=f"REPLY-{n}")
        call = new_call(cli, *steps, prompt=f"PROMPT-{n}", conversation=conversation(call))
        result = run_call(call, CallMonitor())
        assert (result.text, result.usage.input_tokens) == (f"REPLY-{n}", 2 * FRESH), result.message

    sent = json.dumps(mock.model_requests[-1]["body"])
    said = ["PROMPT-0", "EDIT-0", "PROMPT-1", "EDIT-1", "REPLY-1", "PROMPT-2", "EDIT-2"]
    assert sorted(said, key=sent.index) == said
    assert [sent.count(words) for words in ("PROMPT-0", "REPLY-1", "You work unattended")] == [1, 1, 1]


@pytest.mark.parametrize("cli", ["codex", *SLOW])
@pytest.mark.parametrize("access", ["none", "read"])
def test_a_call_has_its_own_access_and_schema_and_not_the_recorded_ones(new_call, mock, cli, access):
    first = new_call(cli, write_step(cli, "a.txt", "A"), Step(text="FIRST-REPLY"))
    run_call(first, CallMonitor())
    schema = {"type": "object", "properties": {"verdict": {"type": "string"}}, "required": ["verdict"]}
    steps = (
        write_step(cli, "b.txt", "B"),
        shell_step(cli, "sh -c 'touch c.txt'"),
        Step(text='{"verdict": "ok"}'),
    )
    call = new_call(cli, *steps, access=access, schema=schema, conversation=conversation(first))

    result = run_call(call, CallMonitor())

    assert json.loads(result.text) == {"verdict": "ok"}, result.message
    assert [path.name for path in first.cwd.iterdir()] == ["a.txt"] and not (call.cwd / "b.txt").exists()
    assert access == "read" or not (call.cwd / "c.txt").exists()
    body = mock.model_requests[0]["body"]
    assert "FIRST-REPLY" in json.dumps(body) and write_step(cli, "", "").tool not in tools_offered(body)
    assert ("verdict" in json.dumps(body)) == (cli != "opencode")


@pytest.mark.parametrize("cli", CLIS)
@pytest.mark.parametrize("content", [b"", b"garbage\n", b'{"type": "user"', b"{}\n", b"\xff\n[]\n"])
def test_a_damaged_conversation_is_refused_before_anything_is_paid(new_call, mock, cli, content):
    name = {"codex": "thread.jsonl", "gemini": "chat.jsonl", "opencode": "messages.jsonl"}[cli]
    call = new_call(cli, Step(text="Hello."), access="none", conversation={name: content})

    result = run_call(call, CallMonitor())

    assert (result.error_class, conversation(call), mock.model_requests) == ("bad_invocation", {}, [])
    assert "damaged" in result.message


@pytest.mark.parametrize("cli", ["codex", *SLOW])
def test_a_conversation_that_the_vendor_refuses_is_not_added_to(new_call, cli):
    run_call(first := new_call(cli, Step(text="Hello."), access="none"), CallMonitor())
    error = {"message": "Invalid value in the history.", "type": "invalid_request_error", "code": 400}
    refusal = Step(status=400, body={"error": error})
    call = new_call(cli, refusal, access="none", conversation=conversation(first))

    assert (run_call(call, CallMonitor()).error_class, conversation(call)) == ("bad_invocation", {})


def test_codex_repeats_its_last_request_exactly_and_goes_on_after_compacting(new_call, mock):
    full = replace(shell_step("codex", "echo FORGOTTEN"), fresh=900_000)
    steps = full, Step(text="THE-SUMMARY"), shell_step("codex", "echo KEPT"), Step(text="Done.")
    first = new_call("codex", *steps, prompt="THE-TASK")
    monitor = CallMonitor()
    assert run_call(first, monitor).text == "Done."
    assert monitor.usage.input_tokens == 900_000 + 3 * FRESH
    before = mock.model_requests[-1]["body"]

    for model in ({}, {"model_id": "another-providers"}):
        call = new_call("codex", Step(text="Again."), model=model, conversation=conversation(first))
        assert run_call(call, CallMonitor()).text == "Again."
        (body,) = (request["body"] for request in mock.model_requests)
        sent = json.dumps(body)
        assert "THE-SUMMARY" in sent and "KEPT" in sent and "FORGOTTEN" not in sent
        assert (sent.count("You work unattended"), body["prompt_cache_key"]) == (
            1,
            before["prompt_cache_key"],
        )
        assert (body["input"][: len(before["input"])] == before["input"]) == (not model)


@pytest.mark.parametrize(
    ("cli", "during"),
    [
        ("codex", "a command"),
        ("codex", "a reply"),
        ("gemini", "a reply"),
        pytest.param("gemini", "a command", marks=pytest.mark.soak),
        pytest.param("opencode", "a command", marks=pytest.mark.soak),
        pytest.param("opencode", "a reply", marks=pytest.mark.soak),
    ],
)
def test_what_is_there_after_a_stop_holds_every_paid_turn(new_call, mock, cli, during):
    if during == "a command":
        saved = stopped_in_a_command(new_call, cli)[1]
    else:
        steps = write_step(cli, "a.txt", "FIRST-EDIT"), write_step(cli, "b.txt", "BEGUN")
        first, monitor = new_call(cli, *steps, Step(text="Hal", cut="hang"), prompt="THE-TASK"), CallMonitor()
        with ThreadPoolExecutor() as pool:
            pool.submit(run_call, first, monitor)
            try:
                until(lambda: len(mock.model_requests) == 3)
            finally:
                monitor.stop()
        saved = conversation(first)

    result = run_call(new_call(cli, Step(text="Done."), prompt="GO-ON", conversation=saved), CallMonitor())

    sent, said = json.dumps(mock.model_requests[0]["body"]), ["THE-TASK", "FIRST-EDIT", "BEGUN", "GO-ON"]
    assert (result.text, sorted(said, key=sent.index)) == ("Done.", said)
    assert "turn_aborted" not in sent


def test_in_codexs_own_sandbox_no_right_of_an_earlier_call_holds(new_call, mock, tmp_path):
    """In our sandbox, codex itself is allowed everything, and records that."""
    run_call(first := new_call("codex", Step(text="Hello.")), CallMonitor())
    server = {"command": [sys.executable, str(ROOT / "tests/support/mcp_notes.py"), str(tmp_path / "log")]}
    saved = conversation(first)
    for _ in range(2):  # Once after another setup, and once after its own.
        steps = shell_step("codex", f"touch inside {tmp_path}/outside; echo RAN-$((1+1))"), Step(text="Done.")
        model = {"mcp_servers": {"notes": server}}
        call = new_call("codex", *steps, model=model, conversation=saved)

        assert run_call(call, CallMonitor()).text == "Done."

        assert "RAN-2" in json.dumps(mock.model_requests[-1]["body"]["input"][-1])
        assert ((call.cwd / "inside").exists(), (tmp_path / "outside").exists()) == (True, False)
        saved = conversation(call)


@pytest.mark.parametrize(
    ("script", "error_class"),
    [
        ('[ "$2" = resume ] && shift 3 && set -- exec "$@"', "bad_invocation"),
        ('set -- "$@" -c model_verbosity=low', None),
    ],
    ids=["starts another thread", "adds settings"],
)
def test_a_codex_behind_a_wrapper_goes_on_or_is_stopped(new_call, mock, tmp_path, script, error_class):
    run_call(first := new_call("codex", Step(text="FIRST-REPLY"), access="none"), CallMonitor())
    (wrapper := tmp_path / "codex").write_text(
        f'#!/bin/sh\n[ "$1" = exec ] && {script}\nexec {executable("codex")} "$@"\n'
    )
    wrapper.chmod(0o755)
    model = {"executable": str(wrapper)}
    call = new_call("codex", Step(text="Done."), model=model, access="none", conversation=conversation(first))

    result = run_call(call, CallMonitor())

    assert (result.error_class, bool(conversation(call))) == (error_class, not error_class), result.message
    assert all(tools_offered(request["body"]) == [] for request in mock.model_requests)


@pytest.mark.soak
@pytest.mark.parametrize("cli", CLIS)
def test_a_long_conversation_keeps_every_turn_in_order(new_call, mock, cli):
    """gemini holds only its last 50 messages in memory."""
    saved, said = {}, []
    for part in range(3):
        lines = [f"EDIT-{part}-{turn}-END" for turn in range(27 if part < 2 else 0)]
        steps = [write_step(cli, f"{line.lower()}.txt", line) for line in lines]
        call = new_call(cli, *steps, Step(text="Done."), prompt=f"PROMPT-{part}", conversation=saved)
        assert run_call(call, CallMonitor()).text == "Done."
        saved, said = conversation(call), [*said, f"PROMPT-{part}", *lines]

    assert sorted(said, key=json.dumps(mock.model_requests[-1]["body"]).index) == said
