"""Whether records from outside are safe for the scripts, and a view that lets readers try them first."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from okstra_workers.ledger.checkpoints import parse_checkpoints, patches_in
from okstra_workers.ledger.database import is_run_id
from okstra_workers.ledger.delivery_records import frozen_delivery
from okstra_workers.ledger.dumps import (
    INERT,
    HashName,
    ListName,
    Record,
    RunDump,
    archived,
    indexes_in,
    inert_delivery,
    inert_run,
)
from okstra_workers.ledger.reads import parse_event, parse_run
from okstra_workers.ledger.records import StoredRun, StoredSummary, WholeRun
from okstra_workers.ledger.webhooks import parse_deliveries
from okstra_workers.model.checkpoints import Checkpoint
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.model.receipt import WebhookDelivery
from okstra_workers.model.step import Result

_DEEPEST = 8
_EVENT_ID = re.compile(r"([1-9][0-9]{0,13})-(0|[1-9][0-9]{0,8})")
_EVENT_FIELDS = {"type", "message", "stage", "packetId", "attemptId"}


class Unsound(ValueError):
    """Its message says what is wrong with the records."""


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise Unsound(fault)


def _suits_lua(value: Any, depth: int = 0) -> bool:
    """To Lua a null is a true value, and a number has 53 bits."""
    if isinstance(value, dict | list):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_suits_lua(each, depth + 1) for each in inner)
    if isinstance(value, str):
        return not re.search("[\ud800-\udfff]", value)
    return value is not None and abs(value) < 2**53


def _record(stored: str) -> Record:
    record: Record = json.loads(stored)
    _require(isinstance(record, dict) and _suits_lua(record), "a record has a value that no ledger holds")
    _require(not any("_" in name for name in record), "a record has a misspelt field")
    return record


def _check_head(dump: RunDump, root: RunDump) -> None:
    record, run = _record(dump.hashes["head"]["run"]), dump.run
    _require(set(dump.hashes["head"]) == {"run", "about", "state"}, "a run's head has other fields")
    _require(is_run_id(dump.id) and run.id == dump.id, "a run's id is not valid")
    _require(run.status in ENDED_STATUSES and run.finished_at, "a run has not ended")
    _require(record == inert_run(record), "a run is tied to workers, a token or a webhook")
    frozen = frozen_delivery(run)
    _require(frozen is None or frozen == inert_delivery(frozen), "a delivery is still under way")
    numbers = [record[name] for name in ("submittedAt", "finishedAt", "version", "epoch", "calls")]
    _require(all(type(n) is int for n in [*numbers, *record["count"].values()]), "a count is no number")
    if dump is root:
        _require(run.batch is None and record["shelf"] == run.status, "the run is not listed as it ended")
    else:
        own = re.fullmatch(re.escape(root.id) + r"(\.[0-9]+){1,2}", dump.id) and run.batch == root.id
        _require(own and not dump.lists["items"], "it holds a run that is no item of its batch")
        _require(run.tenant == root.run.tenant, "an item has another tenant")


def _check_records(dump: RunDump, items: Mapping[str, RunDump]) -> None:
    hashes, lists = dump.hashes, dump.lists
    _require(set(hashes["steps"]) == set(hashes["specs"]) >= set(hashes["outcomes"]), "a step is missing")
    _require(sorted(lists["packets"] + lists["others"]) == sorted(hashes["nodes"]), "a node is missing")
    names: dict[HashName, str] = {"nodes": "name", "steps": "id", "attempts": "id", "webhooks": "id"}
    for part, name in names.items():
        for field, stored in hashes[part].items():
            record = _record(stored)
            _require(record[name] == field, "a record is under another's name")
            if part in INERT:
                _require(record == INERT[part](record), "it holds a slot or a webhook to send")
            if part in ("nodes", "attempts"):
                _require(record["step"] in hashes["steps"], "a step is missing")
            if part == "attempts":
                _require(record["status"] not in ("reserved", "running"), "an attempt is open")
            _require("child" not in record or record["child"] in items, "a step names a run outside it")
    for stored in hashes["results"].values():
        Result.model_validate_json(stored)
    for stored in hashes["inputs"].values():
        _require(all(each["step"] in hashes["steps"] for each in json.loads(stored)), "an input is missing")
    _require(set(hashes["item-calls"].values()) <= set(items), "a call names a run outside it")
    _require(len(lists["calls"]) == dump.run.calls, "its calls do not add up")
    for attempt in lists["calls"] + lists["chores"]:
        owner = items[hashes["item-calls"][attempt]] if attempt in hashes["item-calls"] else dump
        _require(attempt in owner.hashes["attempts"], "an attempt is missing")


def _check_steering(dump: RunDump, kept: set[str]) -> None:
    told_to = json.loads(dump.hashes["head"]["run"]).get("toldTo", [])
    numbers = {str(number) for number, _ in enumerate(told_to, 1)}
    _require(isinstance(told_to, list) and set(dump.hashes["told"]) == numbers, "an instruction is missing")
    for stored in dump.hashes["checkpoints"].values():
        checkpoint = Checkpoint.model_validate(_record(stored))
        _require(stored == archived(checkpoint), "a checkpoint has more than its patches")
        _require(patches_in(checkpoint) <= kept, "a text is missing")


def _check_events(dump: RunDump) -> None:
    last = (0, 0)
    for event_id, fields in dump.events:
        match = _EVENT_ID.fullmatch(event_id)
        place = (int(match[1]), int(match[2])) if match else last
        _require(place > last and set(fields) == _EVENT_FIELDS, "an event is out of order or malformed")
        parse_event(event_id.encode(), {name.encode(): value.encode() for name, value in fields.items()})
        last = place


def _named_texts(whole: WholeRun) -> Iterator[str | None]:
    state = whole.state
    yield from (state.request, state.setup, state.plan, state.output, state.data, state.combined)
    for outcome in whole.outcomes.values():
        yield from (outcome.text, outcome.data, outcome.patch, outcome.seen, outcome.evidence)
    for attempt in whole.attempts:
        yield from (attempt.prompt, attempt.output)


class _Checkpoints:
    def __init__(self, dumps: Sequence[RunDump]) -> None:
        self._stored = {dump.id: dump.hashes["checkpoints"] for dump in dumps}

    def of_run(self, run_id: str) -> dict[str, Checkpoint]:
        return parse_checkpoints(self._stored[run_id])


class DumpView:
    """Stands in for the parts of a ledger that readers use, over records that are in none yet."""

    def __init__(self, dumps: Sequence[RunDump], read: Callable[[str], str]) -> None:
        self.reads = self.texts = self.webhooks = self.deliveries = self
        self.checkpoints = _Checkpoints(dumps)
        self.read = read
        self._dumps = {dump.id: dump for dump in dumps}
        self._given = dumps

    def check(self) -> None:
        """Raises Unsound, or whatever a reader would."""
        root, *items = self._given
        kept = {digest for dump in self._given for digest in dump.texts}
        _require(len(self._dumps) == len(self._given), "it holds a run twice")
        for dump in self._given:
            _require(set(dump.hashes) == set(get_args(HashName)), "a part of a run is missing")
            _require(set(dump.lists) == set(get_args(ListName)), "a part of a run is missing")
            own = {item.id: item for item in items} if dump is root else {}
            _require(dump.lists["items"] == list(own), "its items are not those of its batch")
            _check_head(dump, root)
            _check_records(dump, own)
            _check_steering(dump, kept)
            _check_events(dump)
            pages = {page for index in indexes_in(dump.hashes["transcripts"]) for page in index.pages}
            _require(pages <= set(dump.bulk), "a transcript's page is missing")
            whole = self.whole(dump.id)
            _require(set(filter(None, _named_texts(whole))) <= kept, "a text is missing")
            of_items = (o for step, o in whole.outcomes.items() if whole.steps[step].stage == "item")
            made_by = {outcome.run_id for outcome in of_items if outcome.run_id}
            _require(made_by <= set(own), "an item's result names a run outside it")
            self.of_run(dump.id)

    def whole(self, run_id: str, *, attempts: bool = True) -> WholeRun:
        dump = self._dumps[run_id]
        parts = {
            str(name): {k: v.encode() for k, v in fields.items()} for name, fields in dump.hashes.items()
        }
        return parse_run(parts, [notice.encode() for notice in dump.notices])

    def part(self, run_id: str, nodes: str, attempts: str, window: range) -> WholeRun:
        """For a batch's calls. The first window stands for them all."""
        parts = [self.whole(dump.id) for dump in (self._given if window.start == 0 else self._given[-1:])]
        steps = {f"{part.run.id}/{name}": step for part in parts for name, step in part.steps.items()}
        calls = [a.model_copy(update={"step": f"{p.run.id}/{a.step}"}) for p in parts for a in p.attempts]
        return replace(parts[0], steps=steps, attempts=calls)

    def heads(self, run_ids: Iterable[str]) -> list[StoredRun]:
        return [self._dumps[run_id].run for run_id in run_ids if run_id in self._dumps]

    def starter(self, item: StoredRun) -> None:
        """Its batch's steps are read with the batch."""

    def stored_summary(self, run_id: str) -> StoredSummary:
        whole = self.whole(run_id)
        return StoredSummary(whole.run, self._dumps[run_id].about, whole.state)

    def read_all(self, digests: Iterable[str | None]) -> dict[str, str]:
        return {digest: self.read(digest) for digest in set(digests) if digest}

    read_to_show = read_all

    def shown(self, run_ids: Iterable[str]) -> dict[str, DeliveryRecord]:
        return {run_id: found for run_id in run_ids if (found := frozen_delivery(self._dumps[run_id].run))}

    def of_run(self, run_id: str) -> list[WebhookDelivery]:
        return parse_deliveries(self._dumps[run_id].hashes["webhooks"].values())
