"""Runs as plain text, before they end: who gets the task, events, status, and what a person is asked."""

from collections.abc import Sequence

from okstra_workers.model.pins import Clarification
from okstra_workers.model.receipt import (
    Event,
    PacketRecord,
    ProposedPlan,
    RoleRecord,
    RunningCall,
    Summary,
)
from okstra_workers.views import format
from okstra_workers.views.cells import columns, indented, one_line
from okstra_workers.views.ending import failed_items
from okstra_workers.views.parts import PacketView, Spend, packet_terms
from okstra_workers.views.run import RunView, SummaryView


def models_text(roles: Sequence[RoleRecord], shared: str, *, advises: bool = True) -> str:
    """Each model once, with its vendor and its roles. An evaluation's are those of several contenders."""
    by_model: dict[str, list[RoleRecord]] = {}
    for record in roles:
        by_model.setdefault(record.model, []).append(record)
    rows = [
        (name, _described(records[0]), ", ".join(dict.fromkeys(record.role for record in records)))
        for name, records in by_model.items()
    ]
    lines = [f"These models get {one_line(shared)}:", indented(columns(rows))]
    if advises and _worker_is_lead(roles):
        lines.append("warning: Worker and lead are the same model. Set roles.lead to a stronger one.")
    return "\n".join(lines)


def shared_by_revision(run_id: str) -> str:
    return f"the instruction, with the task, files and work of run {run_id}"


def _described(record: RoleRecord) -> str:
    runtime = None if record.runtime == "command" else record.runtime
    model = " ".join(filter(None, [runtime, record.model_id]))
    effort = record.effort and f"{record.effort} effort"
    return ", ".join(filter(None, [record.vendor or "unknown vendor", model, effort]))


def _worker_is_lead(roles: Sequence[RoleRecord]) -> bool:
    by_role = {record.role: record for record in roles}
    worker, lead = by_role.get("worker"), by_role.get("lead")
    if worker is None or lead is None:
        return False
    if worker.model == lead.model:
        return True
    # Two commands without a model id are two programs, of which nothing more is known.
    if worker.runtime == "command" and worker.model_id is None:
        return False
    return (worker.runtime, worker.model_id, worker.effort) == (lead.runtime, lead.model_id, lead.effort)


def event_line(event: Event) -> str:
    return f"{format.local_clock(event.at)}  {one_line(event.message, 1000)}"


def is_bookkeeping(event: Event) -> bool:
    """Starting an item's run is an attempt too, but not its work. An evaluation has events of its own."""
    is_attempt = event.type in ("attempt_started", "attempt_finished")
    if event.stage == "history":
        return event.type in ("attempt_finished", "accepted")
    if event.stage in ("mining", "tally", "grade"):
        return is_attempt or event.type == "accepted"
    return event.stage == "item" and (is_attempt or event.type == "gated")


def item_name(run_id: str, own_run_id: str) -> str:
    """What goes before the name of a call, where that is of an item of the run."""
    is_item = own_run_id.startswith(f"{run_id}.")
    return f"item {own_run_id.removeprefix(run_id).split('.')[1]}: " if is_item else ""


def running_name(run_id: str, call: RunningCall) -> str:
    return item_name(run_id, call.run_id) + (call.packet_id or call.stage)


def doing(call: RunningCall) -> str:
    """Its latest action, on one line."""
    return one_line(call.action or call.activity or "")


def running_line(summary: Summary) -> str:
    """Of an evaluation, for a log that has been silent."""
    run = SummaryView(summary)
    calls = [f"{running_name(run.run_id, c)} ({format.elapsed(c.started_at)})" for c in summary.running]
    so_far = f" {run.progress}; cost {run.spend.cost}." if summary.packets_total else ""
    return one_line(f"Still running after {run.took}: {format.listed(calls, 4)}.{so_far}")


def waiting_line(run: SummaryView) -> str:
    until = run.record.waiting_until
    pause = f" The pause ends at {format.local_time(until)} local time." if until else ""
    return one_line(run.waiting + pause)


def status_text(summary: Summary, failed: Sequence[PacketRecord] | None) -> str:
    """`failed` has the first failed items of a batch, and is None for any other run."""
    run = SummaryView(summary)
    packets = run.progress if summary.is_evaluation else f"{run.progress} completed"
    packets += f", {run.lost}" if run.lost else ""
    rows = [
        ("Run", run.run_id),
        ("Task", summary.task),
        ("Status", f"{run.status}, round {summary.round}"),
        ("", waiting_line(run)),
        ("Reason", run.failure),
        ("Submitted", f"{format.local_time(summary.submitted_at)} ({run.took})"),
        ("Packets" if failed is None else "Items", run.progress and packets),
        ("Models", ", ".join(f"{role.model} ({role.role})" for role in summary.roles)),
        ("Tokens", format.tokens_in_and_out(summary.usage)),
        ("List cost", run.spend.cost),
        ("Delivery", run.delivery.headline),
        ("Address", run.delivery.url),
        *run.delivery.facts,
        ("Webhook", summary.webhook_failure or ""),
    ]
    sections = [
        columns(row for row in rows if row[1]),
        calls_table(summary.running, with_run=failed is not None),
        failed_items(list(map(PacketView, failed or [])), summary.packets_failed),
    ]
    return "\n\n".join(filter(None, sections))


