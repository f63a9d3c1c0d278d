"""A run's packets and attempts, a page at a time."""

import re
from bisect import bisect_left
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from okstra_workers.model.errors import NotFound
from okstra_workers.model.job import MAX_PACKETS
from okstra_workers.model.listings import Page
from okstra_workers.model.packet_lists import PacketPage
from okstra_workers.model.receipt import AttemptRecord, PacketRecord, Receipt
from okstra_workers.service.protocol import Operations
from okstra_workers.views.findings import TONES, gist_of
from okstra_workers.views.graph import MOST_BOXES, graph_html
from okstra_workers.views.parts import PacketView
from okstra_workers.views.patch_marks import mark_of_packet, mark_of_try
from okstra_workers.views.printed import without_colours
from okstra_workers.views.timeline import timeline_html
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import url

MOST_DRAWN = 250
ROWS_SHOWN = 50
ATTEMPTS_SHOWN = 100
_CODE = re.compile(r"^[a-z_]+: ")
"""Of its run's failure, with which an item's error begins."""
_MARKS = {"mark_of_packet": mark_of_packet, "mark_of_try": mark_of_try}


def work_context(request: PageRequest, overview: Receipt) -> dict[str, Any]:
    """`packets` are the first in the plan's order, whatever the table is asked for."""
    run_id, operations = overview.run_id, request.operations
    packets = operations.packets(run_id, limit=ROWS_SHOWN)
    is_batch = any(packet.item is not None for packet in packets.items)
    if packets.next_cursor and not is_batch:
        packets = operations.packets(run_id, limit=MOST_DRAWN)
    inline = not is_batch and len(packets.items) <= MOST_BOXES
    first_attempt, attempts = attempts_page(operations, run_id, request.number("attempts"))
    place = {name: request.query(name) for name in ("status", "search")}

    def packet_link(place: int) -> str:
        return f"#packet-{place + 1}" if inline else url("runs", run_id, "packets", place + 1)

    def attempt_link(attempt: AttemptRecord) -> str:
        return url("runs", run_id, "attempts", attempt.attempt_id)

    drawn = [] if is_batch or packets.next_cursor else packets.items
    return {
        "packets": packets,
        "table": None if inline else _table(request),
        "attempts": attempts,
        "first_attempt": first_attempt,
        "shown": {"packets": ROWS_SHOWN, "attempts": ATTEMPTS_SHOWN},
        "place": place | {name: request.number(name) for name in ("packets", "attempts")},
        "graph": graph_html(drawn, attempts.items, overview.verdicts, link=packet_link),
        "timeline": timeline_html(attempts.items, datetime.now(UTC), link=attempt_link),
        **_MARKS,
    }


def _table(request: PageRequest) -> dict[str, Any]:
    status, search = request.query("status"), request.query("search")

    def page_from(first: int) -> PacketPage:
        return request.operations.packets(
            request.run_id, str(first), ROWS_SHOWN, status=status, search=search, failures_first=True
        )

    first = max((request.number("packets") or 1) - 1, 0)
    page = page_from(first)
    counts = page.counts or {}
    total = counts.get(status, 0) if status else sum(counts.values())
    if first and first >= total:  # A filter's list shrinks while the run goes on.
        first = max(total - 1, 0) // ROWS_SHOWN * ROWS_SHOWN
        page = page_from(first)
    return {
        "page": page,
        "rows": [(PacketView(packet), _reason(packet), gist_of(packet.data)) for packet in page.items],
        "tones": TONES,
        "first": first,
        "total": total,
        "counts": counts | ({status: total} if status else {}),
    }


def _reason(packet: PacketRecord) -> str:
    """Why it failed, was not solved, or was not delivered."""
    if packet.error:
        return without_colours(_CODE.sub("", packet.error) if packet.run_id else packet.error)
    if packet.status == "unsolved":
        return without_colours(packet.data.get("reason") or "")
    return without_colours((packet.delivery and packet.delivery.note) or "")


def attempts_page(operations: Operations, run_id: str, asked: int | None) -> tuple[int, Page[AttemptRecord]]:
    """The page that was asked for, else the latest attempts; and how many come before."""

    def is_last(place: int) -> bool:
        return operations.attempts(run_id, str(place), 1).next_cursor is None

    if asked:
        first = asked - 1
    else:
        # No operation gives their number, so a few reads of one item close in on it.
        low, high = 0, ATTEMPTS_SHOWN - 1
        while not is_last(high):
            low, high = high, high * 4
        last = bisect_left(range(high), True, lo=low, key=is_last) if low else 0
        first = max(last + 1 - ATTEMPTS_SHOWN, 0)
    return first, operations.attempts(run_id, str(first), ATTEMPTS_SHOWN)


def packet(request: PageRequest) -> Response:
    place = request.http.path_params["place"]
    known = 0 < place <= MAX_PACKETS
    page = request.operations.packets(request.run_id, str(place - 1), 1) if known else None
    if not page or not page.items:
        raise NotFound(f"Run {request.run_id} has no packet number {place}. Its page lists them.")
    run, more = request.operations.overview(request.run_id, brief=True), page.next_cursor is not None
    return request.show("packet.html", run=run, packet=page.items[0], more=more, **_MARKS)
