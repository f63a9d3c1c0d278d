"""Recorded output of the real CLIs, read as a call would read it."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from okstra_workers.process.supervisor import Ending, Outcome
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.runtimes.catalog import runtime_of
from okstra_workers.runtimes.runner import result_of

FOLDER = Path(__file__).parent / "captures"
CAPTURES = {
    f"{row['cli']}/{row['scenario']}": row
    for row in json.loads((FOLDER / "manifest.json").read_text())["captures"]
}

# The output cannot tell these. Live calls learn them elsewhere: see test_gemini_and_opencode.py.
UNDETECTABLE = (
    "gemini/max-tokens",
    "gemini/refusal",
    "gemini/retried-duplicate-text",
    "opencode/unknown-model",
)
EDITS = ("codex/edit-file", "gemini/edit-file", "opencode/edit-file")
BROKEN_OFF = ("gemini/dropped", "gemini/loop-detected", "gemini/sigterm")  # Its zeros are no count.


def recorded(name):
    path = FOLDER / name
    return path.read_bytes() if path.exists() else b""


@pytest.fixture
def replay(make_call, checkout, monkeypatch):
    now = time.time()
    monkeypatch.setattr("okstra_workers.runtimes.failures.time", SimpleNamespace(time=lambda: now))

    def read(name, chunk_size=65536):
        capture = CAPTURES[name]
        schema = {"type": "object"} if "structured" in name else None
        call = make_call({"runtime": capture["cli"], "model_id": "x"}, access="read", schema=schema)
        reader = runtime_of(call.model).reader(call, CallMonitor())
        stdout = recorded(f"{name}.stdout").replace(b"/workspace", bytes(checkout))
        for start in range(0, len(stdout), chunk_size):
            reader.on_stdout(stdout[start : start + chunk_size])
        reader.on_stderr(recorded(f"{name}.stderr"))
        reader.on_end()
        return result_of(
            reader, Outcome(Ending.EXITED, capture["exit_code"], stderr=recorded(f"{name}.stderr").decode())
        )

    return read


def test_every_capture_is_in_the_manifest():
    assert {f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*")} == set(CAPTURES)


@pytest.mark.parametrize("name", [name for name in CAPTURES if name not in UNDETECTABLE])
def test_a_capture_reads_as_its_manifest_expects(replay, name):
    expected, result = CAPTURES[name]["expected"], replay(name)

    assert result == replay(name, chunk_size=7)
    assert result.error_class == expected["error_class"]
    assert bool(result.message) == bool(expected["error_class"])
    if text := expected["text"] or expected.get("partial_text"):
        assert result.text == text
    inside = [
        path.removeprefix("/workspace/") for path in expected["files_read"] if path.startswith("/workspace/")
    ]
    edited = ["notes.txt"] if name in EDITS else []
    assert (result.files_read or []) == inside + edited
    if (usage := expected["usage"]) is None:
        assert result.usage is None or not result.usage.complete
    else:
        if name.startswith(("gemini", "opencode")):  # They state no cost, and a list price may change.
            usage = usage | {"cost_usd": result.usage.cost_usd}
        assert result.usage.model_dump(by_alias=False) == {
            "input_tokens": usage["input_uncached"],
            "cached_input_tokens": usage["cache_read"],
            "cache_write_tokens": usage["cache_write"],
            "output_tokens": usage["output"],
            "cost_usd": usage.get("cost_usd"),
            "complete": name not in BROKEN_OFF,
        }


@pytest.mark.parametrize("name", UNDETECTABLE)
def test_a_capture_that_hides_its_fault_is_no_plain_success(replay, name):
    result = replay(name)

    assert result.error_class or "may have been cut short" in result.notices[0]


def test_a_usage_limit_says_when_it_resets(replay):
    assert replay("claude/usage-limit").retry_at == 1798193221
    assert replay("codex/usage-limit").retry_at is not None
    assert replay("gemini/rate-limit").retry_at is not None
    assert replay("opencode/rate-limit").retry_at is not None
