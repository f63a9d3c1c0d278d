"""A run's events: a stream, or one page."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from okstra_workers.api.event_hub import EventHub
from okstra_workers.api.inputs import Reader
from okstra_workers.api.run_routes import RunId
from okstra_workers.model.codes import ENDED_STATUSES
from okstra_workers.model.errors import NotFound, Unreachable
from okstra_workers.model.receipt import Event
from okstra_workers.service.protocol import Operations

KEEP_ALIVE_SECONDS = 15
MAX_WAIT_SECONDS = 30

_STREAM = "text/event-stream"
_UNBUFFERED = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
# Checked here, because one id that Redis refuses would fail the read that all streams share.
_EVENT_ID = r"^([0-9]{1,18}(-[0-9]{1,18})?)?$"

router = APIRouter(prefix="/v1")


@router.get(
    "/runs/{runId}/events",
    response_model=list[Event],
    responses={
        200: {"content": {_STREAM: {"schema": {"description": "Each message's data is an Event."}}}},
        204: {"description": "The run has ended, and the stream would be empty."},
    },
)
async def follow_events(
    operations: Reader,
    run_id: RunId,
    request: Request,
    after: Annotated[str | None, Query(pattern=_EVENT_ID, description="An event's id.")] = None,
    wait: Annotated[float, Query(ge=0, description="For a page: seconds, of which 30 count.")] = 0,
    last_event_id: Annotated[str | None, Header(alias="Last-Event-ID", pattern=_EVENT_ID)] = None,
) -> Response | list[Event]:
    """Server-sent events until the run ends. With `Accept: application/json`, one page."""
    hub: EventHub = request.app.state.hub
    after = last_event_id or after or None
    accepted = request.headers.get("accept", "")
    if "application/json" in accepted and _STREAM not in accepted:
        page = await run_in_threadpool(operations.events, run_id, after)
        return page if page or not wait else await hub.next_page(run_id, after, min(wait, MAX_WAIT_SECONDS))
    first = await run_in_threadpool(_read, operations, run_id, after)
    if first is None:
        return Response(status_code=204)
    stream = _stream(hub, operations, run_id, after, first)
    return StreamingResponse(stream, media_type=_STREAM, headers=_UNBUFFERED)


def _read(operations: Operations, run_id: str, after: str | None) -> list[Event] | None:
    """The next page, or None after the last. The status is read first, so that no event falls between."""
    ended = operations.summary(run_id).status in ENDED_STATUSES
    page = operations.events(run_id, after)
    return None if ended and not page else page


async def _stream(
    hub: EventHub, operations: Operations, run_id: str, after: str | None, page: list[Event] | None
) -> AsyncIterator[str]:
    # An `ended` event is only a reason to look: others may follow it, and the run may have been resumed.
    may_be_over = False
    while page is not None and not hub.closed:
        yield "".join(map(_message, page)) or ": keep-alive\n\n"
        after = page[-1].event_id if page else after
        may_be_over = may_be_over or any(event.type == "ended" for event in page)
        page = [] if may_be_over else await hub.next_page(run_id, after, KEEP_ALIVE_SECONDS)
        if page or hub.closed:
            continue
        try:
            page = await run_in_threadpool(_read, operations, run_id, after)
            may_be_over = bool(page)
        except Unreachable:
            may_be_over = False
        except NotFound:
            return


def _message(event: Event) -> str:
    return f"id: {event.event_id}\ndata: {event.model_dump_json()}\n\n"
