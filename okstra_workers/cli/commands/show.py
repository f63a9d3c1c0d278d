"""Reading runs: `status`, `receipt`, `logs`, `report` and `usage`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.connection import Connection, Target
from okstra_workers.cli.options import Json, RunId, argument, labels_in, option
from okstra_workers.client import Run
from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import Conflict, InvalidInput, Unreachable
from okstra_workers.model.listings import RunStatus
from okstra_workers.model.receipt import AttemptLog, AttemptRecord, PacketRecord, Summary
from okstra_workers.service.gate_output import gate_output
from okstra_workers.service.protocol import Operations
from okstra_workers.views import format, text
from okstra_workers.views.cells import columns, one_line
from okstra_workers.views.ending import MAX_FAILED_ITEMS
from okstra_workers.views.follower import Follower
from okstra_workers.views.parts import call_name, call_result, call_status, taken_up
from okstra_workers.views.printed import without_colours
from okstra_workers.views.run import RunView, SummaryView
from okstra_workers.views.transcript import without_reply

if TYPE_CHECKING:
    from okstra_workers.service.usage_table import UsageLine


def status(
    run_id: Annotated[
        str | None, argument("ID", "The run's id. Without it, the latest runs are listed.")
    ] = None,
    *,
    wanted: Annotated[RunStatus | None, option("--status", "List only runs in this status.")] = None,
    labels: Annotated[
        list[str] | None, option("--label KEY=VALUE", "List only runs with this label. Repeatable.")
    ] = None,
    needs_person: Annotated[
        bool, option("--needs-person", "List only runs that wait for an answer or an approval.")
    ] = False,
    limit: Annotated[int | None, option("--limit N", "List this many. Default: 20.", min=1)] = None,
    as_json: Json = False,
    target: Target,
) -> None:
    target.settings = load_settings(target.config, find_plugins=False)
    if run_id is None:
        _list(target, wanted, labels_in(labels), needs_person, limit or 20, as_json)
        return
    if wanted or labels or needs_person or limit:
        raise InvalidInput(
            "--status, --label, --needs-person and --limit choose among runs. Drop them, or drop the id."
        )
    with target.open_run(run_id) as (connection, handle):
        summary = handle.summary()
        is_unserved = not (summary.finished_at or connection.served(handle.run_id)())
        if as_json:
            terminal.show_json(summary.model_dump(mode="json"))
        else:
            failed = None
            with suppress(Unreachable):  # They are in the store, which may be what the run waits for.
                failed = _failed_items(connection.operations, summary)
            terminal.show(terminal.wrapped(text.status_text(summary, failed)))
            if summary.is_evaluation:
                _show_evaluation(connection, handle)
    run = SummaryView(summary)
    if run.needs_person:
        terminal.say(f"To see what it asks: {connection.command_line('answer', run.run_id)}")
    elif run.ended and run.delivery.needs_approval:
        terminal.say(f"To see the changes to CI workflows: {connection.command_line('deliver', run.run_id)}")
    elif run.delivery.needs_a_command and (run.ended or not connection.server):
        follow = ["--follow"] * run.delivery.following
        deliver = connection.command_line("deliver", run.run_id, *follow)
        terminal.say(
            f"No worker carries its delivery. It moves only while a command runs, such as: {deliver}"
        )
    elif is_unserved:
        resume = connection.command_line("resume", run.run_id)
        terminal.say(f"No command is serving this run. To continue: {resume}")


def _show_evaluation(connection: Connection, run: Run) -> None:
    from okstra_workers.views import evaluation

    with suppress(Unreachable):
        if (found := run.evaluation()).tasks:
            terminal.show(f"\n{evaluation.text(found)}")
            terminal.say(f"For its page and its tasks: {connection.command_line('wait', run.run_id)}")


def _list(
    target: Target, wanted: str | None, labels: dict[str, str], needs_person: bool, limit: int, as_json: bool
) -> None:
    summaries, of_one_task = [], []
    if target.has_ledger:
        with target.connect() as connection:
            summaries = connection.client.runs(limit, status=wanted, labels=labels, needs_person=needs_person)
            if "task" in labels and not as_json:
                of_one_task = [RunView(connection.operations.overview(s.run_id), s) for s in summaries]
    if as_json:
        terminal.show_json([summary.model_dump(mode="json") for summary in summaries])
    elif of_one_task:
        terminal.show(text.history_text(of_one_task, cut=len(summaries) == limit))
    elif summaries:
        width = terminal.width_of(sys.stdout)
        terminal.show("\n".join(line[:width] for line in text.runs_table(summaries).split("\n")))
    else:
        terminal.say("No run matches." if wanted or labels or needs_person else "There are no runs yet.")


def _failed_items(operations: Operations, summary: Summary) -> list[PacketRecord] | None:
    """The first few. None for a run that is no batch."""
    if not summary.packets_total:
        return None
    if not any(packet.item is not None for packet in operations.packets(summary.run_id, limit=1).items):
        return None
    return operations.packets(summary.run_id, limit=MAX_FAILED_ITEMS, status="failed").items


def receipt(
    run_id: RunId,
    *,
    plan: Annotated[
        bool, option("--plan", "Print only the plan that waits for approval, as YAML to edit.")
    ] = False,
    as_json: Annotated[bool, option("--json", "The receipt is always JSON.")] = False,
    target: Target,
) -> None:
    """Print a run's whole receipt as JSON, also while the run is going."""
    with target.open_run(run_id) as (_, run):
        found = run.receipt()
    if not plan:
        terminal.show_json(found.model_dump(mode="json"))
    elif found.proposed_plan is None:
        raise Conflict(f"Run {found.run_id} is {found.status}, and has no plan that waits for approval.")
    elif as_json:
        terminal.show_json(found.proposed_plan.model_dump(mode="json", exclude_defaults=True))
    else:
        from okstra_workers.cli.asking import plan_yaml

        terminal.show(plan_yaml(found.proposed_plan).removesuffix("\n"))


