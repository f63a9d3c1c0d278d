"""The pages about many runs: their list, and the fleet."""

from datetime import UTC, datetime, timedelta
from typing import cast, get_args

from starlette.responses import Response

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.labels import labels_text, labels_typed
from okstra_workers.model.listings import Page, RunQuery, RunStatus
from okstra_workers.model.receipt import Summary
from okstra_workers.views.accounts import HEADINGS
from okstra_workers.views.run import SummaryView
from okstra_workers.views.waiting import asked_of_a_person
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.pauses import lasting_pauses

RUNS_SHOWN = 25
_MOST_READS = 8
_PERIODS = {"1": "Last hour", "24": "Last 24 hours", "168": "Last 7 days", "720": "Last 30 days"}
_PERSON = "needs a person"


def runs(request: PageRequest) -> Response:
    filters = {name: request.query(name) for name in ("status", "label", "tenant", "hours")}
    cursor, error = request.query("cursor"), None
    page = asking = Page[Summary](items=[])
    try:
        query = _query(filters, cursor)
        filters["label"] = labels_text(query.labels)
        page = _filled_page(request, query)
        if not (cursor or query.needs_person):
            asking = _filled_page(request, query.model_copy(update={"needs_person": True}))
    except InvalidInput as refused:
        error = refused
    on_top = {run.run_id for run in asking.items}
    return request.show(
        "runs.html",
        error,
        asking=asking,
        paused=[] if cursor else lasting_pauses(request.operations),
        page=page.model_copy(update={"items": [run for run in page.items if run.run_id not in on_top]}),
        filters=filters,
        cursor=cursor,
        statuses=(_PERSON, *get_args(RunStatus)),
        person=_PERSON,
        periods=_PERIODS,
        view_of=SummaryView,
        asked_of=asked_of_a_person,
    )


def _query(filters: dict[str, str], cursor: str) -> RunQuery:
    status, hours = filters["status"], filters["hours"]
    if status not in ("", _PERSON, *get_args(RunStatus)) or (hours and hours not in _PERIODS):
        raise InvalidInput("The address has an unknown status or period. Choose one from the lists.")
    return RunQuery(
        status=None if status in ("", _PERSON) else cast("RunStatus", status),
        needs_person=status == _PERSON,
        labels=labels_typed(filters["label"]),
        tenant=filters["tenant"] or None,
        since=datetime.now(UTC) - timedelta(hours=int(hours)) if hours else None,
        cursor=cursor or None,
        limit=RUNS_SHOWN,
    )


def _filled_page(request: PageRequest, query: RunQuery) -> Page[Summary]:
    """A filtered page may come short, so read on a little."""
    found: list[Summary] = []
    for _ in range(_MOST_READS):
        page = request.operations.runs(query)
        found += page.items
        if page.next_cursor is None or len(found) >= RUNS_SHOWN:
            break
        query = query.model_copy(update={"cursor": page.next_cursor, "limit": RUNS_SHOWN - len(found)})
    return Page[Summary](items=found, next_cursor=page.next_cursor)


def fleet(request: PageRequest) -> Response:
    workers = sorted(request.operations.workers(), key=lambda worker: worker.name)
    status, accounts = request.operations.fleet(), request.operations.accounts()
    # `up` has an address that no configuration names. It tells of the machine, so only an admin sees it.
    own_command = request.session.may("admin") and getattr(request.http.app.state, "worker_command", None)
    context = {"workers": workers, "accounts": accounts, "headings": HEADINGS, "own_command": own_command}
    return request.show("fleet.html", fleet=status, **context)
