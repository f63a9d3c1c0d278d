"""Deliveries in the ledger: their orders, their queues and leases, and each forge's pause and pace."""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from okstra_workers.ledger.controls import being_pruned
from okstra_workers.ledger.database import PREFIX, Blob, Database, as_text, run_key
from okstra_workers.ledger.delivery_records import Put, StoredDelivery, encoded_progress
from okstra_workers.ledger.moves import MESSAGE_CHARACTERS
from okstra_workers.ledger.paging import pages
from okstra_workers.ledger.records import StoredRun
from okstra_workers.model.delivery import DeliveryRecord, Order, Progress
from okstra_workers.model.errors import Conflict

_PAGE = 200
_QUEUES = ("to-deliver", "to-watch")
"""A carrier's, in the order in which they are served."""

Listed = tuple[str, str]
"""A queue, and a member of it: the holder, the tenant and the remote, on a line each."""


class LeaseLost(Conflict):
    """Another courier has the delivery now, or it was cancelled or pruned."""


@dataclass(frozen=True)
class Leased:
    """One turn of a delivery, which its courier must now make."""

    order: Order
    progress: Progress
    held: Sequence[str]
    """The runs that wait for `release` or `refuse`."""
    ended: Sequence[str]
    """The wanted runs to deliver or pass over now. Items that go together come once their batch has ended."""
    lease: str
    asked: int
    awaits_approval: bool
    """Whether the last turn left those same runs for a person, and nobody has asked since."""


def _ms(seconds: float) -> int:
    return max(0, math.ceil(seconds * 1000))


