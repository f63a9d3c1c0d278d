"""What a heartbeat has to say, and how a worker polls less often as the fleet grows."""

import time
from collections.abc import Sequence

from okstra_workers.ledger.moves import HeartbeatReply, Moves
from okstra_workers.ledger.records import Advert, Progress

REPORT_SECONDS = 5.0
_QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.5, 2.5
_POLLS_A_SECOND = 20
_TOLD_AT_ONCE = ("activity", "usage", "plan_use", "waits_for")


def poll_seconds(workers: int, lease_ms: int) -> float:
    """The pause between a worker's looks at what is due. Any worker's look serves the whole fleet."""
    shared = min(max(_QUICKEST_POLL_SECONDS, workers / _POLLS_A_SECOND), _SLOWEST_POLL_SECONDS)
    return min(shared, lease_ms / 4000)


def is_news(progress: Progress, told: Progress, told_ago: float, poll: float) -> bool:
    """A change of stage or usage is told at once, and mere progress less often as the fleet grows."""
    has_changed = any(getattr(progress, name) != getattr(told, name) for name in _TOLD_AT_ONCE)
    if has_changed or told_ago >= REPORT_SECONDS:
        return True
    progressed = progress.progress_ago_ms is not None and progress.progress_ago_ms <= 1000 * told_ago
    return progressed and told_ago >= 2 * poll


class Heartbeats:
    """Reports the attempts that have news, and only names the others."""

    def __init__(self, moves: Moves, lease_ms: int) -> None:
        self._moves, self._lease_ms = moves, lease_ms
        self._told: dict[str, tuple[Progress, float]] = {}
        self.poll_seconds = poll_seconds(1, lease_ms)

    def beat(
        self,
        advert: Advert,
        progress: Sequence[Progress],
        *,
        draining: bool,
        whole: bool,
        spooled: Sequence[tuple[str, str]] = (),
    ) -> HeartbeatReply:
        """With `whole`, every attempt is reported: Redis may have lost what it was told."""
        now = time.monotonic()
        # Forgotten meanwhile, so that a beat whose reply is lost is followed by a whole one.
        told, self._told = {} if whole else self._told, {}
        unchanged = {
            each.ticket.attempt: last
            for each in progress
            if (last := told.get(each.ticket.attempt))
            and not is_news(each, last[0], now - last[1], self.poll_seconds)
        }
        reports = [each for each in progress if each.ticket.attempt not in unchanged]
        reply = self._moves.heartbeat(advert, reports, list(unchanged), draining=draining, spooled=spooled)
        if reply.asks_for_reports and unchanged:
            return self.beat(advert, progress, draining=draining, whole=True, spooled=spooled)
        self._told = unchanged | {each.ticket.attempt: (each, now) for each in reports}
        self.poll_seconds = poll_seconds(reply.workers, self._lease_ms)
        return reply
