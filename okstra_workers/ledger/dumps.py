"""A run's records as they leave one ledger and enter another."""

import json
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Literal, get_args

from pydantic import ConfigDict, field_validator

from okstra_workers.ledger.checkpoints import parse_checkpoints, patches_in
from okstra_workers.ledger.controls import being_pruned, unknown_run
from okstra_workers.ledger.database import Database, as_text, is_run_id, run_key
from okstra_workers.ledger.deliveries import Deliveries
from okstra_workers.ledger.records import About, StoredRun
from okstra_workers.ledger.room import raise_lack_of_room, room_of
from okstra_workers.ledger.texts import MissingText, Texts
from okstra_workers.ledger.totals import label_index
from okstra_workers.model.base import Document
from okstra_workers.model.checkpoints import Checkpoint
from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.model.errors import Conflict
from okstra_workers.model.pins import Caller
from okstra_workers.store.transcript_pages import Index

HashName = Literal[
    "head",
    "nodes",
    "steps",
    "specs",
    "inputs",
    "results",
    "outcomes",
    "attempts",
    "item-calls",
    "webhooks",
    "checkpoints",
    "told",
    "transcripts",
]
ListName = Literal["packets", "others", "calls", "chores", "items"]
Record = dict[str, Any]

# What ties a run to one ledger's workers, tokens and queues.
_LEDGER_FIELDS = {
    "token",
    "dailyUsd",
    "callback",
    "idempotencyKey",
    "deadline",
    "chord",
    "person",
    "blocked",
    "lastTold",
    "delivery",
    "deliversBy",
    "unchecked",
}
_STORAGE_FLAGS = {"imported", "pruning", "expired", "expiredItems", "weight", "transcriptBytes"}
_UNDER_WAY = {"pending", "needsApproval", "following"}


class RunDump(Document):
    model_config = ConfigDict(extra="forbid")

    id: str
    hashes: dict[HashName, dict[str, str]]
    lists: dict[ListName, list[str]]
    notices: list[str]
    events: list[tuple[str, dict[str, str]]]
    texts: list[str]
    bulk: list[str]
    """Raw logs and transcripts only. Snapshots serve to resume, so they stay behind, as conversations do."""

    @field_validator("hashes")
    @classmethod
    def _with_later_parts(cls, hashes: dict[HashName, dict[str, str]]) -> dict[HashName, dict[str, str]]:
        """Format 1 has none of them."""
        later: tuple[HashName, ...] = ("checkpoints", "told", "transcripts")
        return hashes | {name: hashes.get(name, {}) for name in later}

    @property
    def run(self) -> StoredRun:
        return StoredRun.model_validate_json(self.hashes["head"]["run"])

    @property
    def about(self) -> About:
        return About.model_validate_json(self.hashes["head"]["about"])


def _without(names: set[str]) -> Callable[[Record], Record]:
    return lambda record: {name: value for name, value in record.items() if name not in names}


def inert_run(record: Record) -> Record:
    if "deliveries" in record:
        record = record | {"deliveries": _without(_UNDER_WAY)(record["deliveries"])}
    return _without(_LEDGER_FIELDS | _STORAGE_FLAGS)(record) | {"scope": "", "lanes": {}}


def inert_delivery(shown: DeliveryRecord) -> DeliveryRecord:
    still = {"pending": False, "following": False, "needs_approval": [], "approval_for": []}
    return shown.model_copy(update=still)


INERT: dict[HashName, Callable[[Record], Record]] = {
    "attempts": _without({"held", "claimant"}),
    "webhooks": _without({"run", "state"}),
}


def _texts(fields: dict[bytes, bytes]) -> dict[str, str]:
    return {as_text(name): as_text(value) for name, value in sorted(fields.items())}


def _rewritten(stored: str, change: Callable[[Record], Record]) -> str:
    return json.dumps(change(json.loads(stored)), ensure_ascii=False, sort_keys=True)


def indexes_in(transcripts: dict[str, str]) -> list[Index]:
    return [Index.model_validate_json(stored) for field, stored in transcripts.items() if " " not in field]


def archived(checkpoint: Checkpoint) -> str:
    record = checkpoint.model_dump(exclude_defaults=True, exclude={"conversation"})
    return json.dumps(record | {"generation": 0, "rank": 0}, sort_keys=True)


