from datetime import timedelta
from itertools import count, islice

import pytest

from okstra_workers.model.errors import Unreachable
from okstra_workers.model.listings import Page
from okstra_workers.model.receipt import Event, RunningCall
from okstra_workers.model.transcript import Transcript, TranscriptEntry
from okstra_workers.views.follower import Follower, Stop
from okstra_workers.views.log_follower import LogFollower, is_last
from tests.support.records import START, attempt, summary

RUNNING = RunningCall(
    attempt_id="a", run_id="r1", stage="packet", mode="first", worker_name="w", started_at=START
)


class Run:
    """Before each summary it takes the next of its `steps`. A page has two items, and a window one entry."""

    def __init__(self, *steps, flaky=False):
        self.steps, self.state = list(steps), summary()
        self.happened, self.words, self.listed, self.going = [], {}, [], set()
        self._reads = count() if flaky else None

    def do(self, line):
        name, verb, *words = line.split()
        if verb == "starts":
            self.words[name] = []
            self.listed.append(name)
            self.going.add(name)
        if verb in ("starts", "ends", "ended"):
            kind = {"starts": "attempt_started", "ends": "attempt_finished"}.get(verb, verb)
            number = len(self.happened) + 1
            at = START + timedelta(seconds=number)
            self.happened.append(Event(event_id=str(number), at=at, type=kind, message=line, attempt_id=name))
        if verb == "says":
            self.words[name] += words
        if verb in ("ends", "reports", "vanishes"):
            self.going.remove(name)
        if verb == "vanishes":
            self.listed.remove(name)
        if verb == "ended":
            self.state = summary(status="cancelled")

    def _read(self):
        if self._reads and next(self._reads) % 7 == 3:
            raise Unreachable("Down.")

    def summary(self, _run_id):
        self._read()
        for line in filter(None, self.steps.pop(0).split(", ") if self.steps else []):
            self.do(line)
        return self.state

    def events(self, _run_id, after=None, _wait=0):
        return self.happened[int(after or 0) :]

    def attempts(self, _run_id, cursor, _limit):
        self._read()
        end = int(cursor) + 2
        items = [attempt(attempt_id=name, finished_at=None) for name in self.listed[int(cursor) : end]]
        return Page(items=items, next_cursor=str(end) if end < len(self.listed) else None)

    def transcript(self, _run_id, name, *, after):
        self._read()
        words = self.words[name]
        return Transcript(
            run_id="r1",
            attempt_id=name,
            running=RUNNING if name in self.going else None,
            entries=[TranscriptEntry(verb="said", subject=word) for word in words[after : after + 1]],
            end=min(after + 1, len(words)),
            total=len(words),
            attempt=attempt(),
        )


def told(following):
    for news in islice(following.follow(), 1000):
        if isinstance(news, Event):
            yield news.message
        else:
            yield from (f"{news.attempt_id}: {entry.subject}" for entry in news.entries)
            yield from [f"{news.attempt_id}."] if is_last(news) else []


def follow(run, **terms):
    return list(told(LogFollower(run, Follower(run, "r1"), **terms)))


def test_an_ended_run_has_each_call_between_its_events():
    run = Run("a starts, b starts, a says 1 2, b says 3, b ends, a ends, r ended")
    assert follow(run) == [
        *("a starts", "b starts", "b: 3", "b.", "b ends"),
        *("a: 1", "a: 2", "a.", "a ends", "r ended"),
    ]


@pytest.mark.parametrize("flaky", [False, True])
def test_nothing_is_lost_or_repeated(flaky):
    run = Run(
        "a starts, b starts, c starts, a says 1",
        "a says 2 3, b vanishes, c vanishes, d starts, d says 4",
        "d ends, r ended",
        "a says 5, a reports",
        flaky=flaky,
    )
    lines = follow(run)
    assert [line for line in lines if line.startswith("a:")] == ["a: 1", "a: 2", "a: 3", "a: 5"]
    assert {"d: 4", "a.", "b.", "c.", "d.", *(event.message for event in run.happened)} <= set(lines)
    assert len(lines) == len(set(lines))


def test_one_attempt_is_followed_to_its_own_end():
    run = Run("a starts, b starts, a says 1, b says 2", "a says 3", "a ends")
    lines = follow(run, only=attempt(attempt_id="a", finished_at=None))
    assert sorted(lines) == sorted(["a starts", "a: 1", "a: 3", "a.", "a ends"])


def test_a_run_that_no_command_serves_is_given_up_after_a_while_and_its_wait_is_told_once():
    run, said = Run(), []
    run.state = summary(status="waiting", waiting_reason="approval", waiting_for="approval of the plan")
    follower = Follower(run, "r1", is_served=lambda: False, say=said.append)
    assert list(LogFollower(run, follower, clock=count(0, 0.5).__next__).follow()) == []
    assert follower.stop is Stop.UNSERVED
    assert len(said) == 1 and "approval of the plan" in said[0]