class Deliveries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, *puts: Put) -> None:
        """A page at a time, so that a courier finds the items that go together at once."""
        for start in range(0, len(puts), _PAGE):
            page = puts[start : start + _PAGE]
            asked = [{"run": put.run_id, "chain": put.chain, "asking": put.asking.encoded()} for put in page]
            if gone := self._database.call("delivery_put", puts=asked).get("gone"):
                raise being_pruned(gone)

    def keep(self, holder: str, texts: Sequence[str]) -> None:
        """For as long as the delivery. `Texts.read` finds each by its digest."""
        if texts:
            self._database.call("delivery_keep", [Blob(text.encode()) for text in texts], holder=holder)

    def of_run(self, run_id: str, chain: Sequence[str] = ()) -> StoredDelivery | None:
        """Its own, or else that of its chain."""
        found = self._database.call("delivery_read", runs=[run_id], chain=chain or None)["found"]
        return next(map(StoredDelivery, found.values()), None)

    def of_batch(self, batch_id: str) -> list[StoredDelivery]:
        """Each once, in the order in which their items began."""
        found: dict[str, StoredDelivery] = {}
        for page in pages(self.items_of(batch_id), _PAGE):
            answer = self._database.call("delivery_read", runs=page)
            holders = [answer["holders"][run_id] for run_id in page if run_id in answer["holders"]]
            found |= {holder: StoredDelivery(answer["found"][holder]) for holder in holders}
        return list(found.values())

    def items_of(self, batch_id: str) -> list[str]:
        with self._database.redis() as connection:
            return list(map(as_text, connection.lrange(run_key(batch_id, "items"), 0, -1)))

    def shown(self, run_ids: Iterable[str]) -> dict[str, DeliveryRecord]:
        """For those that have one."""
        records: dict[str, DeliveryRecord] = {}
        for page in pages(run_ids, _PAGE):
            answer = self._database.call("delivery_read", runs=page)
            found = {holder: StoredDelivery(each) for holder, each in answer["found"].items()}
            records |= {run: found[holder].shown_for(run) for run, holder in answer["holders"].items()}
            records |= {run: DeliveryRecord.model_validate_json(it) for run, it in answer["frozen"].items()}
        return records

    def claim(
        self, forges: Iterable[str], permits: Callable[[str, str], bool], *, room: int, lease_ms: int
    ) -> list[Leased]:
        """Up to `room` of the fleet's that are due. `permits` is given each one's remote and tenant."""
        queues = [f"{PREFIX}forge:{forge}:{name}" for forge in dict.fromkeys(forges) for name in _QUEUES]

        def is_permitted(member: str) -> bool:
            _, tenant, url = member.split("\n", 2)
            return permits(url, tenant)

        return self._lease(queues, is_permitted, room, lease_ms)

    def claim_own(self, run_id: str, *, room: int, lease_ms: int) -> list[Leased]:
        """The same for those of one run or batch that its submitter carries."""
        if (run := self._head(run_id)) is None:
            return []
        holder = self._head(run.delivery) if run.delivery and run.delivery != run.id else run
        if holder is None:
            return []
        queues = [run_key(holder.batch or holder.id, name) for name in _QUEUES]
        own = f"{run.delivery}\n" if run.delivery else f"{run.id}."
        return self._lease(queues, lambda member: member.startswith(own), room, lease_ms)

    def _head(self, run_id: str) -> StoredRun | None:
        with self._database.redis() as connection:
            stored = connection.hget(run_key(run_id, "head"), "run")
        return StoredRun.model_validate_json(stored) if stored else None

    def _due(self, queues: Sequence[str]) -> Iterator[Listed]:
        """What is to be delivered comes before what is only watched, and within each the longest due."""
        with self._database.redis() as connection:
            seconds, microseconds = connection.time()
        now = seconds * 1000 + microseconds // 1000
        for name in _QUEUES:
            unread, skip = [queue for queue in queues if queue.endswith(name)], 0
            while unread:
                with self._database.redis() as connection:
                    reads = connection.pipeline(transaction=False)
                    for queue in unread:
                        reads.zrangebyscore(queue, "-inf", now, skip, _PAGE, withscores=True)
                    found = dict(zip(unread, reads.execute(), strict=True))
                due = sorted((at, queue, member) for queue, page in found.items() for member, at in page)
                yield from ((queue, as_text(member)) for _, queue, member in due)
                unread, skip = [queue for queue in unread if len(found[queue]) == _PAGE], skip + _PAGE

    def _lease(
        self, queues: Sequence[str], takes: Callable[[str], bool], room: int, lease_ms: int
    ) -> list[Leased]:
        due = (listed for listed in self._due(queues) if takes(listed[1]))
        leased: list[Leased] = []
        # Another courier may be quicker, and a paused forge's are put off.
        while queues and (listed := list(islice(due, max(0, room - len(leased))))):
            lease = secrets.token_hex(8)
            fields = {"act": "claim", "listed": listed, "lease": lease, "leaseMs": lease_ms}
            for entry in self._database.call("delivery_turn", **fields)["claimed"]:
                stored = StoredDelivery(entry["delivery"])
                held, ended = sorted(entry["held"]), list(entry["ended"])
                order, awaits = stored.order_to_carry, bool(ended) and set(ended) <= set(stored.left)
                leased.append(Leased(order, stored.progress, held, ended, lease, stored.asked, awaits))
        return leased

    def _act(self, act: str, leased: Leased, **fields: Any) -> dict[str, Any]:
        holder = leased.order.run_id
        answer = self._database.call("delivery_turn", act=act, holder=holder, lease=leased.lease, **fields)
        if answer.get("lost"):
            raise LeaseLost(f"The delivery of run {holder} is no longer this turn's.")
        return answer

    def renew(self, leased: Leased, lease_ms: int) -> None:
        """Like all that follow, it raises LeaseLost."""
        self._act("renew", leased, leaseMs=lease_ms)

    def save(self, leased: Leased, progress: Progress, event: str | None = None) -> None:
        self._act(
            "save", leased, saved=encoded_progress(progress), event=event and event[:MESSAGE_CHARACTERS]
        )

    def settle(
        self, leased: Leased, progress: Progress, after: float | None, event: str | None = None
    ) -> None:
        """End the turn. The next is due `after` so many seconds; with None, only once there is news."""
        self._act(
            "settle",
            leased,
            saved=encoded_progress(progress),
            event=event and event[:MESSAGE_CHARACTERS],
            asked=leased.asked,
            afterMs=None if after is None else _ms(after),
        )

    def release(self, leased: Leased) -> None:
        """The target is sound, so the held runs start."""
        self._act("release", leased, held=leased.held)

    def refuse(self, leased: Leased, message: str) -> None:
        """The held runs fail as `delivery_refused`."""
        self._act("refuse", leased, held=leased.held, message=message[:MESSAGE_CHARACTERS])

    def pause(self, leased: Leased, seconds: float) -> None:
        """No delivery to its forge is claimed for that long. The fleet and submitters pause apart."""
        self._act("pause", leased, forMs=max(1, _ms(seconds)))

    def pace(
        self, leased: Leased, limits: Sequence[tuple[int, float]], *, count: bool = True, kind: str = "writes"
    ) -> float:
        """Zero if one request of that kind may go now, which `count` counts. Else the seconds to wait.

        Each limit is so many requests in so many seconds.
        """
        windows = [(most, _ms(seconds)) for most, seconds in limits]
        write = secrets.token_hex(8) if count else None
        return float(self._act("pace", leased, limits=windows, write=write, kind=kind)["waitMs"] / 1000)