def calls_table(calls: Sequence[RunningCall], *, with_run: bool) -> str:
    """Each call's latest action is under its row, which is wide enough without it."""
    heading = ("Run", "Attempt", "Stage", "Model", "Worker", "Time", "Last progress", "Tokens so far", "Cost")
    rows = [heading, *map(_call_row, calls)]
    top, *lines = columns(row if with_run else row[1:] for row in rows).split("\n")
    told = (line + f"\n  {doing(c)}" * bool(c.action) for line, c in zip(lines, calls, strict=True))
    return "\n".join([top, *told]) if calls else ""


def _call_row(call: RunningCall) -> tuple[str, ...]:
    progress = f"{format.elapsed(call.last_progress_at)} ago" if call.last_progress_at else "none seen"
    mode = "" if call.mode == "first" else f"({call.mode})"
    return (
        call.run_id,
        call.attempt_id,
        " ".join(filter(None, [call.stage, call.packet_id, mode])),
        call.model or "-",
        call.worker_name,
        format.elapsed(call.started_at),
        f"{progress}: {one_line(call.activity, 30)}" if call.activity else progress,
        format.tokens_in_and_out(call.usage),
        Spend.of([call.usage]).cost if call.model else "-",
    )


def runs_table(summaries: Sequence[Summary]) -> str:
    rows = [
        (
            run.run_id,
            SummaryView(run).standing,
            format.local_time(run.submitted_at),
            f"{run.packets_completed:,}/{run.packets_total:,}" if run.packets_total else "-",
            SummaryView(run).spend.cost,
            SummaryView(run).delivery.brief,
            one_line(run.task, 60),
        )
        for run in summaries
    ]
    table = [("Run", "Status", "Submitted", "Packets", "Cost", "Delivery", "Task"), *rows]
    has_deliveries = any(row[5] for row in rows)
    return columns((row if has_deliveries else (*row[:5], row[6]) for row in table), right=[3, 4])


def history_text(runs: Sequence[RunView], *, cut: bool) -> str:
    """One task's runs, newest first, under its latest verdict. `cut` says that there may be older ones."""
    rows = [_history_row(run) for run in runs]
    _, state, _, submitted, took, cost = rows[0]
    passed, spend = sum(run.status == "passed" for run in runs), Spend.of(run.record.usage for run in runs)
    totals = f"{format.counted(len(runs), 'run')}, {passed} passed, cost {spend.cost}"
    judged = next((run for run in runs if run.record.verdicts), None)
    facts = [
        ("Task", one_line(runs[0].record.task, 100)),
        ("Latest run", f"{state}, submitted {submitted}, time {took}, cost {cost}"),
        ("Latest verdict", f"{judged.verdicts[-1].result} of {judged.run_id}" if judged else "none"),
        *(("", one_line(issue, 100)) for issue in (judged.verdicts[-1].record.issues[:3] if judged else [])),
        ("Shown", totals + (" (--limit shows any older ones)" if cut else "")),
    ]
    table = columns([("Run", "Status", "Verdict", "Submitted", "Time", "Cost"), *rows], right=[4, 5])
    return f"{columns(facts)}\n\n{table}"


def _history_row(run: RunView) -> tuple[str, ...]:
    failure = run.record.failure
    status = f"failed ({failure.code})" if run.status == "failed" and failure else run.status
    verdict = run.verdicts[-1].result if run.record.verdicts else "-"
    return run.run_id, status, verdict, format.local_time(run.record.submitted_at), run.took, run.spend.cost


def question_text(question: Clarification) -> str:
    lines = [one_line(f"Question {question.id}: {question.question}")]
    for number, option in enumerate(question.options, 1):
        lines += [
            f"  {number}. {one_line(option.answer)}{' (recommended)' if option.recommended else ''}",
            f"     Why:        {one_line(option.rationale)}",
            f"     Scope:      {one_line(option.scope_effect)}",
            f"     Added work: {one_line(option.added_work)}",
            f"     Direction:  {'changes' if option.changes_direction else 'stays the same'}",
        ]
    return "\n".join(lines if question.options else [*lines, "  Answer in your own words."])


def plan_text(plan: ProposedPlan) -> str:
    lines = ["The plan:"]
    for packet in plan.packets:
        optional = "" if packet.required else " (optional)"
        lines.append(f"  {packet.packet_id}{optional}: {one_line(packet.objective)}")
        lines += [f"    {name}: {one_line(value)}" for name, value in packet_terms(packet)]
    lines += [f"  Criterion: {one_line(criterion)}" for criterion in plan.criteria]
    lines += [f"  Synthesis: {one_line(plan.synthesis_brief)}"] if plan.synthesis_brief else []
    return "\n".join(lines)
