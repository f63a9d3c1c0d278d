"""Dropping bulk and removing whole runs, in scripts that each do a bounded share."""

from collections.abc import Iterator
from typing import Literal

from okstra_workers.ledger.records import About
from okstra_workers.ledger.store import PREFIX, Store, run_key
from okstra_workers.ledger.totals import label_index
from okstra_workers.model.codes import ENDED_STATUSES

Standing = Literal["kept", "busy", "closed", "hidden"]

_PAGE = 200


class Retention:
    def __init__(self, store: Store) -> None:
        self._store = store

    def drop_some_bulk(self, age_seconds: float) -> bool:
        """False once nothing is due."""
        return bool(self._store.call("expire", ageMs=round(age_seconds * 1000))["more"])

    def now_ms(self) -> int:
        with self._store.redis() as connection:
            seconds, microseconds = connection.time()
        return int(seconds * 1000 + microseconds // 1000)

    def candidates(self, before_ms: int) -> Iterator[str]:
        """Runs that an earlier prune left half done, then ended ones that were submitted by then."""
        with self._store.redis() as connection:
            begun = {member.decode() for member in connection.zrange(f"{PREFIX}pruning", 0, -1)}
        yield from sorted(begun)
        for status in sorted(ENDED_STATUSES):
            listed = self._listed(f"{PREFIX}runs:status:{status}", before_ms)
            yield from (run_id for run_id in listed if run_id not in begun)

    def _listed(self, key: str, before_ms: int) -> Iterator[str]:
        """By score and not by rank, since members leave meanwhile. A page ends with a whole millisecond."""
        after = "-inf"
        while True:
            with self._store.redis() as connection:
                page = connection.zrangebyscore(key, after, before_ms, 0, _PAGE, withscores=True)
                if not page:
                    return
                members = connection.zrangebyscore(key, after, page[-1][1])
            yield from (member.decode() for member in members)
            after = f"({page[-1][1]}"

    def close(self, run_id: str, before_ms: int, *, dry_run: bool = False) -> Standing:
        answer = self._store.call("prune", stage="close", run=run_id, before=before_ms, dryRun=dry_run)
        standing: Standing = answer["state"]
        return standing

    def hide(self, run_id: str) -> None:
        with self._store.redis() as connection:
            about = connection.hget(run_key(run_id, "head"), "about")
        labels = About.model_validate_json(about).labels if about else {}
        indexes = [label_index(*label) for label in labels.items()]
        self._store.call("prune", stage="hide", run=run_id, indexes=indexes)

    def clear_some(self, run_id: str) -> bool:
        """False once nothing is left."""
        return bool(self._store.call("prune", stage="clear", run=run_id)["more"])
