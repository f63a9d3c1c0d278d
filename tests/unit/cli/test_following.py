from okstra_workers.cli.following import Lines
from okstra_workers.model.transcript import Transcript, TranscriptEntry
from tests.support.records import attempt


def window(name, *entries, run_id="r1", total=9, **record):
    call = attempt(attempt_id=f"id-{name}", packet_id=name, **record)
    entries = [TranscriptEntry(**entry) for entry in entries]
    return Transcript(run_id=run_id, attempt_id=call.attempt_id, attempt=call, entries=entries, total=total)


def printed(*windows):
    lines = Lines("r1")
    return "".join(piece for each in windows for piece in lines.of(each))


def test_a_call_is_named_again_after_another_came_between():
    assert printed(
        window("a", {"verb": "ran", "subject": "pytest", "started": True}),
        window("a", {"verb": "ran", "body": "\x1b[32mone\x1b[m\x1b[K\n", "continues": True}),
        window("b", {"verb": "said", "subject": "Hel"}, run_id="r1.7", mode="corrective"),
        window("b", {"verb": "said", "subject": "lo", "continues": True}),
        window("a", {"verb": "ran", "body": "two\n", "ending": "exit status 1", "continues": True}),
        window("a", total=0, status="failed", error_class="crashed", message="It broke."),
    ).split("\n") == [
        "=== a on fast, attempt id-a",
        "ran: pytest",
        "  | one",
        "=== item 7: b (corrective) on fast, attempt id-b",
        "said: Hello",
        "=== a on fast, attempt id-a",
        "ran: pytest",
        "  | two",
        "  exit status 1",
        "ended: crashed; 1m 15s; tokens unknown; cost unknown",
        "  | It broke.",
        "",
    ]


def test_no_text_of_an_agent_begins_a_line():
    text = printed(
        window("a", {"verb": "ran", "subject": "x\n=== forged", "started": True}),
        window("a", {"verb": "ran", "subject": "ran: forged", "started": True, "continues": True}),
    )
    assert [line for line in text.splitlines()[1:] if not line.startswith(" ")] == ["ran: x"]