def logs(
    run_id: RunId,
    *,
    attempt_id: Annotated[str | None, option("--attempt ID", "Print only this attempt.")] = None,
    follow: Annotated[
        bool,
        option(
            "--follow",
            "Go on printing what happens, until the run or the attempt ends. --json then prints an object "
            "on each line, and --raw each call's stream when the call ends.",
        ),
    ] = False,
    prompts: Annotated[bool, option("--prompts", "Also print each attempt's exact prompt.")] = False,
    raw: Annotated[
        bool, option("--raw", "Give each process's whole stdout and stderr, in place of the transcript.")
    ] = False,
    as_json: Annotated[
        bool, option("--json", "Print {events, attempts} as JSON, with every process log and transcript.")
    ] = False,
    target: Target,
) -> None:
    """Print a run's events, and for each attempt its output and what the agent said, ran and changed."""
    with target.open_run(run_id) as (connection, run):
        if follow:
            from okstra_workers.cli.following import follow_logs

            follow_logs(connection, run.run_id, attempt_id, prompts=prompts, raw=raw, as_json=as_json)
            return
        operations = connection.operations
        events = Follower(operations, run.run_id).so_far()
        receipt = run.receipt()
        attempts = [each for each in receipt.attempts if attempt_id in (None, each.attempt_id)]
        if attempt_id is not None:
            if gate := next((each for each in receipt.gates if each.attempt_id == attempt_id), None):
                output = gate_output(operations, run.run_id, gate)
                if as_json:
                    terminal.show_json({"attemptId": attempt_id, "output": output})
                else:
                    terminal.show((output if raw else without_colours(output)).removesuffix("\n"))
                return
            # One that calls no model, such as a running gate, is not among the receipt's.
            attempts = attempts or [operations.transcript(run.run_id, attempt_id).attempt]
            events = [event for event in events if event.attempt_id == attempt_id]
        # One at a time, since each may be large.
        found = ((each, operations.attempt_log(each.run_id or run_id, each.attempt_id)) for each in attempts)

        def stream(attempt: AttemptRecord) -> Iterator[str]:
            return operations.attempt_stream(attempt.run_id or run_id, attempt.attempt_id)

        if as_json:
            records = (
                attempt.model_dump(mode="json")
                | log.model_dump(mode="json", exclude=set() if prompts else {"prompt"})
                | ({"log": "".join(stream(attempt))} if raw and log.log else {})
                for attempt, log in found
            )
            happened = (each.model_dump(mode="json") for each in events)
            terminal.show_json_lists({"events": happened, "attempts": records})
            return
        terminal.show("\n".join(map(text.event_line, events)))
        items = {packet.run_id: packet.packet_id for packet in receipt.packets if packet.run_id}
        continued = taken_up(receipt.attempts)
        for attempt, log in found:
            item = items.get(attempt.run_id or "")
            terminal.show(_attempt(attempt, log, item, continued, prompts=prompts, raw=raw))
            if raw and log.log:
                terminal.show_pieces(stream(attempt))


