"""Batches: one run for each item, a table of their results, and a summary."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from okstra_workers.jobs.reading import parse_job
from okstra_workers.jobs.templating import filled, varies_workspace
from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import MAX_PACKETS, Packet, is_packet_id
from okstra_workers.model.pins import Request, Roles, Setup, Staff
from okstra_workers.model.step import Change, Item, ItemEnding, Node, Outcome, Step
from okstra_workers.rules import steps, summaries
from okstra_workers.rules.failures import failure
from okstra_workers.rules.run import Run, accepted_text, extended
from okstra_workers.views.cells import markdown_text

LISTING_NODE = "listing"
_LABEL_CHARACTERS = 200
_CELL_CHARACTERS = 120


def begin(run: Run) -> Change:
    batch = run.request.job.for_each
    assert batch
    if batch.glob:
        return Change(
            state=run.moved(phase="listing").state, steps=[Step(node=LISTING_NODE, stage="listing")]
        )
    return _release(run, batch.items)


def after_listing(run: Run) -> Change:
    paths = json.loads(run.text(LISTING_NODE))
    if not 1 <= len(paths) <= MAX_PACKETS:
        message = (
            f"forEach.glob matches {len(paths)} files of the workspace, and must match 1 to {MAX_PACKETS}."
        )
        return Change(end=failure(FailureCode.JOB_INVALID, message))
    return _release(run, [{"path": path} for path in paths])


def _release(run: Run, items: Sequence[Mapping[str, str]]) -> Change:
    firsts = [next(iter(values.values()), "") for values in items]
    named = len(set(firsts)) == len(items) and all(map(is_packet_id, firsts))
    work = []
    for number, values in enumerate(items, 1):
        label = ", ".join(f"{name}={value}" for name, value in values.items())[:_LABEL_CHARACTERS]
        name = firsts[number - 1] if named else str(number)
        packet = Packet(packet_id=name, objective=label or name, required=False)
        item = Item(number=number, values=dict(values))
        work.append(Step(node=steps.packet_node(name), stage="item", packet=packet, item=item))
    return Change(state=run.moved(phase="items").state, steps=work)


def item_request(batch: Request, setup: Setup, item: Item) -> Request:
    """An item runs with all that its batch pinned. Raises InvalidInput if its values make the job invalid."""
    terms = batch.job.for_each
    assert terms
    of_the_batch = ("callbackUrl", "deadlineSeconds", "maxParallel", "budget", "clarifications", "reuse")
    data = {name: value for name, value in filled(batch.job, item.values).items() if name not in of_the_batch}
    data["budget"] = {"usd": terms.per_item_usd, "perPacketUsd": batch.job.budget.per_packet_usd}
    roles = {role: getattr(setup, role) for role in ("worker", "lead", "planner", "synthesis", "critic")}
    staff = Staff(
        roles=Roles(verifier=setup.verifiers, **roles),
        models=setup.models,
        agents=setup.agents,
        limits=setup.limits,
        require_proven_isolation=setup.require_proven_isolation,
    )
    pinned = {"staff": staff, "workspace": None if varies_workspace(batch.job) else setup.workspace}
    return batch.model_copy(update={"job": parse_job(data), "precedent": None, **pinned})


def item_outcome(ending: ItemEnding) -> Outcome:
    if ending.failure:
        message = f"{ending.failure.code}: {ending.failure.message}"
        return Outcome(status="failed", run_id=ending.run, message=message)
    return Outcome(status="accepted", run_id=ending.run, text=ending.output, data=ending.data)


def _cell(text: str) -> str:
    line = " ".join(text.split())
    short = line if len(line) <= _CELL_CHARACTERS else line[: _CELL_CHARACTERS - 1] + "…"
    return markdown_text(short)


def _heading(title: str) -> str:
    number, _, label = title.partition(" ")
    return f"{number} {markdown_text(label)}"


def _result(run: Run, node: Node) -> str:
    return run.text(node.step.node) if accepted_text(node) else node.outcome.message if node.outcome else ""


def _table(run: Run) -> str:
    passed = "passed" if run.setup.job.verify else "unverified"
    rows = [
        [node.step.packet.objective, passed if accepted_text(node) else "failed", _result(run, node)]
        for node in run.packets.values()
        if node.step.packet
    ]
    lines = ["| Item | Status | Opening of the result |", "|---|---|---|"]
    return "\n".join([*lines, *("| " + " | ".join(map(_cell, row)) + " |" for row in rows)])


def _sections(run: Run) -> dict[str, str]:
    return {
        f"{node.step.item.number}. {node.step.packet.objective}": ("" if accepted_text(node) else "FAILED. ")
        + _result(run, node).strip()
        for node in run.packets.values()
        if node.step.item and node.step.packet
    }


def _data(run: Run) -> str:
    rows = [
        {
            "item": node.step.item.values,
            "data": json.loads(run.read(node.outcome.data)) if node.outcome.data else None,
        }
        for node in run.packets.values()
        if node.step.item and node.outcome
    ]
    return json.dumps(rows, ensure_ascii=False)


def after_items(run: Run) -> Change:
    terms = run.setup.job.for_each
    assert terms
    failed = [node for node in run.packets.values() if not accepted_text(node)]
    total = len(run.packets)
    needed = terms.min_passed or total
    whole = (f"## {_heading(title)}\n\n{text}" for title, text in _sections(run).items())
    output = "\n\n".join([_table(run), *whole])
    data = [] if run.setup.job.output_schema is None else [_data(run)]
    run = run.moved(output=digest_of(output), data=digest_of(data[0]) if data else None)
    if total - len(failed) < needed:
        first = f" The first: {failed[0].step.title}. {_result(run, failed[0])}" if failed else ""
        message = f"{total - len(failed)} of {total} items passed, and {needed} must.{first}"
        change = Change(state=run.state, end=failure(FailureCode.ITEMS_FAILED, message))
    else:
        change = summaries.begin(run, _sections(run)) if terms.summarize else _finish(run)
        change = extended(change, notices=[f"{len(failed)} of {total} items failed."] if failed else [])
    return extended(change, texts=[output, *data])


def after_summaries(run: Run) -> Change:
    change = summaries.next_level(run)
    if isinstance(change, Change):
        return change
    output = f"{change.strip()}\n\n{_table(run)}"
    notice = "The summary was not verified. Each item's own result is on the receipt."
    return replace(_finish(run.moved(output=digest_of(output))), texts=[output], notices=[notice])


def _finish(run: Run) -> Change:
    return Change(state=run.state, end="passed" if run.setup.job.verify else "unverified")
