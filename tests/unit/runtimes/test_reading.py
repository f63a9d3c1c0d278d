"""The pure readers: reset times, shell commands, and events of the wrong shape."""

import json
from datetime import datetime

import pytest

from okstra_workers.process.supervisor import Ending, Outcome
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import runtime_of
from okstra_workers.runtimes.failures import reset_time_in
from okstra_workers.runtimes.runner import result_of
from okstra_workers.runtimes.shell_reads import files_shown
from tests.unit.runtimes.test_captures import recorded


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2026-12-25T12:00:30")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Please try again in 2s.", NOW + 2),
        ("try again in 1m30.5s", NOW + 90.5),
        ("try again in 250ms", NOW + 0.25),
        ("Try again in 4 days 2 hours and 5 minutes.", NOW + 4 * 86400 + 7500),
        ("or try again at 3:08 PM.", at("2026-12-25T15:08")),
        ("or try again at 12:10 AM.", at("2026-12-26T00:10")),
        ("or try again at 12:00 PM.", NOW + 60),
        ("try again at Jan 2nd, 2027 9:05 AM.", at("2027-01-02T09:05")),
        ("resets Jan 3 at 5pm (Asia/Tokyo)", at("2027-01-03T17:00+09:00")),
        ("resets Dec 27, 10:07am (UTC)", at("2026-12-27T10:07Z")),
        ("usage limit reached|1798193221", 1798193221),
        ("resets at 2026-12-26T01:00:00Z.", at("2026-12-26T01:00Z")),
        ("You will regain access on 2027-01-01 at 00:00 UTC.", at("2027-01-01T00:00Z")),
        ("Your limit will reset at 2026-12-26 08:15:30", at("2026-12-26T08:15:30")),
        ("resets on 2027-01-01T00:00:00+02:00", at("2027-01-01T00:00+02:00")),
        ("resets Jan 3 (Europe/Paris)", at("2027-01-03T00:00+01:00")),
        ("Resets on Friday, 1 January 2027 at 9am", at("2027-01-01T09:00")),
        ("resets Mon 9am", at("2026-12-28T09:00")),
        ("resets Friday at 9am", at("2027-01-01T09:00")),
        ("resets tomorrow at 3pm", at("2026-12-26T15:00")),
        ("Try again later: it resets monthly, and resets Feb 30", None),
        ("try again at 99:99", None),
        ("retry 3 of 5 failed; try again later", None),
    ],
)
def test_a_reset_time_is_read_from_prose(message, expected):
    assert reset_time_in(message, NOW) == expected


@pytest.mark.parametrize(
    ("script", "shown"),
    [
        ("nl -ba notes.txt | sed -n 1,20p", ["notes.txt"]),
        ("pwd && ls -la; head -5 notes.txt", ["notes.txt"]),
        ("rg -n answer .", ["./notes.txt"]),
        ("wc -l notes.txt | sort", []),
        ("cat notes.txt *.py", None),
        ("cat notes.txt $(ls)", None),
        ("cd src && cat app.py", None),
        ("python3 show.py", None),
        ("find . -exec cat {} +", None),
        ('cat "unclosed', None),
        ("cat " + "x" * 5000, None),
    ],
)
def test_a_shell_command_shows_its_reads_or_is_unknown(checkout, script, shown):
    files, is_all = files_shown(f"/bin/bash -lc '{script}'", "./notes.txt:1:The answer is 42.\n", checkout)
    assert (files if is_all else None) == shown


@pytest.mark.parametrize("script", ["pytest -q; cat src/app.py", "cd src && head app.py && make"])
def test_what_a_plain_command_shows_counts_beside_one_that_may_show_anything(checkout, script):
    (checkout / "src").mkdir()
    (checkout / "src/app.py").touch()
    assert files_shown(script, "", checkout) == (["src/app.py"], False)


def with_one_wrong_value(value):
    yield from (None, -1, "\ud800", [[]], {"a": {}})
    if isinstance(value, dict):
        yield from (value | {key: wrong} for key in value for wrong in with_one_wrong_value(value[key]))
    elif isinstance(value, list) and value:
        yield from ([wrong, *value[1:]] for wrong in with_one_wrong_value(value[0]))


def result_after(call, events):
    reader = runtime_of(call.model).reader(call, CallMonitor())
    for event in events:
        reader.on_stdout(json.dumps(event).encode() + b"\n")
    return result_of(reader, Outcome(Ending.EXITED, 0))


@pytest.mark.parametrize(
    "name", ["claude/read-file", "claude/usage-limit", "codex/read-file", "codex/usage-limit"]
)
def test_an_event_of_the_wrong_shape_still_gives_a_storable_result(make_call, name, monkeypatch):
    monkeypatch.setattr("okstra_workers.runtimes.spending.list_cost", lambda *_: None)
    call = make_call({"runtime": name.partition("/")[0], "model_id": "x"})
    events = [json.loads(line) for line in recorded(f"{name}.stdout").splitlines()]
    for index, event in enumerate(events):
        for wrong in with_one_wrong_value(event):
            result = result_after(call, [*events[:index], wrong, *events[index + 1 :]])
            assert result.text or result.error_class
            assert result.model_validate_json(result.model_dump_json()) == result


def test_claudes_api_error_fails_the_call_even_with_exit_code_0(make_call):
    events = [json.loads(line) for line in recorded("claude/overloaded.stdout").splitlines()]
    result = result_after(make_call({"runtime": "claude"}), events)
    assert (result.error_class, result.text) == ("overloaded", "")


def test_claudes_stall_timer_rests_while_the_model_thinks(make_call):
    call = make_call({"runtime": "claude"})
    reader = runtime_of(call.model).reader(call, CallMonitor())

    def timer_after(**event):
        reader.on_stdout(json.dumps({"type": "stream_event", "event": event}).encode() + b"\n")
        return reader.stall_seconds

    assert timer_after(type="content_block_start", content_block={"type": "thinking"}) is None
    assert timer_after(type="content_block_stop") == 360


def test_openais_stall_timer_waits_for_a_reasoning_models_first_words(make_call):
    call = make_call({"runtime": "openai", "model_id": "m", "effort": "high"})
    reader = runtime_of(call.model).reader(call, CallMonitor())
    assert reader.stall_seconds is None
    reader.on_event({"type": "data", "data": {"choices": [{"delta": {"content": "Hi"}}]}})
    assert reader.stall_seconds == 360


def test_text_deltas_count_by_their_text(make_call):
    call = make_call({"runtime": "claude"})

    def overflows(text, count):
        reader = runtime_of(call.model).reader(call, CallMonitor())
        event = {"type": "stream_event", "uuid": "u" * 1000, "event": {"delta": {"text": text}}}
        reader.on_stdout((json.dumps(event) + "\n").encode() * count)
        return reader.overflowed

    assert not overflows("a", 5000)
    assert overflows("a" * 1000, 5000)