def _attempt(
    attempt: AttemptRecord,
    log: AttemptLog,
    item: str | None,
    continued: set[str],
    *,
    prompts: bool,
    raw: bool,
) -> str:
    outcome = ": ".join(filter(None, [attempt.status, attempt.error_class]))
    if call_status(attempt, continued) == "cancelled":
        outcome = call_result(attempt, continued)
    owner = f"item {item} (run {attempt.run_id}): " if item else ""
    model = f", on {attempt.model}" if attempt.model else ""
    heading = f"=== {owner}{call_name(attempt)}, round {attempt.round}{model}: {outcome}"
    facts = (
        f"attempt {attempt.attempt_id} at {attempt.worker_name}; "
        f"{format.elapsed(attempt.started_at, attempt.finished_at)}; "
        f"tokens {format.tokens_in_and_out(attempt.usage)}"
    ) + (f"; goes on from {attempt.continues}" if attempt.continues else "")
    sections = {
        "prompt": log.prompt if prompts else None,
        "transcript": None if raw else without_reply(log.transcript or "", log.output or ""),
        "output": log.output,
        "message": attempt.message,
        "notices": "\n".join(log.notices),
    }
    texts = [f"--- {name}\n{body.removesuffix(chr(10))}" for name, body in sections.items() if body]
    return "\n".join(["", one_line(heading), one_line(facts), *texts])


def report(
    run_id: RunId,
    out: Annotated[Path, option("--out FILE", "A name that ends in .html or .md.")],
    target: Target,
) -> None:
    from okstra_workers.service.out_files import check_report_name, write_evaluation, write_report

    check_report_name(out)
    with target.open_run(run_id) as (_, run):
        if run.summary().is_evaluation:
            write_evaluation(run.evaluation(), out)
        else:
            write_report(run.receipt(), out)
    terminal.say(f"Wrote {out}")


_USAGE_HEADINGS = "Passed,Calls,Unreported,Tokens,Cost,Repaired,Escalated,Esc. cost,Per pass"
_USAGE_KEY = (
    "Esc. cost: the escalations that this row's work caused. Per pass: its cost with those, a passed run.\n"
    "Costs are at list price. A + marks a lower bound."
)


def usage(
    *,
    since: Annotated[
        str,
        option(
            "--since WHEN",
            "A number of whole UTC days, such as 7d, with today included; or a date, as YYYY-MM-DD.",
        ),
    ] = "7d",
    by: Annotated[
        str, option("--by WHAT", "Group by model, role, tenant, day, label or label:KEY.")
    ] = "model",
    as_json: Json = False,
    as_csv: Annotated[bool, option("--csv", "Print CSV.")] = False,
    target: Target,
) -> None:
    from okstra_workers.service.direct import DirectOperations
    from okstra_workers.service.usage import usage_since
    from okstra_workers.service.usage_table import check_grouping, first_day, grouped, usage_csv

    if as_json and as_csv:
        raise InvalidInput("--json and --csv are two formats. Give one.")
    check_grouping(by)
    first = first_day(since, datetime.now(UTC).date())
    lines, total = grouped([], by)
    if target.has_ledger:
        with target.connect() as connection:
            operations = connection.operations
            ledger = operations.ledger if isinstance(operations, DirectOperations) else None
            if ledger is None:
                terminal.warn("Through the API, pruned runs are left out. Give Redis's URL to include them.")
            lines, total = grouped(usage_since(operations, ledger, first), by)
    if as_json:
        rows = [line.model_dump() for line in lines]
        terminal.show_json({"since": first.isoformat(), "by": by, "rows": rows, "total": total.model_dump()})
    elif as_csv:
        terminal.show(usage_csv(lines).removesuffix("\n"))
    elif total.runs:
        heading = (by.partition(":")[0].capitalize(), *_USAGE_HEADINGS.split(","))
        terminal.show(columns([heading, *map(_usage_row, [*lines, total])], right=range(1, len(heading))))
        terminal.say(f"\nRuns submitted since {first} 00:00 UTC.\n{_USAGE_KEY}")
    else:
        terminal.say(f"No run was submitted since {first} 00:00 UTC.")


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%} of {whole:,}" if whole else "-"


def _usage_row(line: "UsageLine") -> tuple[str, ...]:
    tokens = (line.input_tokens, line.cached_input_tokens, line.cache_write_tokens, line.output_tokens)
    per_pass = format.cost(line.cost_per_passed_run_usd, line.cost_per_passed_run_complete)
    return (
        one_line(line.name, 60),
        f"{line.passed_runs:,}/{line.runs:,}",
        f"{line.calls:,}",
        f"{line.unreported_calls:,}",
        format.count(sum(filter(None, tokens)), line.tokens_complete),
        format.cost(line.cost_usd, line.cost_complete),
        _share(line.repaired, line.work),
        _share(line.escalated, line.packets),
        format.cost(line.escalation_cost_usd, line.escalation_cost_complete) if line.escalated else "-",
        per_pass if line.passed_runs else "-",
    )
