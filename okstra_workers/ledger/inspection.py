"""Reading one run without trusting it, for the audit. Nothing here writes."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from redis.exceptions import ResponseError

from okstra_workers.ledger.database import FORMAT_KEY, PREFIX, Database, as_text, run_key
from okstra_workers.ledger.totals import label_index
from okstra_workers.model.codes import ENDED_STATUSES

_STATUS_INDEXES = [*(f"runs:status:{status}" for status in ("open", *ENDED_STATUSES)), "runs:items:open"]
_PERSON = "runs:person"


@dataclass(frozen=True)
class RawRun:
    """A run's records as they are stored, at one instant."""

    id: str
    hashes: dict[str, dict[str, str]]
    lists: dict[str, list[str]]
    unreadable: list[str]
    """Its keys that are of the wrong type."""
    indexes: set[str]
    """The lists of runs that hold it."""
    own_indexes: list[str]
    """Those of all runs, of its tenant and of its labels."""
    due: set[str]
    """Steps that the sweeper or admission will find. An empty id stands for the run."""
    queued: set[str]
    """Ready steps whose queue lists the run."""
    leased: set[str]
    """Attempts whose slot will be freed if their worker goes silent."""
    items: dict[str, dict[str, Any]]
    """For a batch: the status and totals of each item's run."""
    marks: str = ""
    """Of a large run, a letter for how each packet stands."""
    delivery_due: bool = False
    """Whether a courier will find the delivery that it holds or shares."""
    lists_persons: bool = True
    """Format 1 has no list of the runs that need a person."""

    @property
    def exists(self) -> bool:
        return bool(self.unreadable) or any(self.hashes.values()) or any(self.lists.values())

    @property
    def _awaits_approval(self) -> bool:
        return "needsApproval" in json.loads(self.hashes["delivery"].get("record", "{}")).get("counted", [])

    def indexes_for(self, *, status: str, is_item: bool, needs_person: bool) -> set[str]:
        """The lists that should hold it."""
        person = {_PERSON} if (needs_person or self._awaits_approval) and self.lists_persons else set()
        ended = status in ENDED_STATUSES
        if is_item:
            return person | (set() if ended else {"runs:items:open"})
        return {*person, *self.own_indexes, f"runs:status:{status if ended else 'open'}"}


def _own_indexes(connection: Any, run_id: str) -> list[str]:
    """They never change, so they can be read ahead of the rest."""
    names = ["runs"]
    with suppress(ResponseError, ValueError, TypeError, KeyError, AttributeError):
        run, about = map(json.loads, connection.hmget(run_key(run_id, "head"), "run", "about"))
        names.append(f"runs:tenant:{run['tenant']}")
        names += [f"runs:{label_index(*label)}" for label in about.get("labels", {}).items()]
    return names


def still_keeps(database: Database, run_id: str, name: str, member: str) -> bool:
    with database.redis() as connection:
        return bool(connection.sismember(run_key(run_id, name), member))


def raw_run(database: Database, run_id: str) -> RawRun:
    with database.redis() as connection:
        own, found_format = _own_indexes(connection, run_id), connection.get(FORMAT_KEY)
    found = json.loads(
        as_text(database.run_script("inspect", [PREFIX, run_id, *own, *_STATUS_INDEXES, _PERSON]))
    )
    return RawRun(
        id=run_id,
        hashes=found["hashes"],
        lists={name: list(members) for name, members in found["lists"].items()},
        unreadable=list(found["unreadable"]),
        own_indexes=own,
        items=found["items"],
        marks=found["marks"],
        lists_persons=found_format != b"1",
        delivery_due=found.get("deliveryDue", False),
        **{name: set(found[name]) for name in ("indexes", "due", "queued", "leased")},
    )
