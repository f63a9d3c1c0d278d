"""The pages of one run. None reads more than a page of its packets or attempts."""

import time
from bisect import bisect_left
from datetime import UTC, datetime

from starlette.responses import PlainTextResponse, Response

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import NotFound, OkstraError
from okstra_workers.model.listings import Page
from okstra_workers.model.receipt import AttemptRecord, Summary
from okstra_workers.service.protocol import Operations
from okstra_workers.views.graph import MOST_BOXES, graph_html
from okstra_workers.views.timeline import timeline_html
from okstra_workers.web.rendering import HEADERS, url
from okstra_workers.web.visits import Visit

PACKETS_SHOWN = 250
ATTEMPTS_SHOWN = 100
_REDRAW_SECONDS = 2


def run(visit: Visit) -> Response:
    summary = visit.operations.summary(visit.run_id)
    if visit.request.headers.get("x-shown") == _stamp(summary):
        return Response(status_code=204, headers=HEADERS)
    return run_page(visit, summary)


def _stamp(summary: Summary) -> str:
    """Differs when the page would. An open run's clocks move, and not all its changes reach the summary."""
    tick = 0 if summary.finished_at else time.time() // _REDRAW_SECONDS
    return digest_of(f"{tick}{summary.model_dump_json()}")[-16:]


def run_page(visit: Visit, summary: Summary, error: OkstraError | None = None) -> Response:
    run_id, operations = summary.run_id, visit.operations
    overview = operations.overview(run_id)
    first_packet = max((visit.number("packets") or 1) - 1, 0)
    packets = operations.packets(run_id, str(first_packet), PACKETS_SHOWN)
    first_attempt, attempts = attempts_page(operations, run_id, visit.number("attempts"))
    partial = bool(first_packet or packets.next_cursor)
    inline = not partial and len(packets.items) <= MOST_BOXES

    def packet_link(place: int) -> str:
        return f"#packet-{place + 1}" if inline else url("runs", run_id, "packets", first_packet + place + 1)

    def attempt_link(attempt: AttemptRecord) -> str:
        return url("runs", run_id, "attempts", attempt.attempt_id)

    return visit.show(
        "run.html",
        error,
        summary=summary,
        run=overview,
        stamp=_stamp(summary),
        inline=inline,
        packets=packets,
        attempts=attempts,
        first={"packets": first_packet, "attempts": first_attempt},
        shown={"packets": PACKETS_SHOWN, "attempts": ATTEMPTS_SHOWN},
        place={"packets": visit.number("packets"), "attempts": visit.number("attempts")},
        graph=graph_html(packets.items, attempts.items, overview.verdicts, link=packet_link, partial=partial),
        timeline=timeline_html(attempts.items, datetime.now(UTC), link=attempt_link),
    )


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


def packet(visit: Visit) -> Response:
    place = visit.request.path_params["place"]
    known = 0 < place <= visit.operations.summary(visit.run_id).packets_total or place == 1
    page = visit.operations.packets(visit.run_id, str(place - 1), 1) if known else None
    if not page or not page.items:
        raise NotFound(f"Run {visit.run_id} has no packet number {place}. Its page lists them.")
    more = page.next_cursor is not None
    return visit.show("packet.html", run_id=visit.run_id, packet=page.items[0], place=place, more=more)


def attempt(visit: Visit) -> Response:
    log = visit.operations.attempt_log(visit.run_id, visit.request.path_params["attempt_id"])
    return visit.show("attempt.html", run_id=visit.run_id, log=log)


def output(visit: Visit) -> Response:
    return _download(visit.operations.overview(visit.run_id).output, "output", "output.md")


def patch(visit: Visit) -> Response:
    return _download(visit.operations.overview(visit.run_id).patch, "patch", "changes.patch")


def _download(text: str | None, what: str, filename: str) -> Response:
    if not text:
        raise NotFound(f"This run has no {what}.")
    disposition = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return PlainTextResponse(text, headers=HEADERS | disposition)
