"""One item of a batch. Its step starts a run of its own, and waits for that run to end."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from okstra_workers.jobs.batches import filled, varies_workspace
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import Packet, is_packet_id
from okstra_workers.model.pins import Request, Setup, Staff
from okstra_workers.model.step import Item, Outcome, ReadText, Retry, RunState
from okstra_workers.rules import budgets
from okstra_workers.rules.kinds.listing import listed_paths
from okstra_workers.rules.run import DONE, Move, Run, Steps, failed, packet_node
from okstra_workers.rules.step import Change, Done, Finished, Node, Step, Tools
from okstra_workers.views.cells import markdown_text
from okstra_workers.views.findings import gist_of
from okstra_workers.views.format import clipped

_LABEL_CHARACTERS = 200
_CELL_CHARACTERS = 120


class ItemStep(Step):
    kind = stage = "item"
    titled = "Item '{step.packet_id}'"
    fails_as = FailureCode.ITEMS_FAILED
    is_listed = True
    is_optional: ClassVar[bool] = False  # `minPassed` decides how many may fail

    packet: Packet
    item: Item

    def perform(self, tools: Tools) -> Done:
        return tools.start_item(self.item), None

    def request(self, batch: Request, setup: Setup, read: ReadText) -> Request:
        """Raises InvalidInput if its values make the job invalid."""
        return request_for(batch, setup, filled(batch.job, self.item.values))

    def run_of(self, child: str | None) -> str | None:
        """`child` is the run that this very step has last started."""
        return child

    def judge(self, finished: Finished) -> Change:
        ending = finished.result.item
        if ending is None:
            return Change(delegate=True)
        if ending.failure is None:
            outcome = Outcome(status="accepted", run_id=ending.run, text=ending.output, data=ending.data)
            return Change(outcome=outcome)
        if ending.failure.budget_limit in budgets.OF_A_WHOLE_RUN:
            message = f"{self.title} is unfinished. {ending.failure.message}"
            halt = ending.failure.model_copy(update={"message": message})
            return Change(retry=Retry(finished.tries), halt=halt)
        message = f"{ending.failure.code}: {ending.failure.message}"
        limit = ending.failure.budget_limit
        return Change(
            outcome=Outcome(status="failed", run_id=ending.run, message=message, budget_limit=limit)
        )

    def fail(self, finished: Finished, outcome: Outcome) -> Change:
        """A bad item does not stop the others. The end of the budget does."""
        if finished.result.final:
            return super().fail(finished, outcome)
        return Change(outcome=finished.without_changes(outcome))

    def is_resumed(self, state: RunState) -> bool:
        return state.phase == "items"


def request_for(batch: Request, setup: Setup, data: dict[str, Any]) -> Request:
    """An item's job runs with all that its batch pinned."""
    terms = batch.job.for_each
    assert terms
    data["budget"] = {"usd": terms.per_item_usd, "perPacketUsd": batch.job.budget.per_packet_usd}
    staff = Staff(
        roles=setup.roles,
        models=setup.models,
        agents=setup.agents,
        gate_pins=setup.gate_pins,
        limits=setup.limits,
        require_proven_isolation=setup.require_proven_isolation,
    )
    pinned = {"staff": staff, "workspace": None if varies_workspace(batch.job) else setup.workspace}
    return batch.model_copy(
        update={"job": parse_job(data, is_item=True), "reusable": None, "is_item": True, **pinned}
    )


def begin(run: Run) -> Change:
    items = [{"path": path} for path in listed_paths(run)] if run.batch.glob else run.batch.items
    return Change(steps=item_steps(items))


def item_ids(items: Sequence[Mapping[str, str]]) -> list[str]:
    """Their first values, if those can be ids. Otherwise their numbers."""
    firsts = [next(iter(values.values()), "") for values in items]
    named = len(set(firsts)) == len(items) and all(map(is_packet_id, firsts))
    return firsts if named else [str(number) for number in range(1, len(items) + 1)]


def item_steps(items: Sequence[Mapping[str, str]]) -> Steps:
    ids = item_ids(items)

    def step(index: int) -> ItemStep:
        number, name, values = index + 1, ids[index], items[index]
        label = ", ".join(f"{name}={value}" for name, value in values.items())[:_LABEL_CHARACTERS]
        packet = Packet(packet_id=name, objective=label or name, required=False)
        item = Item(number=number, values=dict(values))
        return ItemStep(node=packet_node(name), packet=packet, item=item)

    return Steps(len(items), step)


def conclude(run: Run) -> Move:
    rows = None if run.setup.job.output_schema is None else _rows(run)
    data = None if rows is None else run.keep(json.dumps(rows, ensure_ascii=False))
    run.update(output=run.keep_joined(_output(run)), data=data, gist=gist_of(rows))
    missing = [node for node in run.packets.values() if not node.accepted_text]
    total = len(run.packets)
    needed = run.batch.min_passed or total
    if total - len(missing) >= needed:
        run.notices += [f"{len(missing)} of {total} items failed."] if missing else []
        return DONE
    first = f" The first: {missing[0].step.title}. {_result(run, missing[0])}" if missing else ""
    message = f"{total - len(missing)} of {total} items passed, and {needed} must.{first}"
    limits = [limit for node in missing if (limit := node.outcome and node.outcome.budget_limit)]
    if limits and len(missing) > 1:
        message += f" {budgets.after_items(len(limits))}"
    return failed(FailureCode.ITEMS_FAILED, message, budget_limit=next(iter(limits), None))


def _rows(run: Run) -> list[dict[str, object]]:
    return [
        {
            "item": node.step.item.values,
            "data": json.loads(run.read(node.outcome.data)) if node.outcome.data else None,
        }
        for node in run.reading_ahead(run.packets.values(), "data")
        if isinstance(node.step, ItemStep) and node.outcome
    ]


def _result(run: Run, node: Node) -> str:
    return run.text(node.step.node) if node.accepted_text else node.outcome.message if node.outcome else ""


def _cell(text: str) -> str:
    return markdown_text(clipped(" ".join(text.split()), _CELL_CHARACTERS))


def items_table(run: Run) -> str:
    passed = "passed" if run.setup.job.verify else "unverified"
    rows = (
        [node.step.packet.objective, passed if node.accepted_text else "failed", _result(run, node)]
        for node in run.reading_ahead(run.packets.values())
        if node.step.packet
    )
    lines = ["| Item | Status | Opening of the result |", "|---|---|---|"]
    return "\n".join([*lines, *("| " + " | ".join(map(_cell, row)) + " |" for row in rows)])


def item_sections(run: Run) -> Iterator[tuple[str, str]]:
    """Each item's number and label, with its result."""
    for number, node in enumerate(run.reading_ahead(run.packets.values()), 1):
        assert node.step.packet
        mark = "" if node.accepted_text else "FAILED. "
        yield f"{number}. {node.step.packet.objective}", mark + _result(run, node).strip()


def _output(run: Run) -> Iterator[str]:
    """In Markdown: a table of the items, and each item's result."""
    yield items_table(run)
    for title, text in item_sections(run):
        number, _, label = title.partition(" ")
        yield f"\n\n## {number} {markdown_text(label)}\n\n{text}"
