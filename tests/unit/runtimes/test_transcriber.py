"""A transcript that is written while its call runs."""

import random
from functools import partial
from textwrap import indent

import pytest

from okstra_workers.config import masking
from okstra_workers.config.masking import MaskedSoFar, Masker, masked_stream
from okstra_workers.runtimes.streams import transcriber as module
from okstra_workers.runtimes.streams.catalog import DIALECTS
from okstra_workers.runtimes.streams.transcriber import Transcriber
from okstra_workers.service.stored_entries import WINDOW_BYTES, window
from okstra_workers.store.transcript_pages import CHANGED_BYTES, Index
from tests.support.streams import entries_of, laid_out, so_far, transcript
from tests.unit.runtimes.test_captures import CAPTURES, recorded
from tests.unit.runtimes.test_streams import DELTAS, PRIVATE_KEY, SECRET, lines, record  # noqa: F401

PHRASE = "correct horse 7 battery staple"
SECRETS = {
    "value": SECRET,
    "with spaces": PHRASE,
    "wrapped": f"{SECRET[:9]}\n{SECRET[9:20]}\n{SECRET[20:]}",
    "wrapped twice": f"{SECRET[:5]}\\n{SECRET[5:12]}\n{SECRET[12:]}",
    "its opening": PHRASE[:18],
    "its end": PHRASE[9:],
    "token": f"ghp_{'a1' * 15}",
    "bearer": f"Bearer {'b2' * 10}",
    "password": "https://user:pa55word@host",
    "key": PRIVATE_KEY,
    "indented key": indent(PRIVATE_KEY, "    "),
}


@pytest.fixture(autouse=True)
def _secrets(monkeypatch):
    monkeypatch.setattr(masking, "_of_process", Masker([SECRET, PHRASE]))


def transcriber(dialect):
    return Transcriber(DIALECTS[dialect](), masked_stream, "/work")


def tell(writer, *events):
    writer.on_stdout(lines(*events).decode())
    return so_far(writer)


def use(name, command):
    block = {"type": "tool_use", "id": name, "name": "Bash", "input": {"command": command}}
    return {"type": "assistant", "message": {"content": [block]}}


def result(name, output):
    return {
        "type": "user",
        "message": {"content": [{"type": "tool_result", "tool_use_id": name, "content": output}]},
    }


def in_pieces(text, sizes):
    masker, shown, start = MaskedSoFar(masked_stream), "", 0
    while start < len(text):
        masker.add(text[start : (start := start + next(sizes))])
        shown += masker.settled()
    return shown + masker.end()


