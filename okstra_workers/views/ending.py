"""A run's view as plain text, as it closes a run in a terminal. Its length does not grow with the run's."""

from collections import Counter
from collections.abc import Sequence

from okstra_workers.model.codes import PROGRAM
from okstra_workers.views import candidates, format
from okstra_workers.views.cells import bullet, columns, indented, one_line
from okstra_workers.views.delivery import address_of, never_started, state_of
from okstra_workers.views.findings import Finding, gravest_first
from okstra_workers.views.parts import PacketView, Spend, is_choice
from okstra_workers.views.printed import without_colours
from okstra_workers.views.run import RunView

MAX_FAILED_ITEMS = 10
_MAX_ROWS = 20
_MAX_LISTED = 30
_MAX_FINDINGS = 10
_MAX_WARNINGS = 5
_GATE_TAIL_LINES = 10


def ending(run: RunView) -> str:
    sections = [
        _items(run) if run.is_batch else _packets(run.packets),
        _tries(run.packets),
        *_verdicts(run),
        _gates(run),
        _listed("Not settled by a person:", run.assumptions),
        *(
            _listed(one_line(note.text or f"{note.topic}:"), note.items) or one_line(note.text)
            for note in run.notes
        ),
        _findings(run),
        _spend(run),
        _warnings(run.heavy_inputs),
        _outcome(run),
        delivery_text(run) if run.ended else "",
    ]
    return "\n\n".join(filter(None, sections))


def delivery_text(run: RunView) -> str:
    """Without a single run's address, which each command puts where it is easy to take."""
    delivery = run.delivery
    facts = indented(columns((f"{name}:", one_line(fact, 1000)) for name, fact in delivery.facts))
    troubled = [
        f"{_item_name(item)}: {state_of(record)}: {record.note or format.listed(record.needs_approval)}"
        for item in run.packets
        if (record := item.record.delivery) and state_of(record) in ("failed", "needs approval")
        if not never_started(item.record)
    ]
    parts = [one_line(delivery.headline), facts, _listed("Not delivered:", troubled, MAX_FAILED_ITEMS)]
    if refused := [_item_name(item) for item in run.packets if never_started(item.record)]:
        names = format.listed(refused, MAX_FAILED_ITEMS)
        parts.append(f"Refused before any call: {names}. `status` says why, and `resume` tries them again.")
    return "\n".join(filter(None, parts))


def _listed(heading: str, items: Sequence[str], most: int = _MAX_LISTED, total: int = 0) -> str:
    lines = [bullet(item) for item in items[:most]]
    if more := max(total, len(items)) - len(lines):
        lines.append(f"  and {more:,} more in the receipt")
    return "\n".join([heading, *lines]) if items else ""


def _status(packet: PacketView, marks: Sequence[str]) -> str:
    return packet.record.status + "".join(f" ({mark})" for mark in marks)


def _packets(packets: Sequence[PacketView]) -> str:
    if len(packets) > _MAX_ROWS:
        packets = sorted(packets, key=lambda packet: (packet.record.status != "failed", not packet.escalated))
    rows = [_packet_row(packet) for packet in packets[:_MAX_ROWS]]
    table = columns([("Packet", "Status", "Model", "Time", "Tokens"), *rows], right=[3]) if rows else ""
    if rest := Counter(packet.record.status for packet in packets[_MAX_ROWS:]):
        table += "\nand " + ", ".join(f"{number:,} more {status}" for status, number in rest.items())
    return table


def _packet_row(packet: PacketView) -> tuple[str, ...]:
    agent = packet.record.agent
    name = one_line(packet.name, 40) + (f" ({one_line(agent, 30)})" if agent and agent != packet.name else "")
    status = _status(packet, [mark for mark in packet.marks if mark != "escalated"])  # The models show that.
    if not packet.calls:
        return name, status, "-", "-", "-"
    models = " -> ".join(dict.fromkeys(call.model for call in packet.calls if not is_choice(call)))
    return name, status, models, packet.took, format.tokens_in_and_out(packet.spend.usage)


def _tries(packets: Sequence[PacketView]) -> str:
    tried = [packet for packet in packets if packet.record.candidates]
    lines = [
        one_line(f"{packet.name}: " * (len(packets) > 1) + candidates.line_of(each), 300)
        for packet in tried
        for each in packet.record.candidates
    ]
    return _listed("Tries:", lines)


def _items(run: RunView) -> str:
    """Every item of a small batch. Of a large one, those that failed or were escalated."""
    shown = run.packets
    failed = [item for item in shown if item.record.status == "failed"]
    if len(shown) > _MAX_ROWS:
        shown = [*failed, *(i for i in shown if i.escalated and i.record.status != "failed")][:_MAX_ROWS]
    rows = [_item_row(item) for item in shown]
    heading = ("Item", "Status", "Run", "Calls", "List cost", "Delivery" if run.delivery else "")
    table = columns([heading, *rows], right=[3, 4]) if rows else ""
    return "\n\n".join(filter(None, [f"{run.item_counts}\n{table}".strip(), failed_items(failed)]))


