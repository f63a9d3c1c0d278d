"""The account that closes a run: packets, issues, notices, tokens and the outcome."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from okstra_workers.cli.terminal import bullet, columns, indented, one_line
from okstra_workers.cli.views import batch, checks
from okstra_workers.model.calls import total_usage
from okstra_workers.model.receipt import AttemptRecord, PacketRecord, Receipt
from okstra_workers.views import format
from okstra_workers.views.parts import call_name

MAX_PACKET_ROWS = 20
MAX_LISTED = 30
MAX_WARNINGS = 5
SUSPECT_INPUT_RATIO = 100


def ending(receipt: Receipt) -> str:
    sections = [
        batch.items(receipt) if batch.is_batch(receipt) else _packets(receipt),
        _taken_over(receipt),
        _earlier_verdicts(receipt),
        _last_verdict(receipt),
        _listed("Dissent:", checks.dissent(receipt)),
        _gates(receipt),
        _listed("Changed files:", checks.changed_files(receipt)),
        _listed("Not settled by a person:", checks.assumptions(receipt)),
        checks.citation_counts(receipt),
        _listed("Notices:", checks.other_notices(receipt)),
        _tokens(receipt.attempts),
        _heavy_inputs(receipt.attempts),
        _outcome(receipt),
    ]
    return "\n\n".join(filter(None, sections))


def _packets(receipt: Receipt) -> str:
    if not receipt.packets:
        return ""
    shown = receipt.packets
    if len(shown) > MAX_PACKET_ROWS:
        shown = sorted(shown, key=lambda packet: (packet.status != "failed", not packet.escalated))
    calls = defaultdict(list)
    listed = {packet.packet_id for packet in receipt.packets}
    for attempt in receipt.attempts:
        name = attempt.packet_id or ""
        while name and name not in listed:  # a team's member is TEAM/MEMBER
            name = name.rpartition("/")[0]
        calls[name].append(attempt)
    rows = [_packet_row(packet, calls[packet.packet_id]) for packet in shown[:MAX_PACKET_ROWS]]
    table = columns([("Packet", "Status", "Model", "Time", "Tokens"), *rows], right=[3])
    rest = Counter(packet.status for packet in shown[MAX_PACKET_ROWS:])
    if rest:
        table += "\nand " + ", ".join(f"{number:,} more {status}" for status, number in rest.items())
    return table


def _packet_row(packet: PacketRecord, calls: Sequence[AttemptRecord]) -> tuple[str, ...]:
    name = one_line(packet.packet_id, 40)
    status = packet.status + (" (partial)" if packet.claimed_status == "partial" else "")
    status += " (reused)" if packet.reused_from else ""
    name += f" ({one_line(packet.agent, 30)})" if packet.agent and packet.agent != packet.packet_id else ""
    if not calls:
        return name, status, "-", "-", "-"
    spans = [(call.finished_at - call.started_at).total_seconds() for call in calls if call.finished_at]
    return (
        name,
        status,
        " -> ".join(dict.fromkeys(call.model for call in calls)),
        format.duration(sum(spans)) if spans else format.UNKNOWN,
        format.tokens_in_and_out(total_usage(call.usage for call in calls)),
    )


def _taken_over(receipt: Receipt) -> str:
    if batch.is_batch(receipt):
        count = len(batch.reused_items(receipt))
        return (
            f"Taken over from an earlier run, at no cost: {format.counted(count, 'item')}." if count else ""
        )
    names = list(dict.fromkeys(receipt.reused))
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    runs = ", ".join(dict.fromkeys(packet.reused_from for packet in receipt.packets if packet.reused_from))
    line = f"Taken over from {runs or 'an earlier run'}, at no cost: {', '.join(names[:MAX_LISTED])}{more}."
    return one_line(line) if names else ""


def _earlier_verdicts(receipt: Receipt) -> str:
    firsts = [
        f"{f'round {each.round}' if each.round else 'the plan'}: {each.issues[0]}"
        for each in receipt.verdicts[:-1]
        if each.issues
    ]
    return _listed("First issue of each earlier verdict:", firsts)


def _last_verdict(receipt: Receipt) -> str:
    if not receipt.verdicts and not receipt.plan_verdicts:
        return ""
    verdict = (receipt.verdicts or receipt.plan_verdicts)[-1]
    failed = [f"{check.check_id}: {check.evidence}" for check in verdict.checks if check.status == "failed"]
    at_fault = (
        f" ({one_line(', '.join(verdict.failed_packet_ids), 200)})" if verdict.failed_packet_ids else ""
    )
    when = f"in round {verdict.round}" if verdict.round else "on the plan"
    heading = f"Last verdict: {verdict.status} {when}{at_fault}"
    return _listed(f"{heading}. Issues:", [*verdict.issues, *failed]) or f"{heading}, with no issues."


def _gates(receipt: Receipt) -> str:
    gates = checks.last_gates(receipt)
    listed = _listed("Gates:", [checks.gate_line(gate) for gate in gates])
    if gates and gates[0].status != "passed" and (tail := checks.gate_tail(gates[0])):
        listed += f"\nThe output of {one_line(gates[0].name)} ends:\n{indented(tail)}"
    return listed


def _listed(heading: str, items: Sequence[str]) -> str:
    if not items:
        return ""
    lines = [bullet(item) for item in items[:MAX_LISTED]]
    if len(items) > MAX_LISTED:
        lines.append(f"  and {len(items) - MAX_LISTED:,} more in the receipt")
    return "\n".join([heading, *lines])


def _tokens(attempts: Sequence[AttemptRecord]) -> str:
    if not attempts:
        return "No call was made."
    groups = defaultdict(list)
    for attempt in attempts:
        groups[attempt.role, attempt.model].append(attempt)
    rows = [(*names, *_figures(calls)) for names, calls in groups.items()]
    total = ("total", "", *_figures(attempts))
    heading = ("Role", "Model", "Calls", "Input", "Cached", "Cache write", "Output", "List cost")
    table = columns([heading, *rows, total], right=range(2, 8))
    if any(cell.endswith("+") for cell in total):
        table += "\n+ is a lower bound: some use went unreported or has no price."
    return table


def _figures(calls: Sequence[AttemptRecord]) -> tuple[str, ...]:
    usage = total_usage(call.usage for call in calls)
    priced = all(call.usage is not None and call.usage.cost_usd is not None for call in calls)
    counts = (usage.input_tokens, usage.cached_input_tokens, usage.cache_write_tokens, usage.output_tokens)
    return (
        f"{len(calls):,}",
        *(format.count(count, usage.complete) for count in counts),
        format.cost(usage.cost_usd, usage.complete and priced),
    )


def _heavy_inputs(attempts: Sequence[AttemptRecord]) -> str:
    warnings = [
        one_line(
            f"warning: {call_name(call)} on {call.model} took {usage.input_tokens:,} uncached input "
            f"tokens for {usage.output_tokens:,} of output, over {SUSPECT_INPUT_RATIO} times as many."
        )
        for call in attempts
        if (usage := call.usage)
        and usage.complete
        and usage.input_tokens > SUSPECT_INPUT_RATIO * usage.output_tokens
    ]
    if len(warnings) > MAX_WARNINGS:
        warnings[MAX_WARNINGS:] = [
            f"warning: So did {format.counted(len(warnings) - MAX_WARNINGS, 'more call')}."
        ]
    return "\n".join(warnings)


def _outcome(receipt: Receipt) -> str:
    took = format.elapsed(receipt.submitted_at, receipt.finished_at)
    outcome = {
        "passed": f"passed in {took}.",
        "unverified": f"finished in {took}, unverified.",
        "failed": f"failed after {took}.",
        "cancelled": f"was cancelled after {took}.",
    }.get(receipt.status, f"has not finished: it is {receipt.status}.")
    lines = [f"Run {receipt.run_id} {outcome}"]
    if receipt.failure and receipt.status == "failed":
        listed = " ".join(receipt.plan_verdicts[-1].issues) if receipt.plan_verdicts else ""  # shown above
        lines.append(
            indented(f"{receipt.failure.code}: {receipt.failure.message.removesuffix(listed).rstrip()}")
        )
    return "\n".join(lines)
