"""A run's packets by status or by name, a page at a time, without reading them all."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain

from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import WholeRun
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.listings import MAX_PAGE
from okstra_workers.model.packet_lists import FAILURES_FIRST, PacketPage
from okstra_workers.rules.kinds.item import item_ids
from okstra_workers.service.receipts import is_evaluation, packets_at, unstarted_status
from okstra_workers.service.unmade import listed, packet_count, stored_request, unmade_packets

_SEARCHED_CHARACTERS = 500
_RANKS: dict[str, int] = {status: rank for rank, status in enumerate(FAILURES_FIRST)}


def packets_of(
    ledger: Ledger,
    run_id: str,
    window: range,
    status: str | None = None,
    search: str | None = None,
    failures_first: bool = False,
) -> PacketPage:
    if status and status not in FAILURES_FIRST:
        raise InvalidInput(f"No packet can have that status. Use one of: {', '.join(FAILURES_FIRST)}.")
    if not (status or search or failures_first):
        # One more than was asked for tells whether there is a next page.
        rows = packets_at(ledger, run_id, range(window.start, window.stop + 1))
        following = str(window.stop) if len(rows) > len(window) else None
        return PacketPage(items=rows[: len(window)], next_cursor=following)

    head, marks = ledger.reads.marks(run_id)
    statuses = _statuses(ledger, head, marks)
    places = _found(ledger, head, search) if search else range(len(statuses))
    counts = Counter(map(statuses.__getitem__, places))
    if status:
        places = [place for place in places if statuses[place] == status]
    elif failures_first:
        places = sorted(places, key=lambda place: _RANKS[statuses[place]])
    wanted = places[window.start : window.stop]
    by_number = {row.number: row for row in packets_at(ledger, run_id, sorted(wanted))}
    shown = filter(None, (by_number.get(place + 1) for place in wanted))
    return PacketPage(
        items=[row for row in shown if not status or row.status == status],  # It may have moved on just now.
        next_cursor=str(window.stop) if window.stop < len(places) else None,
        counts={name: counts[name] for name in FAILURES_FIRST if counts[name]},
    )


def _statuses(ledger: Ledger, head: WholeRun, marks: str) -> list[str]:
    """Of every packet. Marks settle the plain cases, and only the rest are read: mostly those at work."""
    plain = {"w": unstarted_status(head.run)}
    if not head.run.finished_at:
        plain["r"] = "pending"
    if not is_evaluation(ledger, head):  # Its items go by their grades.
        plain |= {"c": "completed", "f": "failed"}
    statuses = [plain.get(mark, "") for mark in marks.ljust(packet_count(head, ledger.texts.read), "w")]
    others = [place for place, status in enumerate(statuses) if not status]
    for start in range(0, len(others), MAX_PAGE):
        some = others[start : start + MAX_PAGE]
        for place, row in zip(some, packets_at(ledger, head.run.id, some), strict=True):
            statuses[place] = row.status
    return statuses


def _found(ledger: Ledger, head: WholeRun, search: str) -> list[int]:
    run, words = head.run, set(search.casefold().split())
    count = packet_count(head, ledger.texts.read)
    names = _names(ledger, run.id, (run.submitted_at, bool(run.packets["total"]), count))
    places = list(range(min(count, len(names))))
    for word in words:
        places = [place for place in places if word in names[place]]
    return places


@lru_cache(maxsize=8)
def _names(ledger: Ledger, run_id: str, _plan: object) -> list[str]:
    """Each packet's id, with its item's values. A plan only grows, so they are read once for each size."""
    head, read = ledger.reads.part(run_id, "", "", range(0)), ledger.texts.read
    every: Iterable[tuple[str, dict[str, str] | None]]
    if (batch := stored_request(read, head.state.request).job.for_each) and batch.items:  # No step is read.
        every = zip(item_ids(batch.items), batch.items, strict=True)
    else:
        made = map(listed, ledger.reads.first_steps(run_id, head.run.packets["total"]))
        later = unmade_packets(head, read, range(packet_count(head, read)))
        every = ((packet.packet_id, values) for packet, values in chain(made, later))
    return [
        " ".join([name, *(values or {}).values()])[:_SEARCHED_CHARACTERS].casefold() for name, values in every
    ]
