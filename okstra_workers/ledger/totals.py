"""What the ledger keeps across runs: their lists, the backlog, spend and counters."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from okstra_workers.ledger.database import FORMAT_KEY, PREFIX, Database, moment
from okstra_workers.ledger.records import StoredRun, StoredWorker, Wait
from okstra_workers.ledger.waits import causes_of
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import Usage
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.listings import (
    Backlog,
    BacklogCause,
    FleetStatus,
    ModelCounters,
    PausedAccount,
    RunQuery,
    SpendRow,
)

_FIRST_DAY = date(1970, 1, 1)
_SCAN_PAGE = 200


def label_index(name: str, value: str) -> str:
    return f"label:{digest_of(json.dumps([name, value]))[-32:]}"


def _usage(sums: dict[str, float], *, complete: bool) -> Usage:
    rounded = {name: round(total, 9) for name, total in sums.items()}
    return Usage.model_validate(rounded | {"complete": complete})


class Totals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _shortest_list(self, query: RunQuery) -> str:
        names = [label_index(*label) for label in query.labels.items()]
        names += [f"tenant:{query.tenant}"] if query.tenant else []
        if query.status:
            names.append(f"status:{query.status if query.status in ENDED_STATUSES else 'open'}")
        with self._database.redis() as connection:
            if query.needs_person:  # No other list has a batch's items. Format 1 lacks this one.
                own = f"person:{query.tenant}" if query.tenant else "person"
                names = ["status:open" if connection.get(FORMAT_KEY) == b"1" else own]
            keys = [f"{PREFIX}runs:{name}" for name in names] or [f"{PREFIX}runs"]
            return min(keys, key=connection.zcard) if len(keys) > 1 else keys[0]

    def candidates(self, query: RunQuery) -> Iterator[tuple[str, str]]:
        """Runs that may match, newest first, each with the cursor that follows it.

        They come from the shortest list that holds every match, so the caller must still filter them.
        """
        key = self._shortest_list(query)
        after = _position(query.cursor)
        since = query.since and query.since.replace(tzinfo=query.since.tzinfo or UTC)
        oldest = (since - datetime.fromtimestamp(0, UTC)) // timedelta(milliseconds=1) if since else "-inf"
        skip = 0
        while True:
            with self._database.redis() as connection:
                page = connection.zrevrangebyscore(key, after[0], oldest, skip, _SCAN_PAGE, withscores=True)
            fresh = [place for member, score in page if (place := (score, member.decode())) < after]
            yield from ((run_id, f"{score:.0f}:{run_id}") for score, run_id in fresh)
            if len(page) < _SCAN_PAGE:
                return
            # A whole page can share one millisecond.
            after, skip = (fresh[-1], 0) if fresh else (after, skip + _SCAN_PAGE)

    def _backlog_pages(self, tenant: str | None) -> Iterator[dict[str, Any]]:
        for index in ("status:open", "items:open"):
            answer: dict[str, Any] = {"skip": 0}
            while "skip" in answer:
                answer = self._database.call("backlog", index=index, skip=answer["skip"], tenant=tenant)
                yield answer

    def status(self, workers: Sequence[StoredWorker], tenant: str | None) -> FleetStatus:
        entries = defaultdict(list)
        for answer in self._backlog_pages(tenant):
            for entry in answer["backlog"].values():
                entries[_backlog_name(entry["name"])].append(entry)
        return FleetStatus(
            workers=len(workers),
            slots=sum(worker.advert.slots for worker in workers),
            busy=sum(len(worker.running) for worker in workers),
            open_runs=answer["open"],
            backlog=[_backlog(name, entries[name]) for name in sorted(entries)],
            paused_accounts=[
                PausedAccount(**pause, until=moment(pause["ends"])) for pause in answer["paused"]
            ],
        )

    def today(self) -> date:
        return _FIRST_DAY + timedelta(days=self._today())

    def _today(self) -> int:
        with self._database.redis() as connection:
            return int(connection.time()[0] // 86_400)

    def spend(self, days: int) -> list[SpendRow]:
        today = self._today()
        numbers = range(today - days + 1, today + 1)
        with self._database.redis() as connection:
            reads = connection.pipeline(transaction=False)
            for number in numbers:
                reads.hvals(f"{PREFIX}spend:{number}")
            stored = reads.execute()
        return [
            SpendRow(
                day=_FIRST_DAY + timedelta(days=number),
                tenant=row["tenant"],
                model=row["model"],
                calls=row["calls"],
                usage=_usage(row["usage"], complete=row["measured"] == row["calls"]),
            )
            for number, rows in zip(numbers, stored, strict=True)
            for row in sorted(map(json.loads, rows), key=lambda row: (row["tenant"], row["model"]))
        ]

    def spent_today(self, token: str) -> float:
        key = f"{PREFIX}token-spend:{self._today()}"
        with self._database.redis() as connection:
            return float(connection.hget(key, token) or 0)

    def counters(self) -> list[ModelCounters]:
        with self._database.redis() as connection:
            rows = map(json.loads, connection.hvals(f"{PREFIX}counters"))
        return [
            ModelCounters(
                model=row["model"], usage=_usage(row["usage"], complete=False), attempts=row["attempts"]
            )
            for row in sorted(rows, key=lambda row: row["model"])
        ]

    def take_request(self, token: str, per_minute: int) -> int:
        """0, or the seconds to wait."""
        return int(self._database.run_script("rate", [per_minute], keys=[f"{PREFIX}rate:{token}"]))


def _position(cursor: str | None) -> tuple[float, str]:
    if not cursor:
        return float("inf"), ""
    score, _, run_id = cursor.partition(":")
    if not (score.isascii() and score.isdecimal() and len(score) < 16 and run_id):
        raise InvalidInput("That cursor is not one that a page gave. Start again without it.")
    return float(score), run_id


def _backlog(name: str, entries: Sequence[dict[str, Any]]) -> Backlog:
    steps: Counter[tuple[tuple[str, Any], ...]] = Counter()
    for entry in entries:
        waits = [Wait.model_validate(wait) for wait in entry["waits"]]
        cause = causes_of(waits, StoredRun.model_validate(entry["run"])) if waits else {}
        steps[tuple(cause.items())] += entry["steps"]
    return Backlog(
        model=name,
        steps=steps.total(),
        oldest_wait_seconds=max(entry["waitMs"] for entry in entries) / 1000,
        causes=[BacklogCause(steps=count, **dict(cause)) for cause, count in steps.most_common()],
    )


def _backlog_name(description: str) -> str:
    """From the words that a run has for a capability, such as "model 'fast' (claude)"."""
    named = re.fullmatch(r"(model|gate) '(.*)'(?: \(.*\))?", description, re.DOTALL)
    if named is None:
        return description
    return named[2] if named[1] == "model" else f"gate:{named[2]}"
