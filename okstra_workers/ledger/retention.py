"""Dropping bulk and removing whole runs, in scripts that each do a bounded share. A run's usage stays."""

import zlib
from collections.abc import Iterator
from datetime import date
from typing import Literal

from okstra_workers.ledger.database import PREFIX, Database, as_text, compress, run_key
from okstra_workers.ledger.inventory import strays
from okstra_workers.ledger.objects import is_in_redis
from okstra_workers.ledger.records import About
from okstra_workers.ledger.totals import label_index
from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import StoreUnavailable

PruneState = Literal["kept", "busy", "delivering", "closed", "hidden"]

_PAGE = 200
_DISCARDED = f"{PREFIX}discarded"
_DAYS = f"{PREFIX}folded-days"
_PUT_LAST = "#!lua flags=allow-oom\nreturn redis.call('ZADD', KEYS[1], 'XX', ARGV[1], ARGV[2])"
# A full Redis must still be able to prune. The first rows of an epoch stay: they saw the run whole.
_KEEP = """#!lua flags=allow-oom
local kept = redis.call('HGET', KEYS[1], ARGV[1])
if kept and tonumber(string.match(kept, '^%d+')) >= tonumber(ARGV[2]) then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2] .. ' ' .. ARGV[3])
redis.call('ZADD', KEYS[2], ARGV[4], ARGV[4])
return 1
"""


class Retention:
    def __init__(self, database: Database) -> None:
        self._database = database

    def drop_some_bulk(self, age_seconds: float) -> bool:
        """False once nothing is due."""
        return bool(self._database.call("expire", ageMs=round(age_seconds * 1000))["more"])

    def release_an_upload(self, unused_since_ms: int | None = None) -> bool:
        """One that has expired, or one of the API's that is unused since then. False once there is none."""
        return bool(self._database.call("upload", stage="expire", before=unused_since_ms)["more"])

    def delete_some_objects(self) -> bool:
        """Of those that nothing refers to. False once none is due. Raises if none of them can be deleted."""
        stores, now = self._database.stores, self.now_ms()
        with self._database.redis() as connection:
            due = list(map(as_text, connection.zrangebyscore(_DISCARDED, "-inf", now, 0, _PAGE)))
        # Redis's own come first: a store that is away must not keep it full.
        failures = []
        for name in sorted(due, key=lambda name: not is_in_redis(name)):
            store = stores.home_of(name)  # After a failure, this raises if the whole store is away.
            with self._database.redis() as connection:
                try:
                    with stores.in_use():
                        store.delete(name)
                    connection.zrem(_DISCARDED, name)
                except StoreUnavailable as failure:
                    failures.append(failure)
                    connection.eval(_PUT_LAST, 1, _DISCARDED, now, name)
        if failures and len(failures) == len(due):
            raise failures[0]
        return bool(due)

    def delete_strays(self) -> None:
        for store in self._database.stores.all():
            with self._database.redis() as connection:
                for name in list(strays(connection, PREFIX, store)):
                    store.delete(name)

    def now_ms(self) -> int:
        with self._database.redis() as connection:
            seconds, microseconds = connection.time()
        return int(seconds * 1000 + microseconds // 1000)

    def candidates(self, before_ms: int) -> Iterator[str]:
        """Runs that an earlier prune left half done, then ended ones that were submitted by then."""
        with self._database.redis() as connection:
            begun = {member.decode() for member in connection.zrange(f"{PREFIX}pruning", 0, -1)}
        yield from sorted(begun)
        for status in sorted(ENDED_STATUSES):
            listed = self._listed(f"{PREFIX}runs:status:{status}", before_ms)
            yield from (run_id for run_id in listed if run_id not in begun)

    def _listed(self, key: str, before_ms: int) -> Iterator[str]:
        """By score and not by rank, since members leave meanwhile. A page ends with a whole millisecond."""
        after = "-inf"
        while True:
            with self._database.redis() as connection:
                page = connection.zrangebyscore(key, after, before_ms, 0, _PAGE, withscores=True)
                if not page:
                    return
                members = connection.zrangebyscore(key, after, page[-1][1])
            yield from (member.decode() for member in members)
            after = f"({page[-1][1]}"

    def close(self, run_id: str, before_ms: int, *, dry_run: bool = False) -> PruneState:
        answer = self._database.call("prune", stage="close", run=run_id, before=before_ms, dryRun=dry_run)
        state: PruneState = answer["state"]
        return state

    def hide(self, run_id: str) -> None:
        with self._database.redis() as connection:
            about = connection.hget(run_key(run_id, "head"), "about")
        labels = About.model_validate_json(about).labels if about else {}
        indexes = [label_index(*label) for label in labels.items()]
        self._database.call("prune", stage="hide", run=run_id, indexes=indexes)

    def clear_some(self, run_id: str) -> bool:
        """False once nothing is left."""
        return bool(self._database.call("prune", stage="clear", run=run_id)["more"])


def mark_of(run_id: str) -> str:
    return digest_of(run_id)[-24:]


def _day_key(ordinal: int) -> str:
    return f"{PREFIX}folded:{ordinal}"


class PrunedUsage:
    """The usage rows of runs that were pruned, by day.

    A run has one field, named by a digest of its id. So keeping it again never counts it twice, and nor does
    importing it after it was pruned.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def keep(self, day: date, run_id: str, epoch: int, rows: str) -> None:
        ordinal, data = day.toordinal(), compress(rows.encode())
        with self._database.redis() as connection:
            connection.eval(_KEEP, 2, _day_key(ordinal), _DAYS, mark_of(run_id), epoch, data, ordinal)

    def has(self, day: date, run_id: str, epoch: int) -> bool:
        """False for a run that was resumed after its usage was kept."""
        with self._database.redis() as connection:
            kept = connection.hget(_day_key(day.toordinal()), mark_of(run_id))
        return kept is not None and int(kept.partition(b" ")[0]) >= epoch

    def since(self, first: date) -> Iterator[tuple[str, bytes]]:
        """Each run's mark and rows. A mark may come twice."""
        with self._database.redis() as connection:
            for ordinal in connection.zrangebyscore(_DAYS, first.toordinal(), "+inf"):
                for mark, kept in connection.hscan_iter(_day_key(int(ordinal)), count=500):
                    yield mark.decode(), zlib.decompress(kept.partition(b" ")[2])
