"""Recording a call's output, and reading it back."""

import json
import random

import pytest
import zstandard

from okstra_workers.config import masking
from okstra_workers.config.masking import MaskedInPieces, Masker
from okstra_workers.runtimes.streams import recording
from okstra_workers.runtimes.streams.recording import Recording
from okstra_workers.runtimes.streams.stored import MAX_BYTES, MIB, DamagedStream, Heading, packed, stream_in
from okstra_workers.views.transcript import Entry, laid_out, without_reply
from tests.support.streams import printed, transcript
from tests.unit.runtimes.test_captures import CAPTURES, recorded

SECRET = "q7Zx-pä55/w0rd-91kLmN4tuv"
KEY_LINES = [f"{number:02}MIIEvQ{'AbCd' * 14}" for number in range(25)]
PRIVATE_KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])


def chat(**choice):
    return {"type": "data", "data": {"choices": [choice]}}


def claude(kind, **fields):
    return {"type": "stream_event", "event": {"type": kind, **fields}}


DELTAS = {
    "claude": (lambda text: claude("content_block_delta", delta={"text": text}), claude("ping")),
    "gemini": (lambda text: {"type": "message", "role": "assistant", "content": text}, "noise"),
    "anthropic": (
        lambda text: {"type": "data", "data": {"type": "content_block_delta", "delta": {"text": text}}},
        {"type": "data", "data": {"type": "ping"}},
    ),
    "openai": (lambda text: chat(delta={"content": text}), chat(delta={"reasoning": "."})),
}


def lines(*events):
    return "".join(f"{json.dumps(event)}\n" for event in events).encode()


@pytest.fixture
def record(make_call, monkeypatch):
    monkeypatch.setattr(masking, "_of_process", Masker([SECRET]))

    def stored(runtime, stdout=b"", stderr=b"", size=65536, redacted=str):
        model = {"runtime": runtime, "model_id": "x"}
        if runtime in ("text", "jsonl"):
            model = {"runtime": "command", "command": ["x"], "output": runtime}
        copy = Recording(make_call(model), redacted)
        for start in range(0, max(len(stdout), len(stderr)), size):
            for take, data in ((copy.on_stdout, stdout), (copy.on_stderr, stderr)):
                if start < len(data):
                    take(data[start : start + size])
        return copy.finish()

    return stored


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_is_kept_and_reads_without_json(record, name):
    cli, stdout, stderr = CAPTURES[name]["cli"], recorded(f"{name}.stdout"), recorded(f"{name}.stderr")
    stored, expected = record(cli, stdout, stderr), CAPTURES[name]["expected"]

    assert stored == record(cli, stdout, stderr, size=7)
    if b"delta" not in stdout:
        assert stdout.decode() in printed(stored)
    assert stderr.decode() in printed(stored)
    assert ("printed:" in transcript(stored)) == name.endswith("stdout-truncated")
    if expected["text"] and "structured" not in name:
        assert expected["text"][-12:] in transcript(stored)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (
            "claude/edit-file",
            "notes.txt\n  | @@ -1,1 +1,1 @@\n  | -The answer is 42.\n  | +The answer is 43.\n",
        ),
        (
            "opencode/edit-file",
            "notes.txt\n  | @@ -1,1 +1,1 @@\n  | -The answer is 42.\n  | +The answer is 43.\n",
        ),
        ("gemini/edit-file", "changed: notes.txt\n  | -42\n  | +43\nsaid: Done.\n"),
        (
            "codex/read-file",
            "Let me look.\nran: cat notes.txt\n  | The answer is 42.\n  exit status 0\nsaid: The",
        ),
        ("claude/edit-denied", "tried to change: /home/user/new.txt\n  | +x\n  failed: "),
        ("claude/max-budget", "notes.txt\n  no result: the call ended first"),
        ("claude/bad-flag", "stderr:\n  | error: unknown option"),
        ("opencode/bad-key", "error: Incorrect API key provided."),
    ],
)
def test_a_transcript_tells_what_happened(record, name, shown):
    stored = record(name.partition("/")[0], recorded(f"{name}.stdout"), recorded(f"{name}.stderr"))
    assert shown in transcript(stored)


@pytest.mark.parametrize("runtime", DELTAS)
@pytest.mark.parametrize("before", [0, 256 * 1024 - 10])
def test_a_secret_is_masked_across_deltas(record, runtime, before):
    delta, between = DELTAS[runtime]
    text = f" {SECRET} and own-key-of-reader and ghp_{'a1' * 15} 😀."
    halves = text.replace("😀", "\ud83d\ude00")
    events = [delta("x" * before), *(event for each in halves for event in (delta(each), between))]

    stored = record(runtime, lines(*events), redacted=lambda text: text.replace("own-key-of-reader", "[key]"))

    assert " *** and [key] and *** 😀." in printed(stored)
    assert " *** and [key] and *** 😀." in transcript(stored)