@pytest.mark.parametrize("name", SECRETS)
def test_a_text_that_is_read_while_it_is_written_is_masked_as_if_it_came_whole(name):
    for seed in range(40):
        chance = random.Random(seed)
        secrets = [SECRETS[name], *chance.choices(list(SECRETS.values()), k=chance.randrange(3))]
        around = [" now, or ", "\n", "=", f" {'x' * chance.randint(100, 130)} "]
        text = "".join(chance.choice(around) + secret + chance.choice(" \n") for secret in secrets)
        sizes = iter(
            partial(chance.randint, 1 + len(text) // 500, chance.choice([1, 5, 40]) + len(text) // 50), 0
        )

        assert "***" in masked_stream(text)
        assert in_pieces(text, sizes) == masked_stream(text), seed


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize("field", ["old_string", "new_string"])
def test_a_secret_is_masked_in_the_diff_of_an_edit(name, field):
    edit = {"tool_name": "replace", "parameters": {"file_path": "a", field: SECRETS[name]}}
    shown = tell(
        transcriber("gemini"), {"type": "tool_use", **edit}, {"type": "tool_result", "status": "success"}
    )

    assert shown[:-1].count("\n") == 1 and shown.endswith(masked_stream(SECRETS[name]))


@pytest.mark.parametrize("before", [-25, -10, -3, 0])
@pytest.mark.parametrize("name", ["value", "token"])
def test_an_endless_word_is_shown_and_a_secret_at_its_cut_is_masked(name, before):
    margin = MaskedSoFar.MARGIN
    text = ("." * (2 * margin + before) + SECRETS[name]).ljust(9 * margin, ".")

    assert in_pieces(text, iter(lambda: 3 * margin, 0)) == masked_stream(text)
    (masker := MaskedSoFar(masked_stream)).add(text)
    assert len(masker.settled()) > 7 * margin


@pytest.mark.parametrize("dialect", DELTAS)
def test_words_show_as_they_come_and_a_secret_never(dialect):
    writer, (delta, _) = transcriber(dialect), DELTAS[dialect]

    assert tell(writer, delta("Let me "), delta("loo")) == "said: Let me "
    assert writer.action == "said: Let me"
    for character in f"k at {SECRET} \ud83d\ude00":
        assert SECRET[:2] not in tell(writer, delta(character))
    writer.end()
    assert so_far(writer) == "said: Let me look at *** 😀"


def test_a_text_of_claude_is_not_repeated_when_it_comes_whole():
    writer, (delta, _) = transcriber("claude"), DELTAS["claude"]
    whole = {"type": "assistant", "message": {"content": [{"type": "text", "text": "One two three."}]}}

    tell(writer, delta("One two"))
    assert tell(writer, whole, whole) == "said: One two three.\nsaid: One two three."


@pytest.mark.parametrize("name", CAPTURES)
def test_a_capture_reads_as_its_stream_does(record, name):  # noqa: F811
    cli, stdout = CAPTURES[name]["cli"], recorded(f"{name}.stdout")
    writer = transcriber(cli)
    writer.on_stdout(stdout.decode())
    writer.end()

    assert so_far(writer) == transcript(record(cli, stdout))


def test_a_command_shows_when_it_starts_and_its_output_when_it_comes():
    writer = transcriber("claude")

    assert tell(writer, use("1", f"pytest\n -k {SECRET}")) == "ran: pytest\n     -k ***"
    assert (writer.action, writer.work_seen) == ("ran: pytest -k ***", None)
    assert tell(writer, result("1", "1 passed")).endswith("-k ***\n  | 1 passed\n  exit status 0")
    tell(writer, use("2", "a"), use("3", "b"))
    assert tell(writer, result("2", "A")).endswith("ran: a\nran: b\nran: a\n  | A\n  exit status 0")
    writer.end()
    shown, _, _ = window(entries_of(writer.since(Index())), 0, None)
    assert [entry.started for entry in shown] == [False, True, True, False, False]
    assert (shown[0].body, shown[-1].ending) == ("1 passed", "no result: the call ended first")


@pytest.mark.parametrize("line", ["<", "😀", "\x1b[2J\n", "word " * 50 + "\n"])
def test_windows_are_bounded_and_hold_a_huge_entry_once_in_either_direction(line):
    writer, output = transcriber("claude"), line * (150_000 // len(line))
    whole = tell(writer, use("1", "x" * 9000), result("1", output))
    entries, forward, backward, end = entries_of(writer.since(Index())), [], [], 0
    while end < len(entries):
        shown, _, end = window(entries, end, None)
        assert 0 < sum(len((each.subject + each.body).encode()) for each in shown) <= WINDOW_BYTES
        forward += shown
    while end:
        shown, end, _ = window(entries, None, end)
        backward[:0] = shown

    assert laid_out(forward) == laid_out(backward) == whole
    assert "".join(entry.body for entry in forward) == output
    assert len(writer.action) == 120


def test_a_flood_on_stderr_is_cut_with_a_word_and_the_rest_goes_on(monkeypatch):
    monkeypatch.setattr(module, "MAX_BYTES", 1_000_000)
    writer = transcriber("text")
    for _ in range(100):
        writer.on_stderr("noise\n" * 10_000)
    writer.on_stdout("The reply.")
    writer.end()

    assert len(shown := so_far(writer)) < 2_000_000
    assert shown.count("The rest of stderr is left out") == 1 and shown.endswith("said: The reply.")


def test_a_fault_of_its_own_ends_the_transcript_and_not_the_call():
    writer = Transcriber(DIALECTS["jsonl"](), lambda text: 1 / 0)

    assert "could not be written" in tell(writer, {"type": "read", "path": "a"})
    assert tell(writer, {"type": "read", "path": "b"}).count("warning") == 1


def test_changed_files_are_masked_bounded_and_the_action_of_a_command():
    writer = transcriber("text")
    writer.note_changed([f"{SECRET}/{number}" for number in range(5000)])
    index = writer.since(Index()).index

    assert (index.changed[0], index.changed_count, writer.action) == ("***/0", 5000, "changed: ***/4999")
    assert len("".join(index.changed)) < CHANGED_BYTES
