import io

import pytest
from rich.console import Console

from okstra_workers.cli.live import LiveView
from okstra_workers.model.calls import Usage
from okstra_workers.model.receipt import Event, RoleRecord, RunningCall
from okstra_workers.views.ending import ending
from okstra_workers.views.run import RunView
from okstra_workers.views.text import models_text, status_text
from tests.support.records import START, attempt, packet, receipt, summary


def ending_of(run):
    return ending(RunView(run))


def total_row(*usages):
    text = ending_of(receipt(attempts=[attempt(usage=usage) for usage in usages]))
    return next(line.split()[2:] for line in text.split("\n") if line.startswith("total"))


def test_unknown_use_is_never_shown_as_zero():
    priced = Usage(input_tokens=1200, output_tokens=50, cost_usd=0.02)
    assert total_row(None) == ["unknown"] * 5
    assert total_row(priced) == ["1,200", "0", "0", "50", "$0.02"]
    assert total_row(priced, None) == ["1,200+", "unknown", "unknown", "50+", "$0.02+"]
    assert total_row(priced, Usage(output_tokens=1)) == ["1,200", "0", "0", "51", "$0.02+"]


@pytest.mark.parametrize(
    ("usage", "warned"),
    [
        (Usage(input_tokens=1001, output_tokens=10), True),
        (Usage(input_tokens=1000, output_tokens=10), False),
        (Usage(cached_input_tokens=9000, output_tokens=10), False),
        (Usage(input_tokens=9000, complete=False), False),
    ],
)
def test_a_call_with_over_100_times_its_output_in_uncached_input_is_flagged(usage, warned):
    assert ("over 100 times" in ending_of(receipt(attempts=[attempt(usage=usage)]))) is warned


def test_the_ending_of_a_huge_run_is_short_and_names_the_failed_packet():
    packets = [*(packet(f"p{number}") for number in range(9999)), packet("broken", status="failed")]
    lines = ending_of(receipt(packets=packets)).split("\n")
    assert len(lines) < 30
    assert lines[1].split()[:2] == ["broken", "failed"]
    assert "and 9,980 more completed" in lines


def role(name, model, runtime="claude", model_id="opus", effort=None):
    return RoleRecord(role=name, model=model, runtime=runtime, model_id=model_id, effort=effort, vendor="V")


@pytest.mark.parametrize(
    ("worker", "lead", "same"),
    [
        (role("worker", "a"), role("lead", "a"), True),
        (role("worker", "a"), role("lead", "b"), True),
        (role("worker", "a", effort="low"), role("lead", "b"), False),
        (role("worker", "a", "command", None), role("lead", "b", "command", None), False),
        (role("worker", "a", "command", None), role("lead", "a", "command", None), True),
    ],
)
def test_the_same_model_as_worker_and_lead_is_flagged(worker, lead, same):
    assert ("the same model" in models_text([worker, lead], "the task")) is same


def test_the_live_view_fits_the_screen_and_shows_hostile_text_as_text():
    hostile = "[red]x[/nope]\x1b[2J"
    call = RunningCall(
        attempt_id="a",
        run_id="r1",
        stage="packet",
        packet_id="p",
        mode="first",
        model="fast",
        worker_name="w",
        started_at=START,
        activity=hostile,
    )
    events = [Event(event_id="1", at=START, type="accepted", message=hostile)] * 10_000
    screen = io.StringIO()
    console = Console(file=screen, width=80, height=24, force_terminal=False)
    view = LiveView(console)
    view.update(summary(packets_total=10_000, packets_completed=17, running=[call] * 500), events)
    console.print(view)

    drawn = screen.getvalue()
    assert drawn.count("\n") < 24
    assert "17/10,000 packets" in drawn
    assert "490 more running" in drawn
    assert drawn.count(r"[red]x[/nope]\x1b[2J") == 15
    assert "\x1b" not in drawn


def running(name, mode, action):
    where = {"attempt_id": name, "run_id": "r1", "stage": "packet", "packet_id": name, "worker_name": "w"}
    usage = Usage(input_tokens=123_456, output_tokens=7_890, cost_usd=1.25, complete=False)
    return RunningCall(**where, mode=mode, model="sonnet", started_at=START, action=action, usage=usage)


BUSY = [
    running("fix", "first", "ran: pytest -q " + "한" * 100),
    running("a-packet-with-a-very-long-name", "corrective", "read: app.py"),
    running("docs", "escalation", "said: \x1b[2J"),
]


@pytest.mark.parametrize(
    ("width", "figures"), [(140, ["sonnet", "123,456+ in", "$1.25+"]), (80, ["$1.25+"]), (50, []), (40, [])]
)
def test_the_live_view_gives_each_calls_latest_action_on_one_line(width, figures):
    console = Console(file=io.StringIO(), width=width, height=40, force_terminal=False)
    view = LiveView(console)
    view.update(summary(running=BUSY), [])
    console.print(view)

    first, second, third = console.file.getvalue().splitlines()[-3:]
    assert all(words in first for words in ["fix", "ran: pytest", *figures])
    assert "corrective" in second and "read: app.py" in second
    assert "docs escalation" in third and r"said: \x1b[2J" in third


def test_status_gives_each_calls_latest_action_and_cost():
    *_, row, action = status_text(summary(running=BUSY), None).split("\n")
    assert (row.split()[0], row.split()[-1], action) == ("docs", "$1.25+", r"  said: \x1b[2J")


def test_the_ending_tells_what_was_checked_and_assumed():
    gate = {"name": "tests", "round": 1, "sandboxed": True, "status": "failed", "output": "1 failed\x1b[2J"}
    against = {"status": "failed", "failedPacketIds": ["p"], "checks": [], "issues": ["Too thin."]}
    verdict = {**against, "status": "passed", "round": 1, "dissent": [{"model": "b", "verdict": against}]}
    place = {"path": "a.py", "line": 1, "endLine": 1, "madeBy": "p"}
    text = ending_of(
        receipt(
            gates=[gate, {**gate, "round": 2, "status": "passed"}, {**gate, "packetId": "p", "exitCode": 1}],
            changed_files=["a.py", "test_a.py"],
            changed_tests=["test_a.py"],
            verdicts=[verdict],
            decisions=[{"id": "q", "question": "Which?", "answer": "New", "how": "assumed"}],
            notices=["Assumed: Which? New"],
            evidence=[{**place, "state": state} for state in ("read", "read", "read_not_observed")],
        )
    )
    assert "Gates:\n  - tests failed on p (exit 1)\n  - tests passed on all patches\n" in text
    assert "ends:\n  1 failed\n" in text
    assert "Changed files:\n  - test_a.py (a test)\n  - a.py\n\n" in text
    assert "b voted failed: Too thin." in text
    assert "Which? Assumed: New" in text
    assert text.count("Which?") == 1
    assert "Citations: 2 read, 1 read not observed." in text