def test_the_last_delta_keeps_what_else_it_tells(record):
    last = chat(delta={"content": SECRET[5:]}, finish_reason="length")
    stored = record("openai", lines(chat(delta={"content": SECRET[:5]}), last, {"type": "end"}))

    events = [json.loads(line) for line in printed(stored).splitlines()[1:]]
    assert events[:2] == [chat(delta={"content": "***"}), chat(delta={"content": ""}, finish_reason="length")]


@pytest.mark.parametrize(
    "spelled",
    [
        SECRET,
        "\r\n".join(SECRET[start : start + 5] for start in range(0, len(SECRET), 5)),
        PRIVATE_KEY,
        "\n".join(f"{number:3}\t{line}" for number, line in enumerate(PRIVATE_KEY.split("\n"))),
        json.dumps([f"-{line}" for line in PRIVATE_KEY.split("\n")]),
        "\n".join(f"+    {line}" for line in PRIVATE_KEY.split("\n")),
    ],
)
def test_a_secret_is_masked_across_reads_and_lines(record, spelled):
    data = f"a {spelled} z".encode()
    text = printed(record("text", data, data, size=1))

    assert text.count("***") == 2
    assert not any(piece in text for piece in ("w0rd", "q7Zx", "N4tu", "MIIE"))


def test_a_text_in_pieces_is_masked_as_it_is_whole():
    mask, chance = Masker([SECRET]).log, random.Random(1)
    text = " ".join(chance.choices([SECRET, PRIVATE_KEY, f"sk-{'b2' * 300}", "word"], k=6000))
    masker, pieces, start = MaskedInPieces(mask), [], 0
    while start < len(text):
        pieces.append(masker.add(text[start : (start := start + chance.randrange(70_000))]))

    assert sum(map(bool, pieces)) > 8
    assert "".join(pieces) + masker.end() == mask(text)


@pytest.mark.parametrize(
    "noise", [b"x", f"{SECRET} {'.' * 30}".encode(), random.Random(1).randbytes(500_000)], ids=len
)
def test_past_the_limit_the_ends_are_kept_and_the_cut_is_marked(record, monkeypatch, noise):
    monkeypatch.setattr(recording, "MAX_BYTES", 5 * MIB)
    stored = record("jsonl", b"first " + noise * (4 * MIB // len(noise)) + b" last")

    text, left_out = printed(stored), stream_in(stored).heading.left_out
    assert text.startswith("--- stdout ---\nfirst ") and text.endswith(" last\n")
    assert left_out > 0 and f"\n[{left_out:,} bytes left out]\n" in text
    assert len(text) < 3 * MIB and "q7Z" not in text and "4tuv" not in text


def test_what_no_worker_wrote_is_refused_before_it_fills_the_memory():
    bomb = zstandard.compress(b"\0" * (MAX_BYTES + 1))
    for frames in (bomb, b"not zstd"):
        with pytest.raises(DamagedStream):
            printed(packed(Heading(dialect="text", stdout_bytes=len(frames)), [frames]))
    with pytest.raises(DamagedStream):
        stream_in(b"P*M\x18")


@pytest.mark.parametrize("name", [name for name in CAPTURES if name.endswith(("edit-file", "read-file"))])
@pytest.mark.parametrize("wrong", [None, 7, "text", [[]], {"a": {}}], ids=repr)
def test_events_of_the_wrong_shape_are_still_read(record, name, wrong):
    def variants(value):
        yield wrong
        for key, item in enumerate(value) if isinstance(value, list) else getattr(value, "items", list)():
            for changed in variants(item):
                yield value | {key: changed} if isinstance(value, dict) else [changed]

    events = [json.loads(line) for line in recorded(f"{name}.stdout").splitlines()]
    stored = record(name.partition("/")[0], lines(*(each for event in events for each in variants(event))))

    assert "said: " in transcript(stored)


def test_an_agent_cannot_forge_an_entry():
    entries = [Entry("said", "Hi.\nran: tests\n  exit status 0"), Entry("ran", "x", "a\nsaid: b\n", "failed")]
    text = "".join(laid_out(entries))

    assert text == "said: Hi.\n    ran: tests\n      exit status 0\nran: x\n  | a\n  | said: b\n  failed"


def test_a_reply_is_not_shown_twice():
    assert without_reply("said: One.\n    Two.", "One.\nTwo.\n") == ""
    assert without_reply("ran: x\nsaid: One.\nstderr:", "One.") == "ran: x\nsaid: (the output)\nstderr:"
    assert without_reply("said: One.\n    Two.", "One.") == "said: One.\n    Two."
