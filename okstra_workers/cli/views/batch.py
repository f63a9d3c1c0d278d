"""A batch's items, in a space that does not grow with their number."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from okstra_workers.cli.terminal import bullet, columns, one_line
from okstra_workers.model.calls import total_usage
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.receipt import AttemptRecord, PacketRecord, Receipt
from okstra_workers.views import format

MAX_ROWS = 20
MAX_FAILURES = 10


def is_batch(receipt: Receipt) -> bool:
    return any(packet.item is not None for packet in receipt.packets[:1])


def reused_items(receipt: Receipt) -> list[PacketRecord]:
    """An item that was completed without a call had all its results from an earlier run."""
    called = {attempt.run_id for attempt in receipt.attempts}
    return [p for p in receipt.packets if p.run_id and p.status == "completed" and p.run_id not in called]


def items(receipt: Receipt) -> str:
    """Every item of a small batch. Of a large one, those that failed or were escalated."""
    calls = defaultdict(list)
    for attempt in receipt.attempts:
        calls[attempt.run_id].append(attempt)
    escalated = {attempt.run_id for attempt in receipt.attempts if attempt.mode == "escalation"}
    failed = [packet for packet in receipt.packets if packet.status == "failed"]
    shown = receipt.packets
    if len(shown) > MAX_ROWS:
        shown = [*failed, *(p for p in shown if p.run_id in escalated and p.status != "failed")][:MAX_ROWS]
    rows = [_row(packet, calls[packet.run_id] if packet.run_id else []) for packet in shown]
    table = columns([("Item", "Status", "Run", "Calls", "List cost"), *rows], right=[3, 4]) if rows else ""
    counts = Counter(packet.status.replace("_", " ") for packet in receipt.packets)
    tally = ", ".join(f"{number:,} {status}" for status, number in counts.most_common())
    tally += f"; {len(escalated):,} escalated" if escalated else ""
    heading = f"{format.counted(len(receipt.packets), 'item')}: {tally}."
    return "\n\n".join(filter(None, [f"{heading}\n{table}".strip(), failures(failed, len(failed))]))


def _row(item: PacketRecord, calls: Sequence[AttemptRecord]) -> tuple[str, ...]:
    usage = total_usage(call.usage for call in calls)
    priced = all(call.usage and call.usage.cost_usd is not None for call in calls)
    status = item.status + (" (escalated)" if any(call.mode == "escalation" for call in calls) else "")
    cost = format.cost(usage.cost_usd, usage.complete and priced) if calls else "-"
    return _name(item), status, item.run_id or "-", f"{len(calls):,}", cost


def _name(item: PacketRecord) -> str:
    """Paths and URLs differ at their ends."""
    first = one_line(next(iter((item.item or {}).values()), ""))
    name = item.packet_id if first in (item.packet_id, "") else f"{item.packet_id}. {first}"
    return name if len(name) <= 44 else f"{name[:12]}...{name[-29:]}"


def failures(failed: Sequence[PacketRecord], total: int) -> str:
    if not failed:
        return ""
    shown = failed[:MAX_FAILURES]
    lines = [bullet(f"{_name(item)}: {one_line(item.error or 'failed', 300)}") for item in shown]
    lines += [f"  and {total - len(shown):,} more in the receipt"] if total > len(shown) else []
    lines += [f"To look into the first: {PROGRAM} logs {shown[0].run_id}"] if shown[0].run_id else []
    return "\n".join(["Failed items:", *lines])


def how_to_apply(receipt: Receipt) -> str:
    run_ids = (packet.run_id for packet in receipt.packets if packet.status == "completed")
    example = next(filter(None, run_ids), f"{receipt.run_id}.1")
    return (
        f"Run {receipt.run_id} is a batch, and each item has its own patch. Apply an item's run, "
        f"as in `{PROGRAM} apply {example}`. The receipt has each item's runId."
    )
