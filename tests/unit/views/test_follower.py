from datetime import UTC, datetime, timedelta

import pytest

from okstra_workers.model.errors import OverLimit, Unreachable
from okstra_workers.model.receipt import Event
from okstra_workers.views.follower import Follower, Stop
from tests.support.records import START, summary

PASSED = summary(status="passed")
PAUSED = summary(status="waiting", waiting_reason="account", waiting_until=datetime.now(UTC) + timedelta(1))


class Source:
    """Has two events, one to a page. It gives or raises these summaries in turn, and stays at the last."""

    def __init__(self, *summaries):
        self._summaries = list(summaries)

    def summary(self, _run_id):
        found = self._summaries.pop(0) if len(self._summaries) > 1 else self._summaries[0]
        if isinstance(found, Exception):
            raise found
        return found

    def events(self, _run_id, after=None, _wait=0):
        number = int(after or 0) + 1
        return [Event(event_id=str(number), at=START, type="accepted", message="")] * (number <= 2)


@pytest.mark.parametrize(
    ("state", "settings", "in_status", "in_progress"),
    [
        (PASSED, {"is_served": lambda: False}, Stop.ENDED, Stop.ENDED),
        (summary(status="waiting", waiting_reason="approval"), {}, Stop.NEEDS_PERSON, Stop.NEEDS_PERSON),
        (summary(), {"is_served": lambda: False}, Stop.UNSERVED, Stop.UNSERVED),
        (summary(), {"timeout": 0}, Stop.TIMED_OUT, Stop.TIMED_OUT),
        (PAUSED, {}, None, Stop.PAUSED),
        (summary(), {}, None, None),
    ],
)
def test_why_following_stops(state, settings, in_status, in_progress):
    for look, stop in (("status", in_status), ("progress", in_progress)):
        follower = Follower(Source(state), "r1", **settings)
        follower.step(getattr(follower, look), 0)
        assert follower.stop is stop


@pytest.mark.parametrize("error", [Unreachable("Down."), OverLimit("Down.", 1)])
def test_an_outage_in_the_middle_of_a_look_loses_no_event_and_is_told_once(error):
    said = []
    follower = Follower(Source(error, error, PASSED), "r1", over_limit_seconds=120, say=said.append)
    *lost, [(_, events)] = (follower.step(follower.progress, 0) for _ in range(3))
    assert (lost, [event.event_id for event in events]) == ([[], []], ["1", "2"])
    assert said == ["Down.\nThe run goes on. Trying again for up to 120 seconds.", "The fleet answers again."]


@pytest.mark.parametrize(
    ("error", "settings", "raised"),
    [
        (Unreachable(), {"outage_seconds": 0}, Unreachable),
        (Unreachable(), {"timeout": 0}, Unreachable),
        (OverLimit(""), {"over_limit_seconds": 0}, OverLimit),
        (OverLimit(""), {"timeout": 0}, TimeoutError),
    ],
)
def test_an_outage_is_waited_for_only_so_long(error, settings, raised):
    follower = Follower(Source(error), "r1", **settings)
    with pytest.raises(raised):
        follower.step(follower.end, 0)
