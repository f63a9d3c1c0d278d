"""A run's view as a report: its sections in order, made of blocks of plain text that each format escapes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from okstra_workers.model.checks import Verdict
from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.model.receipt import AttemptRecord, Receipt
from okstra_workers.views import candidates, format
from okstra_workers.views.blocks import Block, Cell, Figure, Heading, Items, Link, Status, Table, Text
from okstra_workers.views.delivery import link_of, state_of
from okstra_workers.views.graph import graph_html
from okstra_workers.views.parts import PacketView, Spend, call_result, subject, taken_up
from okstra_workers.views.patch_marks import mark_of, mark_of_packet
from okstra_workers.views.printed import lacks_its_middle, without_colours
from okstra_workers.views.run import DONE, GATE_CHECK, RunView
from okstra_workers.views.sign_off import without_sign_off
from okstra_workers.views.timeline import timeline_html
from okstra_workers.views.typed import data_blocks, output_blocks


@dataclass(frozen=True)
class Report:
    title: str
    status: Status
    about: Sequence[str]
    outcome: str
    stats: dict[str, str]
    sections: dict[str, list[Block]]


def report_of(run: RunView, now: datetime) -> Report:
    receipt = run.record
    made: dict[str, Iterable[Block]] = {
        "Unfinished": _unfinished(run),
        "Task": _task(run),
        "Delivery": _delivery(run),
        "Revision": [],
        "Instructions": [],
        "Output": _output(run),
        "Proof": [],
        "Items" if run.is_batch else "Handoffs": (b for packet in run.packets for b in _handoff(packet)),
        "Tries": _tries(receipt),
        "Graph": _graph(run),
        "Timeline": _timeline(receipt, now),
        "Checks": _checks(run),
        "Dissent": _dissent(run),
        "Evidence": _evidence(receipt),
        "Patch": _patch(run),
        "Assumptions": _assumptions(receipt),
        "Notices": [],
        "Cost": _cost(run),
    }
    sections = {title: list(blocks) for title, blocks in made.items()}
    for note in run.notes:
        blocks = sections.setdefault(note.topic, [])
        blocks += [Text(note.text)] * bool(note.text) + [Items(note.items)] * bool(note.items)
    if receipt.test_diff:
        sections["Proof"].append(Text(receipt.test_diff, "patch"))
    outcome = [run.outcome, run.reason, "It can be resumed." * run.can_resume]
    outcome += [] if run.ended else [f"This is how it stood at {format.utc_time(now)}."]
    commit = receipt.workspace and receipt.workspace.commit
    about = [run.run_id, format.utc_time(receipt.submitted_at)]
    about += [f"commit {commit[:12]}"] if commit else []
    return Report(
        title=run.headline,
        status=Status(run.standing, run.tone),
        about=about + [f"{key}={value}" for key, value in receipt.labels.items()],
        outcome=" ".join(filter(None, outcome)),
        stats={
            f"{run.unit} done": run.progress or "no plan",
            "Time": run.took,
            "Calls": f"{run.spend.calls:,}",
            "List cost": run.spend.cost,
        },
        sections={title: blocks for title, blocks in sections.items() if blocks},
    )


def _unfinished(run: RunView) -> Iterator[Block]:
    rows: list[Sequence[str | Status]] = []
    for view in sorted(run.packets, key=lambda view: view.record.status != "failed"):
        packet = view.record
        name = view.name + " (optional)" * ("optional" in view.marks)
        if packet.status not in DONE:
            rows.append((name, Status(packet.status), without_colours(packet.error or packet.objective)))
        elif "partial" in view.marks:
            rows.append((name, Status("partial"), "Its handoff says that it is only partly done."))
    if run.record.verdicts and (last := run.verdicts[-1]).record.status == "failed":
        rows += [
            (last.title, Status("failed"), problem)
            for problem in last.problems
            if not problem.startswith(GATE_CHECK)
        ]
    rows += [(asked.id, Status("waiting"), asked.question) for asked in run.record.questions]
    if plan := run.record.proposed_plan:
        rows += [(packet.packet_id, Status("proposed"), packet.objective) for packet in plan.packets]
    if rows:
        yield Table(("What", "Status", "Detail"), rows)


def _task(run: RunView) -> Iterator[Block]:
    receipt = run.record
    if receipt.instruction or run.headline != receipt.task.strip():
        yield Text(receipt.task, "prose")
    if receipt.instruction:
        yield from (Heading("This revision's instruction"), Text(receipt.instruction, "prose"))
    rows = [
        (
            each.packet_id or "Criterion",
            "for each item" if run.is_batch else Status(each.words, each.status),
            "\n".join(each.texts),
        )
        for each in run.asked.conditions
    ]
    if rows:
        when = f" in round {run.asked.round}" if run.asked.round and not run.succeeded else ""
        yield Table(("Of", f"Verdict{when}", "Done when"), rows)
    gates = [
        f"Gate {name}: {command}" if command else f"Gate {name}"
        for name, command in receipt.asked.gates.items()
    ]
    yield Items([*gates, f"Budget: {run.budget}"])


def _delivery(run: RunView) -> Iterator[Block]:
    def row(name: str, record: DeliveryRecord) -> Sequence[Cell]:
        link = link_of(record)
        return name, state_of(record), Link(link) if link else record.url or "", record.note or ""

    if run.delivery:
        yield Text(run.delivery.headline)
    rows = [row(item.name, item.record.delivery) for item in run.packets if item.record.delivery]
    if record := run.delivery.record:
        rows = [row(run.run_id, record)]
    if rows:
        yield Table(("Item" if run.is_batch else "Run", "State", "Address", "Note"), rows)
    if facts := [f"{name}: {fact}" for name, fact in run.delivery.facts if name != "Note"]:
        yield Items(facts)


def _result(text: str | None, data: object) -> Iterator[Block]:
    if data is not None:
        yield from data_blocks(data)
    elif text:
        yield Text(without_sign_off(text), "prose")


def _output(run: RunView) -> Iterator[Block]:
    output, data = run.record.output, run.record.data
    if not output and data is None:
        yield Text("There is no output." if run.ended else "There is no output yet.")
    elif run.output_caveat:
        yield Text(f"{run.output_caveat}:")
    yield from output_blocks(run.record, is_batch=run.is_batch)


def _handoff(view: PacketView) -> Iterator[Block]:
    packet = view.record
    if packet.handoff is None and packet.data is None:
        return
    yield Heading(packet.packet_id, Status(packet.status))
    remarks = [
        packet.objective,
        packet.run_id and f"Run {packet.run_id}",
        packet.agent and f"Agent {packet.agent}",
        *(f"Reused from run {packet.reused_from}" if m == "reused" else m.capitalize() for m in view.marks),
    ]
    yield Text(" · ".join(filter(None, remarks)))
    yield from _result(packet.handoff, packet.data)


def _tries(run: Receipt) -> Iterator[Block]:
    for packet in run.packets:
        for each in packet.candidates:
            yield Heading(f"{packet.packet_id}, try {each.number}", Status(candidates.status_of(each)))
            if each.why:
                yield Text(without_colours(each.why))
            if proof := candidates.proof_of(each):
                yield Items(proof)
            if each.patch and each.patch != run.patch:
                yield Text(each.patch, "patch")


def _graph(run: RunView) -> Iterator[Block]:
    if packets := run.record.packets:
        rows = [(p.packet_id, Status(p.status), ", ".join(p.needs)) for p in packets]
        drawing = graph_html(packets, () if run.is_batch else run.record.attempts, run.record.verdicts)
        yield Figure(drawing, Table(("Packet", "Status", "Needs"), rows))


def _timeline(run: Receipt, now: datetime) -> Iterator[Block]:
    continued = taken_up(run.attempts)

    def row(call: AttemptRecord) -> Sequence[str]:
        start = format.elapsed(run.submitted_at, call.started_at)
        took = format.elapsed(call.started_at, call.finished_at or now)
        return (
            subject(call) + (f", try {call.candidate}" if call.candidate else ""),
            call.mode,
            call.model,
            call.worker_name,
            call_result(call, continued),
            start,
            took,
        )

    if run.attempts:
        headings = ("Call", "Mode", "Model", "Worker", "Result", "Start", "Took")
        yield Figure(timeline_html(run.attempts, now), Table(headings, list(map(row, run.attempts)), 2))


def _findings(verdict: Verdict) -> Iterator[Block]:
    if verdict.failed_packet_ids:
        yield Text(f"At fault: {', '.join(verdict.failed_packet_ids)}")
    if verdict.checks:
        below = "The gate's output is below."  # A cell could not keep its lines.
        rows = [
            (c.check_id, Status(c.status), below if c.check_id.startswith(GATE_CHECK) else c.evidence)
            for c in verdict.checks
        ]
        yield Table(("Check", "Status", "Evidence"), rows)
    if verdict.issues:
        yield Items(verdict.issues)


def _checks(run: RunView) -> Iterator[Block]:
    for verdict in run.verdicts:
        yield Heading(verdict.title, Status(verdict.record.status))
        yield Text(" · ".join([verdict.basis, *(f"{model}: {vote}" for model, vote in verdict.votes)]))
        yield from _findings(verdict.record)
    for view in run.gates:
        gate = view.record
        yield Heading(f"Gate {gate.name} {view.place}", Status(gate.status))
        facts = [f"Round {gate.round}", view.ending, f"{'in a' if gate.sandboxed else 'with no'} sandbox"]
        yield Text(" · ".join(filter(None, [*facts, gate.worker_name, gate.command])))
        if gate.output.strip():
            yield Text(without_colours(gate.output), "code")
        if gate.attempt_id and lacks_its_middle(gate.output):
            yield Text(run.way_to_all_of(gate))
    if run.is_batch:
        yield Text("Checks are made for each item, and are in the report of that item's run.")


def _dissent(run: RunView) -> Iterator[Block]:
    for verdict in run.verdicts:
        for model, vote in verdict.dissent:
            yield Heading(f"{verdict.title}: {model}", Status(vote.status))
            yield from _findings(vote)
    if run.record.critique:
        yield from (Heading("Critic"), Text(run.record.critique, "prose"))


def _evidence(run: Receipt) -> Iterator[Block]:
    for cited in run.evidence:
        lines = f"{cited.line}" if cited.line == cited.end_line else f"{cited.line}-{cited.end_line}"
        yield Heading(f"{cited.path}:{lines}, cited by {cited.made_by}", Status(cited.state))
        if cited.text:
            yield Text(cited.text, "code")


def _patch(run: RunView) -> Iterator[Block]:
    if run.changed_tests:
        yield Text(run.changed_tests)
    if patch := run.record.unfinished_patch or run.record.patch:
        if (mark := mark_of(run.record)).word != "passed":
            yield from (Heading(mark.title, Status(mark.word, mark.tone)), Text(mark.why))
        yield Text(patch, "patch")
        return
    for packet in run.record.packets:
        if packet.patch:
            mark = mark_of_packet(packet, run.record)
            yield Heading(f"{packet.packet_id}, not combined", Status(mark.word, mark.tone))
            yield Text(packet.patch, "patch")


def _assumptions(run: Receipt) -> Iterator[Block]:
    if rows := [(d.question, d.answer or "", Status(d.how)) for d in run.decisions]:
        yield Table(("Question", "Answer", "How"), rows)


def _cost(run: RunView) -> Iterator[Block]:
    def row(model: str, role: str, spend: Spend) -> Sequence[str]:
        return model, role, f"{spend.calls:,}", spend.tokens, spend.cost

    if rows := [row(model, role, spend) for (role, model), spend in run.spend_by_model.items()]:
        total = row("Total", "", run.spend)
        yield Table(("Model", "Role", "Calls", "Tokens", "List cost"), [*rows, total], 3)
    else:
        yield Text("No model was called.")
    if silent := sum(call.usage is None for call in run.record.attempts):
        yield Text(f"Calls that reported no usage: {silent:,}.")
