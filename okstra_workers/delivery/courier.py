"""Claiming the deliveries that are due, and making each one's turn on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol, Self

from okstra_workers.config.logs import log_fields
from okstra_workers.config.settings import Settings
from okstra_workers.forges.access import forge_of, offers, permits, unoffered
from okstra_workers.ledger.deliveries import Leased, LeaseLost
from okstra_workers.model.errors import Unreachable
from okstra_workers.process.own_folder import OwnFolder
from okstra_workers.service.direct import DirectOperations

_AT_ONCE = 4
_OWN_POLL_SECONDS = 0.2
_DRAIN_SECONDS = 20

log = logging.getLogger(__name__)


class _Claim(Protocol):
    def __call__(self, *, room: int, lease_ms: int) -> list[Leased]: ...


class Courier:
    def __init__(self, operations: DirectOperations, settings: Settings, claim: _Claim) -> None:
        self._operations, self._settings, self._claim = operations, settings, claim
        self._deliveries = operations.ledger.deliveries
        self._lease_ms = round(settings.limits.lease_seconds * 1000)
        self._folder = OwnFolder(settings.state_dir / "deliveries")
        self._turns: dict[tuple[str, str], Leased] = {}
        self._room_made, self._stopped = threading.Event(), threading.Event()
        self._claiming = threading.Lock()
        self._takes_more = True

    @classmethod
    def for_fleet(cls, operations: DirectOperations, settings: Settings) -> Self | None:
        """None for a worker that has no forge."""
        for warning in unoffered(settings):
            log.warning("%s", warning)
        if not (offered := offers(settings)):
            return None
        forges = [forge_of(offer.url) for offer in offered]
        claim = partial(operations.ledger.deliveries.claim, forges, partial(permits, offered))
        return cls(operations, settings, claim)

    def poll(self, pause: float) -> None:
        """One round of the courier's own thread."""
        with self._claiming:
            if not self._stopped.is_set():
                self._renew(self._lease_ms)
            room = _AT_ONCE - len(self._turns) if self._takes_more else 0
            for leased in self._claim(room=room, lease_ms=self._lease_ms) if room > 0 else ():
                self._turns[leased.order.run_id, leased.lease] = leased
                threading.Thread(target=self._carry, args=(leased,), name="delivery", daemon=True).start()
        if self._room_made.wait(min(pause, self._lease_ms / 4000)):
            self._room_made.clear()

    def close(self, patience: float = _DRAIN_SECONDS) -> None:
        """Turns that have not ended by then are given back."""
        self._takes_more, deadline = False, time.monotonic() + patience
        with suppress(Unreachable):
            while self._turns and time.monotonic() < deadline:
                self.poll(_OWN_POLL_SECONDS)
        with self._claiming, suppress(Unreachable):
            self._stopped.set()
            self._renew(0)
        if not self._turns:
            self._folder.remove()

    def _renew(self, lease_ms: int) -> None:
        for leased in list(self._turns.values()):
            with suppress(LeaseLost):  # The turn finds that out before its next write.
                self._deliveries.renew(leased, lease_ms)

    def _carry(self, leased: Leased) -> None:
        try:
            # After an outage the lease lapses, and the turn is made again.
            with log_fields(runId=leased.order.run_id), suppress(Unreachable, LeaseLost):
                from okstra_workers.delivery.carrying import Carrying

                Carrying(leased, self._operations, self._settings, self._stopped).make_turn(self._folder)
        finally:
            del self._turns[leased.order.run_id, leased.lease]
            self._room_made.set()


@contextmanager
def carrying(operations: DirectOperations, settings: Settings, run_id: str) -> Iterator[None]:
    """Meanwhile, this process carries those deliveries of a run or batch that are not the fleet's."""
    courier = Courier(operations, settings, partial(operations.ledger.deliveries.claim_own, run_id))
    left = threading.Event()
    threading.Thread(target=_repeat, args=(courier.poll, left), name="courier", daemon=True).start()
    patience = 0.0
    try:
        yield
        patience = _DRAIN_SECONDS
    finally:
        left.set()
        courier.close(patience)


def _repeat(poll: Callable[[float], None], left: threading.Event) -> None:
    while not left.is_set():
        try:
            poll(_OWN_POLL_SECONDS)
        except Exception as error:
            if not isinstance(error, Unreachable):
                log.exception("Deliveries could not be claimed")
            left.wait(1)
