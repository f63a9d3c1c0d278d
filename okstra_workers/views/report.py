"""What a run's report says, and in which order."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.checks import Verdict
from okstra_workers.model.receipt import AttemptRecord, PacketRecord, Receipt, RoundVerdict, every_verdict
from okstra_workers.views import format
from okstra_workers.views.graph import graph_html
from okstra_workers.views.parts import subject
from okstra_workers.views.report_blocks import Block, Figure, Heading, Items, Report, Status, Table, Text
from okstra_workers.views.timeline import timeline_html, was_refused

_TITLE_LENGTH = 120
_OUTCOMES = {
    "passed": "The work passed verification.",
    "unverified": "The work is finished, but no verifier has checked it.",
    "failed": "The run failed.",
    "cancelled": "The run was cancelled.",
}


def report_of(run: Receipt, now: datetime) -> Report:
    title = format.clipped(run.task.strip().partition("\n")[0], _TITLE_LENGTH)
    sections = {
        "Unfinished": _unfinished(run),
        "Output": _output(run),
        "Items" if _is_batch(run) else "Handoffs": (b for p in run.packets for b in _handoff(p)),
        "Graph": _graph(run),
        "Timeline": _timeline(run, now),
        "Checks": _checks(run),
        "Dissent": _dissent(run),
        "Evidence": _evidence(run),
        "Patch": _patch(run),
        "Assumptions": _assumptions(run),
        "Notices": [Items(run.notices)] if run.notices else [],
        "Cost": _cost(run),
        "Task": [] if title == run.task.strip() else [Text(run.task, "prose")],
    }
    commit = [f"commit {run.workspace.commit[:12]}"] if run.workspace and run.workspace.commit else []
    labels = [f"{key}={value}" for key, value in run.labels.items()]
    return Report(
        title=title,
        status=Status(run.status),
        about=[run.run_id, format.utc_time(run.submitted_at), *commit, *labels],
        outcome=_outcome(run, now),
        stats=_stats(run, now),
        sections={name: blocks for name, made in sections.items() if (blocks := list(made))},
    )


def _is_batch(run: Receipt) -> bool:
    return any(packet.item is not None for packet in run.packets)


def _outcome(run: Receipt, now: datetime) -> str:
    said = [_OUTCOMES.get(run.status, f"The run had not ended at {format.utc_time(now)}.")]
    said += [f"Waiting for: {run.waiting_for}"] if run.waiting_for else []
    if run.failure:
        said += [f"{run.failure.code}: {run.failure.message}"]
        said += ["It can be resumed."] if run.failure.resumable else []
    return " ".join(said)


def _stats(run: Receipt, now: datetime) -> dict[str, str]:
    done = sum(packet.status == "completed" for packet in run.packets)
    return {
        "Items done" if _is_batch(run) else "Packets done": f"{done:,} of {len(run.packets):,}",
        "Time": format.duration(((run.finished_at or now) - run.submitted_at).total_seconds()),
        "Calls": f"{len(run.attempts):,}",
        "List cost": _list_cost([call.usage for call in run.attempts]),
    }


def _unfinished(run: Receipt) -> Iterator[Block]:
    rows: list[Sequence[str | Status]] = []
    for packet in run.packets:
        name = packet.packet_id + ("" if packet.required else " (optional)")
        if packet.status != "completed":
            rows.append((name, Status(packet.status), packet.error or packet.objective))
        elif packet.claimed_status == "partial":
            rows.append((name, Status("partial"), "Its handoff says that it is only partly done."))
    if run.verdicts and (last := run.verdicts[-1]).status == "failed":
        rows += [(c.check_id, Status(c.status), c.evidence) for c in last.checks if c.status == "failed"]
        rows += [(_round(last), Status("failed"), issue) for issue in last.issues]
    rows += [(asked.id, Status("waiting"), asked.question) for asked in run.questions]
    if run.proposed_plan:
        rows += [(p.packet_id, Status("proposed"), p.objective) for p in run.proposed_plan.packets]
    if rows:
        yield Table(("What", "Status", "Detail"), rows)


def _result(text: str | None, data: object) -> Iterator[Block]:
    if data is not None:
        yield Text(json.dumps(data, indent=2, ensure_ascii=False), "code")
    elif text:
        yield Text(text, "prose")


def _output(run: Receipt) -> Iterator[Block]:
    if not run.output and run.data is None:
        yield Text("There is no output." if run.finished_at else "There is no output yet.")
    elif run.status != "passed":
        yield Text("This output has not passed verification.")
    yield from _result(run.output, None if _is_batch(run) and run.output else run.data)


def _handoff(packet: PacketRecord) -> Iterator[Block]:
    if packet.handoff is None and packet.data is None:
        return
    yield Heading(packet.packet_id, Status(packet.status))
    remarks = [
        packet.objective,
        packet.run_id and f"Run {packet.run_id}",
        packet.agent and f"Agent {packet.agent}",
        "Escalated to the lead" if packet.escalated else None,
        packet.reused_from and f"Reused from run {packet.reused_from}",
    ]
    yield Text(" · ".join(filter(None, remarks)))
    yield from _result(packet.handoff, packet.data)


def _graph(run: Receipt) -> Iterator[Block]:
    if run.packets:
        rows: list[Sequence[str | Status]] = [
            (p.packet_id, Status(p.status), ", ".join(p.needs)) for p in run.packets
        ]
        drawing = graph_html(run.packets, () if _is_batch(run) else run.attempts, run.verdicts)
        yield Figure(drawing, Table(("Packet", "Status", "Needs"), rows))


def _timeline(run: Receipt, now: datetime) -> Iterator[Block]:
    def row(call: AttemptRecord) -> Sequence[str]:
        ending = "reply refused" if was_refused(call) else call.error_class or call.status
        start, took = call.started_at - run.submitted_at, (call.finished_at or now) - call.started_at
        times = (format.duration(span.total_seconds()) for span in (start, took))
        return (subject(call), call.mode, call.model, call.worker_name, ending, *times)

    if run.attempts:
        headings = ("Call", "Mode", "Model", "Worker", "Result", "Start", "Took")
        yield Figure(timeline_html(run.attempts, now), Table(headings, list(map(row, run.attempts)), 2))


def _round(verdict: RoundVerdict) -> str:
    return f"Round {verdict.round}" if verdict.round else "Plan review"


def _findings(verdict: Verdict) -> Iterator[Block]:
    if verdict.failed_packet_ids:
        yield Text(f"At fault: {', '.join(verdict.failed_packet_ids)}")
    if verdict.checks:
        yield Table(
            ("Check", "Status", "Evidence"),
            [(c.check_id, Status(c.status), c.evidence) for c in verdict.checks],
        )
    if verdict.issues:
        yield Items(verdict.issues)


def _checks(run: Receipt) -> Iterator[Block]:
    for verdict in every_verdict(run):
        by_gates = ", decided by gates" if verdict.decided_by == "gates" else ""
        yield Heading(_round(verdict) + by_gates, Status(verdict.status))
        if votes := [f"{v.model}: {v.verdict.status if v.verdict else 'no verdict'}" for v in verdict.votes]:
            yield Text(" · ".join(votes))
        yield from _findings(verdict)
    for gate in run.gates:
        yield Heading(f"Gate {gate.name} on {gate.packet_id or 'all patches'}", Status(gate.status))
        ending = "timed out" if gate.exit_code is None else f"exit code {gate.exit_code}"
        yield Text(f"Round {gate.round} · {ending} · {'in a' if gate.sandboxed else 'with no'} sandbox")
        if gate.output.strip():
            yield Text(gate.output, "code")
    if _is_batch(run):
        yield Text("Checks are made for each item, and are in the report of that item's run.")


def _dissent(run: Receipt) -> Iterator[Block]:
    for verdict in every_verdict(run):
        for vote in verdict.dissent:
            if vote.verdict:
                yield Heading(f"{_round(verdict)}: {vote.model}", Status(vote.verdict.status))
                yield from _findings(vote.verdict)
    if run.critique:
        yield from (Heading("Critic"), Text(run.critique, "prose"))


def _evidence(run: Receipt) -> Iterator[Block]:
    for cited in run.evidence:
        lines = f"{cited.line}" if cited.line == cited.end_line else f"{cited.line}-{cited.end_line}"
        yield Heading(f"{cited.path}:{lines}, cited by {cited.made_by}", Status(cited.state))
        if cited.text:
            yield Text(cited.text, "code")


def _patch(run: Receipt) -> Iterator[Block]:
    if run.changed_tests:
        yield Text(f"It changes tests: {', '.join(run.changed_tests)}")
    if run.patch:
        yield Text(run.patch, "patch")
        return
    for packet in run.packets:
        if packet.patch:
            yield from (Heading(f"{packet.packet_id}, not combined"), Text(packet.patch, "patch"))


def _assumptions(run: Receipt) -> Iterator[Block]:
    if run.decisions:
        yield Table(
            ("Question", "Answer", "How"),
            [(d.question, d.answer or "", Status(d.how)) for d in run.decisions],
        )


def _list_cost(usages: Sequence[Usage | None]) -> str:
    """A call with tokens but no price makes the sum a lower bound too."""
    priced = all(usage and usage.complete and usage.cost_usd is not None for usage in usages)
    return format.cost(total_usage(usages).cost_usd, priced)


def _cost(run: Receipt) -> Iterator[Block]:
    def figures(usages: Sequence[Usage | None]) -> tuple[str, ...]:
        return f"{len(usages):,}", format.tokens(total_usage(usages)), _list_cost(usages)

    groups: dict[tuple[str, str], list[Usage | None]] = defaultdict(list)
    for call in run.attempts:
        groups[call.model, call.role].append(call.usage)
    if groups:
        rows = [(*names, *figures(usages)) for names, usages in groups.items()]
        rows.append(("Total", "", *figures([call.usage for call in run.attempts])))
        yield Table(("Model", "Role", "Calls", "Tokens", "List cost"), rows, 3)
    else:
        yield Text("No model was called.")
    if silent := sum(call.usage is None for call in run.attempts):
        yield Text(f"Calls that reported no usage: {silent:,}.")
    if run.reused:
        yield Text(f"Reused, and paid for by an earlier run: {', '.join(run.reused)}.")
