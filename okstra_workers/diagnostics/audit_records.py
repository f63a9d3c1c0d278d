"""A run's raw records, parsed for the audit."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import Json

from okstra_workers.ledger.inspection import RawRun
from okstra_workers.ledger.records import About, StoredAttempt, StoredRun
from okstra_workers.model.base import Document
from okstra_workers.model.calls import Usage
from okstra_workers.model.checkpoints import Instruction
from okstra_workers.model.delivery import Order, Progress
from okstra_workers.model.step import Outcome, Result, RunState
from okstra_workers.rules import lifecycle
from okstra_workers.rules.kinds.vote import VoteStep
from okstra_workers.rules.step import Step
from okstra_workers.rules.stored_steps import parse_step

T = TypeVar("T")


class Damaged(Exception):
    """The records cannot be read, so no other invariant can be checked."""


class Head(StoredRun):
    count: dict[str, int]
    nodes: int
    attempts: int
    parked: bool = False
    told_to: list[str] = []


class NodeRecord(Document):
    step: str
    settled: str | None = None
    digest: str | None = None
    packet: bool = False


class StepRecord(Document):
    state: str
    holder: str | None = None
    result_from: str | None = None
    child: str | None = None


class Attempt(StoredAttempt):
    held: bool = False
    heard: int = 0


class Input(Document):
    step: str
    digest: str | None = None


class ItemTotals(Document):
    status: str
    calls: int
    measured: int
    usage: Usage


class Delivery(Document):
    order: Json[Order]
    progress: Json[Progress] | None = None
    asked: int
    answered: int
    due: int | None = None
    called_off: bool = False


@dataclass(frozen=True)
class Records:
    raw: RawRun
    run: Head
    state: RunState
    nodes: dict[str, NodeRecord]
    steps: dict[str, StepRecord]
    specs: dict[str, Step]
    inputs: dict[str, list[Input]]
    results: dict[str, Result]
    outcomes: dict[str, Outcome]
    attempts: dict[str, Attempt]
    items: dict[str, ItemTotals]
    delivery: Delivery | None
    """The one that it holds."""

    def current(self) -> Iterator[tuple[str, Step, Outcome | None]]:
        for node in self.nodes.values():
            yield node.step, self.specs[node.step], self.outcomes.get(node.step)

    def votes(self) -> list[tuple[Step, Outcome | None]]:
        """Those of the last round."""
        return [
            (step, outcome)
            for _, step, outcome in self.current()
            if isinstance(step, VoteStep) and step.round == self.state.round
        ]


def parsed(what: str, parse: Callable[[Any], T], stored: object) -> T:
    if stored is None:
        raise Damaged(f"{what} is missing.")
    try:
        return parse(stored)
    except (ValueError, TypeError):
        raise Damaged(f"{what} cannot be read.") from None


def _inputs(stored: str) -> list[Input]:
    return [Input.model_validate(one) for one in json.loads(stored)]


def records_of(raw: RawRun) -> Records:
    def each(name: str, parse: Callable[[str], T]) -> dict[str, T]:
        return {key: parsed(f"Record {key} in `{name}`", parse, one) for key, one in raw.hashes[name].items()}

    if raw.unreadable:
        raise Damaged(f"Its key `{raw.unreadable[0]}` is of the wrong type.")
    head = raw.hashes["head"]
    records = Records(
        raw=raw,
        run=parsed("The run's own record", Head.model_validate_json, head.get("run")),
        state=parsed("The run's state", RunState.model_validate_json, head.get("state")),
        nodes=each("nodes", NodeRecord.model_validate_json),
        steps=each("steps", StepRecord.model_validate_json),
        specs=each("specs", parse_step),
        inputs=each("inputs", _inputs),
        results=each("results", Result.model_validate_json),
        outcomes=each("outcomes", Outcome.model_validate_json),
        attempts=each("attempts", Attempt.model_validate_json),
        items={
            item: parsed(f"The run {item} of an item", ItemTotals.model_validate, totals or None)
            for item, totals in raw.items.items()
        },
        delivery=each("delivery", Delivery.model_validate_json).get("record"),
    )
    parsed("The record of its task", About.model_validate_json, head.get("about"))
    for number, _ in enumerate(records.run.told_to, 1):
        parsed(f"Instruction {number}", Instruction.model_validate_json, raw.hashes["told"].get(str(number)))
    if records.run.delivery == raw.id and records.delivery is None:
        raise Damaged("Its delivery is missing.")
    if records.state.phase not in lifecycle.transitions():
        raise Damaged("The run's state cannot be read.")
    _check_links(records)
    return records


def _check_links(records: Records) -> None:
    named = {*records.steps, *records.specs, *records.outcomes, *records.inputs}
    named |= {node.step for node in records.nodes.values()}
    named |= {attempt.step for attempt in records.attempts.values()}
    named |= {one.step for inputs in records.inputs.values() for one in inputs}
    if lost := named - (records.steps.keys() & records.specs.keys()):
        raise Damaged(f"Step {min(lost)} is missing.")
    if lost := {step.node for step in records.specs.values()} - records.nodes.keys():
        raise Damaged(f"Node {min(lost)} is missing.")