def _for_the_script(dump: RunDump) -> Record:
    head = dump.hashes["head"]
    marked = head | {"run": _rewritten(head["run"], lambda run: run | {"imported": True})}
    events = [[event_id, *chain.from_iterable(fields.items())] for event_id, fields in dump.events]
    hashes = {**dump.hashes, "head": marked}
    return dump.model_dump() | {"hashes": hashes, "events": events, "status": dump.run.status}


class Dumps:
    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, run_id: str) -> RunDump:
        """At one instant, and with nothing in it that a worker would act on."""
        with self._database.redis() as connection:
            reads = connection.pipeline()
            for name in get_args(HashName):
                reads.hgetall(run_key(run_id, name))
            for name in get_args(ListName):
                reads.lrange(run_key(run_id, name), 0, -1)
            reads.zrange(run_key(run_id, "notices"), 0, -1).xrange(run_key(run_id, "events"))
            reads.smembers(run_key(run_id, "texts")).smembers(run_key(run_id, "bulk"))
            *parts, notices, events, texts, bulk = reads.execute()
        hashes = {name: _texts(parts.pop(0)) for name in get_args(HashName)}
        if not (hashes["head"] and is_run_id(run_id)):
            raise unknown_run(run_id)
        if json.loads(hashes["head"]["run"]).get("pruning"):
            raise being_pruned(run_id)
        frozen = self._frozen_delivery(run_id) if "delivery" in json.loads(hashes["head"]["run"]) else {}
        hashes["head"]["run"] = _rewritten(hashes["head"]["run"], lambda run: inert_run(run) | frozen)
        for name, inert in INERT.items():
            hashes[name] = {field: _rewritten(stored, inert) for field, stored in hashes[name].items()}
        checkpoints = self._with_sound_patches(parse_checkpoints(hashes["checkpoints"]))
        hashes["checkpoints"] = {node: archived(checkpoint) for node, checkpoint in checkpoints.items()}
        patches = {digest for checkpoint in checkpoints.values() for digest in patches_in(checkpoint)}
        logs = {json.loads(stored).get("log") for stored in hashes["attempts"].values()}
        logs |= {page for index in indexes_in(hashes["transcripts"]) for page in index.pages}
        return RunDump(
            id=run_id,
            hashes=hashes,
            lists={name: list(map(as_text, parts.pop(0))) for name in get_args(ListName)},
            notices=list(map(as_text, notices)),
            events=[(as_text(event_id), _texts(fields)) for event_id, fields in events],
            texts=sorted({*map(as_text, texts), *patches}),
            bulk=sorted(logs.intersection(map(as_text, bulk))),
        )

    def _frozen_delivery(self, run_id: str) -> Record:
        shown = Deliveries(self._database).shown([run_id]).get(run_id)
        return {"frozenDelivery": inert_delivery(shown).model_dump_json()} if shown else {}

    def _with_sound_patches(self, checkpoints: dict[str, Checkpoint]) -> dict[str, Checkpoint]:
        """The rest of a run is worth exporting without the others."""
        named = {digest for checkpoint in checkpoints.values() for digest in patches_in(checkpoint)}
        sound = {digest for digest, data in Texts(self._database).each(named) if isinstance(data, bytes)}
        return {node: each for node, each in checkpoints.items() if each.patch and patches_in(each) <= sound}

    def head(self, run_id: str) -> tuple[StoredRun, str] | None:
        """A run's record and its rules' state."""
        with self._database.redis() as connection:
            run, state = connection.hmget(run_key(run_id, "head"), "run", "state")
        return (StoredRun.model_validate_json(run), as_text(state)) if run else None

    def restore(self, dumps: Sequence[RunDump]) -> None:
        """The first is the run, and the rest are its items. Their texts must have been uploaded."""
        run, labels = dumps[0].run, dumps[0].about.labels.items()
        answer = self._database.call(
            "restore",
            runs=[_for_the_script(dump) for dump in dumps],
            digests=sorted({digest for dump in dumps for digest in (*dump.texts, *dump.bulk)}),
            tenant=run.tenant,
            room=room_of(Caller()),
            submittedAt=run.submitted_at,
            indexes=[
                f"status:{run.status}",
                f"tenant:{run.tenant}",
                *(label_index(*pair) for pair in labels),
            ],
        )
        if "taken" in answer:
            raise id_taken(answer["taken"])
        raise_lack_of_room(answer, Caller())
        if "missing" in answer:
            raise MissingText(answer["missing"])


def id_taken(run_id: str) -> Conflict:
    return Conflict(
        f"This ledger has another run with the id {run_id}, another state of it, or is pruning it. "
        "Import the archive into another ledger, or prune that run first."
    )
