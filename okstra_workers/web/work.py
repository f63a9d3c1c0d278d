"""A run's packets and attempts, a page at a time."""

from bisect import bisect_left
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from okstra_workers.model.errors import NotFound
from okstra_workers.model.listings import Page
from okstra_workers.model.receipt import AttemptRecord, Receipt
from okstra_workers.service.protocol import Operations
from okstra_workers.views.graph import MOST_BOXES, graph_html
from okstra_workers.views.timeline import timeline_html
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import url

PACKETS_SHOWN = 250
ATTEMPTS_SHOWN = 100


def work_context(request: PageRequest, overview: Receipt) -> dict[str, Any]:
    run_id, operations = overview.run_id, request.operations
    first_packet = max((request.number("packets") or 1) - 1, 0)
    packets = operations.packets(run_id, str(first_packet), PACKETS_SHOWN)
    first_attempt, attempts = attempts_page(operations, run_id, request.number("attempts"))
    partial = bool(first_packet or packets.next_cursor)
    inline = not partial and len(packets.items) <= MOST_BOXES

    def packet_link(place: int) -> str:
        return f"#packet-{place + 1}" if inline else url("runs", run_id, "packets", first_packet + place + 1)

    def attempt_link(attempt: AttemptRecord) -> str:
        return url("runs", run_id, "attempts", attempt.attempt_id)

    return {
        "inline": inline,
        "packets": packets,
        "attempts": attempts,
        "first": {"packets": first_packet, "attempts": first_attempt},
        "shown": {"packets": PACKETS_SHOWN, "attempts": ATTEMPTS_SHOWN},
        "place": {"packets": request.number("packets"), "attempts": request.number("attempts")},
        "graph": graph_html(
            packets.items, attempts.items, overview.verdicts, link=packet_link, partial=partial
        ),
        "timeline": timeline_html(attempts.items, datetime.now(UTC), link=attempt_link),
    }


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
    known = 0 < place <= request.operations.summary(request.run_id).packets_total or place == 1
    page = request.operations.packets(request.run_id, str(place - 1), 1) if known else None
    if not page or not page.items:
        raise NotFound(f"Run {request.run_id} has no packet number {place}. Its page lists them.")
    more = page.next_cursor is not None
    return request.show("packet.html", run_id=request.run_id, packet=page.items[0], place=place, more=more)
