"""Reading the ledger. Nothing here writes."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from okstra_workers.ledger.connection import SOCKET_TIMEOUT_SECONDS
from okstra_workers.ledger.controls import unknown_run
from okstra_workers.ledger.database import PREFIX, Database, is_run_id, moment, run_key
from okstra_workers.ledger.delivery_records import StoredDelivery, frozen_delivery
from okstra_workers.ledger.lazy import Unparsed, UnparsedNode
from okstra_workers.ledger.paging import pages
from okstra_workers.ledger.records import (
    About,
    Advert,
    StoredAttempt,
    StoredRun,
    StoredSummary,
    StoredWorker,
    Wait,
    WholeRun,
)
from okstra_workers.model.checkpoints import Instruction
from okstra_workers.model.receipt import Event
from okstra_workers.model.step import Outcome, RunState
from okstra_workers.rules.step import Node, Step
from okstra_workers.rules.stored_steps import parse_step

_EVENTS_A_PAGE = 1000
_WORKERS_A_PAGE = 20
_MOST_PARSED_STEPS = 1000
_LONGEST_BLOCK_SECONDS = SOCKET_TIMEOUT_SECONDS / 2
_PARTS = ("head", "nodes", "steps", "specs", "outcomes", "told", "attempts")


def _block_ms(seconds: float) -> int | None:
    return round(min(seconds, _LONGEST_BLOCK_SECONDS) * 1000) or None if seconds > 0 else None


def parse_event(event_id: bytes, fields: dict[bytes, bytes]) -> Event:
    present = {name.decode(): value.decode(errors="replace") for name, value in fields.items() if value}
    at = moment(int(event_id.partition(b"-")[0]))
    return Event.model_validate({"eventId": event_id.decode(), "at": at, **present})


def _emptying(stored: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """So that a large run is not held twice over."""
    for name in list(stored):
        yield name, stored.pop(name)


def _parsed(
    parts: dict[str, dict[str, bytes]], *, lazily: bool
) -> tuple[Mapping[str, Step], Mapping[str, Outcome]]:
    if lazily:
        return Unparsed(parts["specs"], parse_step), Unparsed(parts["outcomes"], Outcome.model_validate_json)
    steps = {step_id: parse_step(spec) for step_id, spec in _emptying(parts["specs"])}
    return steps, {name: Outcome.model_validate_json(each) for name, each in _emptying(parts["outcomes"])}


def parse_run(parts: dict[str, dict[str, bytes]], notices: list[bytes], *, lazily: bool = False) -> WholeRun:
    states, started, children = {}, set(), {}
    for step_id, stored in _emptying(parts["steps"]):
        record = json.loads(stored)
        states[step_id] = sys.intern(record["state"])
        if record.get("started"):
            started.add(step_id)
        if "child" in record:
            children[step_id] = record["child"]
    places = (json.loads(stored) for _, stored in _emptying(parts["nodes"]))
    ranked = sorted((place["rank"], place["name"], place["step"]) for place in places)
    steps, outcomes = records = _parsed(parts, lazily=lazily)
    nodes = {
        name: UnparsedNode(step_id, step_id in started, records)
        if lazily
        else Node(step_id, steps[step_id], outcomes.get(step_id), step_id in started)
        for _, name, step_id in ranked
    }
    attempts = map(StoredAttempt.model_validate_json, parts["attempts"].values())
    told = parts.get("told", {})
    return WholeRun(
        run=StoredRun.model_validate_json(parts["head"]["run"]),
        state=RunState.model_validate_json(parts["head"]["state"]),
        nodes=nodes,
        steps=steps,
        outcomes=outcomes,
        children=children,
        step_states=states,
        attempts=sorted(
            (a for a in attempts if a.status != "reserved"), key=lambda a: (a.started_at, a.rank)
        ),
        notices=[notice.decode() for notice in notices],
        told=[Instruction.model_validate_json(told[number]) for number in sorted(told, key=int)],
    )


def _call(attempt: dict[str, Any], spec: str) -> tuple[StoredAttempt, Step]:
    return StoredAttempt.model_validate(attempt), parse_step(spec)


class Reads:
    def __init__(self, database: Database) -> None:
        self._database = database

    def stored_summary(self, run_id: str) -> StoredSummary:
        answer = self._database.call("summary", run=run_id)
        if not answer:
            raise unknown_run(run_id)
        run, delivery = StoredRun.model_validate(answer["run"]), answer.get("delivery")
        return StoredSummary(
            run=run,
            about=About.model_validate_json(answer["about"]),
            state=RunState.model_validate_json(answer["state"]),
            running=[_call(*pair) for pair in answer["running"]],
            waits=[Wait.model_validate(wait) for wait in answer["waits"]],
            moving=answer["moving"],
            delivery=StoredDelivery(delivery).shown_for(run.id) if delivery else frozen_delivery(run),
        )

    def whole(self, run_id: str, *, attempts: bool = True) -> WholeRun:
        names = _PARTS if attempts else _PARTS[:-1]
        with self._database.redis() as connection:
            transaction = connection.pipeline()
            for name in names:
                transaction.hgetall(run_key(run_id, name))
            *hashes, notices = transaction.zrange(run_key(run_id, "notices"), 0, -1).execute()
        if not hashes[0]:
            raise unknown_run(run_id)
        parts = {name: {field.decode(): value for field, value in hashes.pop(0).items()} for name in names}
        lazily = not attempts and len(parts["specs"]) > _MOST_PARSED_STEPS
        return parse_run({"attempts": {}} | parts, notices, lazily=lazily)

    def head(self, run_id: str) -> StoredRun:
        with self._database.redis() as connection:
            stored = connection.hget(run_key(run_id, "head"), "run")
        if stored is None:
            raise unknown_run(run_id)
        return StoredRun.model_validate_json(stored)

    def part(self, run_id: str, nodes: str, attempts: str, places: Sequence[int]) -> WholeRun:
        """A run with only those nodes and attempts that lie at `places` in the two lists that are named."""
        is_window = isinstance(places, range) and places
        where = {"first": places[0], "last": places[-1]} if is_window else {"places": list(places)}
        return self._part(run_id, nodes=nodes, attempts=attempts, **where)[0]

    def marks(self, run_id: str) -> tuple[WholeRun, str]:
        """A run with no nodes, and a letter for each packet that has a step: see `marks` in steps.lua."""
        return self._part(run_id, nodes="", attempts="", marks=True)

    def _part(self, run_id: str, **wanted: Any) -> tuple[WholeRun, str]:
        answer = self._database.call("part", run=run_id, **wanted)
        if not answer:
            raise unknown_run(run_id)
        notices = [notice.encode() for notice in answer["notices"]]
        return parse_run(answer["parts"], notices), answer.get("marks", "")

    def first_steps(self, run_id: str, count: int) -> Iterator[Step]:
        """The step that each of its first `count` packets began with."""
        for start in range(0, count, _MOST_PARSED_STEPS):
            stop = min(start + _MOST_PARSED_STEPS, count)
            with self._database.redis() as connection:
                names = connection.lrange(run_key(run_id, "packets"), start, stop - 1)
                specs = names and connection.hmget(run_key(run_id, "specs"), [name + b"#1" for name in names])
            yield from map(parse_step, filter(None, specs))

    def heads(self, run_ids: Iterable[str]) -> Iterator[StoredRun]:
        """Of those runs that exist."""
        for page in pages(run_ids, _MOST_PARSED_STEPS):
            with self._database.redis() as connection:
                batch = connection.pipeline(transaction=False)
                for run_id in page:
                    batch.hget(run_key(run_id, "head"), "run")
                found = batch.execute()
            yield from map(StoredRun.model_validate_json, filter(None, found))

    def starter(self, item: StoredRun) -> Step | None:
        """The step of its batch that started it."""
        if not (item.batch and item.batch_step):
            return None
        with self._database.redis() as connection:
            spec = connection.hget(run_key(item.batch, "specs"), item.batch_step)
        return parse_step(spec) if spec else None

    def attempt(self, run_id: str, attempt_id: str) -> StoredAttempt | None:
        with self._database.redis() as connection:
            item = connection.hget(run_key(run_id, "item-calls"), attempt_id)
            stored = connection.hget(run_key(item.decode() if item else run_id, "attempts"), attempt_id)
        return StoredAttempt.model_validate_json(stored) if stored else None

    def have_results(self, attempts: Sequence[tuple[str, str]]) -> list[bool]:
        """For each pair of run and attempt, in one round trip."""
        with self._database.redis() as connection:
            batch = connection.pipeline(transaction=False)
            for run_id, attempt_id in attempts:
                batch.hget(run_key(run_id, "attempts"), attempt_id)
            return [bool(stored and json.loads(stored).get("reported")) for stored in batch.execute()]

    def tenant_of(self, run_id: str) -> str:
        with self._database.redis() as connection:
            stored = connection.hget(run_key(run_id, "head"), "run") if is_run_id(run_id) else None
        if stored is None:
            self._database.check_format()
            raise unknown_run(run_id)
        return str(json.loads(stored)["tenant"])

    def run_of_attempt(self, attempt_id: str) -> str | None:
        """For an attempt that still holds its slot."""
        with self._database.redis() as connection:
            run_id = connection.hget(f"{PREFIX}held", attempt_id.encode(errors="replace"))
        return run_id.decode() if run_id else None

    def events(self, cursors: Mapping[str, str | None], wait: float) -> dict[str, list[Event]]:
        """One page for each run that has events after its cursor."""
        runs = {run_key(run_id, "events"): run_id for run_id in cursors}
        streams = {key: cursors[run_id] or "0" for key, run_id in runs.items()}
        with self._database.redis() as connection:
            found = connection.xread(streams, count=_EVENTS_A_PAGE, block=_block_ms(wait)) if streams else []
        return {runs[key.decode()]: [parse_event(*entry) for entry in entries] for key, entries in found}

    def await_signal(self, run_id: str, after: str, wait: float) -> str:
        """Block until the run ends or resumes, for at most `wait` seconds. Returns the next `after`."""
        with self._database.redis() as connection:
            found = connection.xread({run_key(run_id, "signal"): after}, block=_block_ms(wait))
        return found[0][1][-1][0].decode() if found else after

    def knows_worker(self, worker_id: str) -> bool:
        with self._database.redis() as connection:
            return bool(connection.hexists(f"{PREFIX}workers", worker_id))

    def worker_ids(self, scope: str) -> list[str]:
        """Those that offer to serve the scope, whether or not their leases hold."""
        with self._database.redis() as connection:
            records = map(json.loads, connection.hvals(f"{PREFIX}workers"))
            return [record["id"] for record in records if record["scope"] == scope]

    def workers(self, *, calls: bool = False) -> list[StoredWorker]:
        """Read a few at a time, so that a large fleet's heartbeats do not wait for the listing."""
        with self._database.redis() as connection:
            ids = [worker_id.decode() for worker_id in connection.zrange(f"{PREFIX}pulses", 0, -1)]
        return [
            StoredWorker(
                advert=Advert.model_validate(entry["worker"]),
                draining=entry["worker"].get("draining", False),
                suspended=list(entry["worker"]["benches"]),
                running=[(run_id, *_call(attempt, spec)) for attempt, spec, run_id in entry["running"]],
            )
            for page in pages(ids, _WORKERS_A_PAGE)
            for entry in self._database.call("workers", ids=page, calls=calls)["workers"]
        ]