def _item_row(item: PacketView) -> tuple[str, ...]:
    status = _status(item, ["escalated"] * item.escalated)
    cost = item.spend.cost if item.calls else "-"
    delivery = item.record.delivery
    delivered = f"{state_of(delivery)} {address_of(delivery)}" if delivery else ""
    return _item_name(item), status, item.record.run_id or "-", f"{len(item.calls):,}", cost, delivered


def _item_name(item: PacketView) -> str:
    """Paths and URLs differ at their ends."""
    name = one_line(item.name)
    return name if len(name) <= 44 else f"{name[:12]}...{name[-29:]}"


def failed_items(failed: Sequence[PacketView], total: int = 0) -> str:
    """`total` is for a caller that has read only the first few."""
    lines = [
        f"{_item_name(item)}: {one_line(without_colours(item.record.error or 'failed'), 300)}"
        for item in failed
    ]
    listed = _listed("Failed items:", lines, MAX_FAILED_ITEMS, total)
    first = failed[0].record.run_id if failed else None
    return f"{listed}\nTo look into the first: {PROGRAM} logs {first}" if first else listed


def _verdicts(run: RunView) -> list[str]:
    if not run.verdicts:
        return []
    *earlier, last = run.verdicts
    firsts = [
        f"{f'round {each.record.round}' if each.record.round else 'the plan'}: {each.record.issues[0]}"
        for each in earlier
        # Once work is judged, a plan that was put right is no longer of interest.
        if each.record.issues and each.record in run.record.verdicts
    ]
    heading = f"Last verdict: {last.result}" + (f" ({one_line(last.at_fault, 200)})" if last.at_fault else "")
    dissent = [": ".join([f"{model} voted {vote.status}", *vote.issues[:1]]) for model, vote in last.dissent]
    return [
        _listed("First issue of each earlier verdict:", firsts),
        _listed(f"{heading}. Issues:", last.problems) or f"{heading}, with no issues.",
        _listed("Dissent:", dissent),
    ]


def _gates(run: RunView) -> str:
    gates = run.latest_gates
    lines = [
        f"{gate.record.name} {gate.record.status} {gate.place}"
        + ("" if gate.record.status == "passed" else f" ({gate.ending})")
        for gate in gates
    ]
    listed = _listed("Gates:", lines)
    if gates and (first := gates[0].record).status != "passed" and first.output.strip():
        printed = without_colours(first.output).rstrip()
        tail = "\n".join(format.clipped(line, 300) for line in printed.split("\n")[-_GATE_TAIL_LINES:])
        listed += f"\nThe output of {one_line(first.name)} ends:\n{indented(tail)}"
        if tail != printed and first.attempt_id:
            listed += f"\n{run.way_to_all_of(first)}"
    return listed


def _findings(run: RunView) -> str:
    findings = gravest_first(run.record.data) if run.succeeded else None
    return _listed("Findings:", list(map(_finding, findings or ())), _MAX_FINDINGS)


def _finding(finding: Finding) -> str:
    place = str(finding.places[0]) if finding.places else ""
    item = "" if place.startswith(finding.item) else one_line(finding.item, 60)
    return ": ".join(filter(None, [finding.severity, item, place, one_line(finding.summary, 200)]))


def _spend(run: RunView) -> str:
    if not run.spend.calls:
        return "No call was made."
    rows = [(*names, *_figures(spend)) for names, spend in run.spend_by_model.items()]
    total = ("total", "", *_figures(run.spend))
    heading = ("Role", "Model", "Calls", "Input", "Cached", "Cache write", "Output", "List cost")
    table = columns([heading, *rows, total], right=range(2, 8))
    if any(cell.endswith("+") for cell in total):
        table += "\n+ is a lower bound: some use went unreported or has no price."
    return table


def _figures(spend: Spend) -> tuple[str, ...]:
    usage = spend.usage
    counts = (usage.input_tokens, usage.cached_input_tokens, usage.cache_write_tokens, usage.output_tokens)
    return f"{spend.calls:,}", *(format.count(count, usage.complete) for count in counts), spend.cost


def _warnings(heavy: Sequence[str]) -> str:
    more = len(heavy) - _MAX_WARNINGS
    lines = [*heavy[:_MAX_WARNINGS], *[f"So did {format.counted(more, 'more call')}."] * (more > 0)]
    return "\n".join(one_line(f"warning: {line}") for line in lines)


def _outcome(run: RunView) -> str:
    if not (run.status == "failed" and run.failure):
        return run.outcome
    on_plan = run.record.plan_verdicts
    shown_above = " ".join(on_plan[-1].issues) if on_plan else ""
    return f"{run.outcome}\n{indented(run.failure.removesuffix(shown_above).rstrip())}"
