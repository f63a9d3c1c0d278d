"""The judge of calls of many turns, on made-up histories. Turn N is recorded at second N."""

from types import SimpleNamespace

import pytest

from okstra_workers.model.calls import Usage
from tests.chaos.turns import DRAIN, KILLED, LIMIT, LOST, Break, Tally, judge_turns, rows
from tests.chaos.twins import TURNS, Twin

READER = Twin("read", "plain", "keeps")


def call(given, last, broken=None, *, counted=None, mode="first"):
    turns = {turn: turn for turn in range(given + 1, last + 1)}
    usage = Usage(input_tokens=100 * (len(turns) if counted is None else counted))
    made = {"nth": 2 if given else 1, "mode": mode, "recorded": given, "paid": turns, "kept": turns}
    return made, SimpleNamespace(usage=usage), broken


def judged(*history, twin=READER, patch=None, tally=None):
    usage = Usage(input_tokens=sum(attempt.usage.input_tokens for _, attempt, _ in history))
    receipt = SimpleNamespace(usage=usage, finished_at=1, patch=patch)
    return list(judge_turns(twin, history, receipt, tally or Tally()))


@pytest.mark.parametrize(
    ("broken", "due"),
    [
        (Break(LOST, 10.6), 8),
        (Break(LOST, 10.6, ((1, 7),)), 8),
        (Break(LOST, 10.6, ((5.6, 7), (8.5, 9))), 3),
        (Break(DRAIN), 10),
        (Break(LIMIT), 10),
        (Break(KILLED), 10),
    ],
)
def test_the_next_call_must_get_the_turns_that_were_due(broken, due):
    assert judged(call(0, 10, broken), call(due, TURNS)) == []
    assert judged(call(0, 10, broken), call(due - 1, TURNS)) == [
        f"call 2 was given {due - 1} turns after {broken.cause}, and {due} were due"
    ]


def test_a_repair_must_get_every_turn():
    twin = READER._replace(course="refused")
    assert judged(call(0, TURNS), call(TURNS, twin.turns, mode="repair"), twin=twin) == []
    [problem] = judged(call(0, TURNS), call(TURNS - 1, twin.turns, mode="repair"), twin=twin)
    assert "after a repair" in problem


@pytest.mark.parametrize("counted", [TURNS, 9])
def test_a_turn_that_is_counted_twice_or_never_is_found(counted):
    assert judged(call(0, 10, Break(LIMIT)), call(10, TURNS, counted=counted)) == [
        f"call 2 paid for 10 turns, and the receipt counts {counted}"
    ]


def test_an_edit_that_is_missing_or_cut_is_found():
    twin = READER._replace(access="write")
    files = {path: text for turn in range(2, TURNS + 1) for path, text in twin.edit_of(turn).items()}
    files["turn7.txt"] = files["turn7.txt"][:65]
    patch = "".join(
        f"--- /dev/null\n+++ b/{path}\n@@\n" + "".join(f"+{line}" for line in text.splitlines(keepends=True))
        for path, text in files.items()
    )
    assert judged(call(0, TURNS), twin=twin, patch=patch) == [
        f"the patch lacks the edit of turn {turn}" for turn in (1, 7)
    ]


def test_the_share_counts_each_turn_that_was_paid_again():
    kept, forgotten, lost = Tally(), Tally(), Break(LOST, 10.6)
    assert judged(call(0, 10, lost), call(9, TURNS), tally=kept) == []
    twin = READER._replace(memory="forgets")
    assert judged(call(0, 10, lost), call(0, TURNS), twin=twin, tally=forgotten) == []
    table = {name: figures for name, *figures in rows(kept, forgotten)}
    assert table["share of paid turns that were repeated"] == ["4.8%", "33.3%"]
    assert table["repeated after a lost worker (times it came)"] == ["1 (1)", "10 (1)"]
    assert table["most seconds of turns lost with a worker"] == ["0.6", ""]
