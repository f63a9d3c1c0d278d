"""The usage rows of runs that were pruned, by day.

A run has one field, named by a digest of its id. So keeping it again never counts it twice, and nor does
importing it after it was pruned.
"""

import zlib
from collections.abc import Iterator
from datetime import date

from okstra_workers.ledger.store import PREFIX, Store, compress
from okstra_workers.model.base import digest_of

_DAYS = f"{PREFIX}folded-days"
# A full Redis must still be able to prune. The first rows of an epoch stay: they saw the run whole.
_KEEP = """#!lua flags=allow-oom
local kept = redis.call('HGET', KEYS[1], ARGV[1])
if kept and tonumber(string.match(kept, '^%d+')) >= tonumber(ARGV[2]) then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2] .. ' ' .. ARGV[3])
redis.call('ZADD', KEYS[2], ARGV[4], ARGV[4])
return 1
"""


def mark_of(run_id: str) -> str:
    return digest_of(run_id)[-24:]


def _key(ordinal: int) -> str:
    return f"{PREFIX}folded:{ordinal}"


class PrunedUsage:
    def __init__(self, store: Store) -> None:
        self._store = store

    def keep(self, day: date, run_id: str, epoch: int, rows: str) -> None:
        ordinal, data = day.toordinal(), compress(rows.encode())
        with self._store.redis() as connection:
            connection.eval(_KEEP, 2, _key(ordinal), _DAYS, mark_of(run_id), epoch, data, ordinal)

    def has(self, day: date, run_id: str, epoch: int) -> bool:
        """False for a run that was resumed after its usage was kept."""
        with self._store.redis() as connection:
            kept = connection.hget(_key(day.toordinal()), mark_of(run_id))
        return kept is not None and int(kept.partition(b" ")[0]) >= epoch

    def since(self, first: date) -> Iterator[tuple[str, bytes]]:
        """Each run's mark and rows. A mark may come twice."""
        with self._store.redis() as connection:
            for ordinal in connection.zrangebyscore(_DAYS, first.toordinal(), "+inf"):
                for mark, kept in connection.hscan_iter(_key(int(ordinal)), count=500):
                    yield mark.decode(), zlib.decompress(kept.partition(b" ")[2])
