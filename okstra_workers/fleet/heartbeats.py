"""What a heartbeat has to say, and how a worker's chores slow down as the fleet grows."""

import time
from collections.abc import Callable, Sequence

from okstra_workers.ledger.moves import Moves, Pulse
from okstra_workers.ledger.records import Advert, Progress

REPORT_SECONDS = 5.0
_QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.5, 2.5
_POLLS_A_SECOND = 20


def poll_seconds(workers: int, lease_ms: int) -> float:
    """The pause between a worker's looks at what is due. Any worker's look serves the whole fleet."""
    shared = min(max(_QUICKEST_POLL_SECONDS, workers / _POLLS_A_SECOND), _SLOWEST_POLL_SECONDS)
    return min(shared, lease_ms / 4000)


class Heartbeats:
    """Reports an attempt when its stage or usage has changed, and every few seconds. Else names it."""

    def __init__(self, moves: Moves, clock: Callable[[], float] = time.monotonic) -> None:
        self._moves, self._clock = moves, clock
        self._told: dict[str, tuple[Progress, float]] = {}

    def beat(self, advert: Advert, progress: Sequence[Progress], *, draining: bool, whole: bool) -> Pulse:
        """With `whole`, every attempt is reported: Redis may have lost what it was told."""
        now = self._clock()
        # Forgotten meanwhile, so that a beat whose reply is lost is followed by a whole one.
        told, self._told = {} if whole else self._told, {}
        unchanged = {
            each.ticket.attempt: last
            for each in progress
            if (last := told.get(each.ticket.attempt)) and now < last[1] + REPORT_SECONDS
            if _gist(each) == _gist(last[0])
        }
        reports = [each for each in progress if each.ticket.attempt not in unchanged]
        pulse = self._moves.heartbeat(advert, reports, list(unchanged), draining=draining)
        if pulse.asks_for_reports and unchanged:
            return self.beat(advert, progress, draining=draining, whole=True)
        self._told = unchanged | {each.ticket.attempt: (each, now) for each in reports}
        return pulse


def _gist(progress: Progress) -> object:
    return progress.activity, progress.usage, progress.progress_ago_ms is None
