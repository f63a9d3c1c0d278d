"""A run's own page."""

import time
from typing import Any

from starlette.responses import PlainTextResponse, Response

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import NotFound
from okstra_workers.model.receipt import Receipt, Summary
from okstra_workers.service.gate_output import gate_output, gate_run
from okstra_workers.service.out_folder import DATA, OUTPUT, data_text
from okstra_workers.service.protocol import Operations
from okstra_workers.views.delivery import DeliveryView, changes_to
from okstra_workers.views.evaluation import section
from okstra_workers.views.glance import points_of
from okstra_workers.views.printed import attempt_named_by, without_colours
from okstra_workers.views.report_formats import block_html
from okstra_workers.views.room import Room
from okstra_workers.views.run import RunView
from okstra_workers.views.typed import output_blocks
from okstra_workers.web import diffs
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.pauses import pauses_holding
from okstra_workers.web.rendering import HEADERS, as_file, download, url
from okstra_workers.web.sessions import new_key
from okstra_workers.web.work import work_context

_APPROVALS_SHOWN = 5
_REDRAW_SECONDS = 2
_ROOM_BYTES = {"asked": 25_000, "output": 40_000, "proof": 25_000, "checks": 20_000, "about": 10_000}
"""By part of the page. Each has a template, run_PART.html, and a page of its own with all of it."""


def run(request: PageRequest) -> Response:
    summary = request.operations.summary(request.run_id)
    if request.http.headers.get("x-shown") == _stamp(summary):
        return Response(status_code=204, headers=HEADERS)
    return run_page(request, summary)


def _stamp(summary: Summary) -> str:
    """Differs when the page would. An open run's clocks move, and not all its changes reach the summary."""
    tick = 0 if summary.finished_at else time.time() // _REDRAW_SECONDS
    return digest_of(f"{tick}{summary.model_dump_json()}")[-16:]


def run_page(request: PageRequest, summary: Summary) -> Response:
    run_id, operations = summary.run_id, request.operations
    overview = operations.overview(run_id, brief=True)
    work = work_context(request, overview)
    view = RunView(overview.model_copy(update={"packets": work["packets"].items}), summary)
    rooms = {part: Room(size, url("runs", run_id, "all", part)) for part, size in _ROOM_BYTES.items()}
    return request.show(
        "run.html",
        summary=summary,
        run=overview,
        points=points_of(view),
        set_up=attempt_named_by(view.failure_message),
        paused=pauses_holding(operations, [summary]),
        diff=diffs.on_run_page(request, overview),
        **_parts_context(view, rooms),
        stamp=_stamp(summary),
        once=new_key(),
        workflows=_workflows_to_approve(operations, summary),
        evaluation=section(operations.evaluation(run_id), lambda item: url("runs", item))
        if summary.is_evaluation
        else None,
        **work,
    )


def _parts_context(view: RunView, rooms: dict[str, Room]) -> dict[str, Any]:
    return {
        "view": view,
        "rooms": rooms,
        "output": list(output_blocks(view.record, is_batch=view.is_batch)),
        "block_html": block_html,
    }


def part(request: PageRequest) -> Response:
    """All of a part that the run's page had to cut."""
    if (name := request.http.path_params["part"]) not in _ROOM_BYTES:
        raise NotFound(f"A run's page has no such part. It has: {', '.join(_ROOM_BYTES)}.")
    receipt = request.operations.receipt(request.run_id)
    context = _parts_context(RunView(receipt), {name: Room()})
    return request.show("run_part.html", run=receipt, part=name, **context)


def gate(request: PageRequest) -> Response:
    operations, run_id = request.operations, request.run_id
    if not (ran := gate_run(operations, run_id, request.http.path_params["attempt_id"])):
        raise NotFound(f"Run {run_id} has no such run of a gate. Its page lists them.")
    return PlainTextResponse(without_colours(gate_output(operations, run_id, ran)), headers=HEADERS)


def _workflows_to_approve(operations: Operations, summary: Summary) -> dict[str, str]:
    """Their changes, by the run whose patch has them."""
    if not (delivery := DeliveryView(summary).record):
        return {}
    shown = delivery.approval_for[:_APPROVALS_SHOWN]
    return {run_id: changes_to(delivery.needs_approval, operations.diff(run_id).patch) for run_id in shown}


def output(request: PageRequest) -> Response:
    """Typed output is its JSON. A batch's output is prose, whatever its items' are."""
    run = request.operations.overview(request.run_id)
    first = request.operations.packets(request.run_id, limit=1).items
    if run.data is None or any(packet.item is not None for packet in first):
        return download(run.output, "output", OUTPUT)
    return _as_json(run, "output.json")


def data(request: PageRequest) -> Response:
    return _as_json(request.operations.overview(request.run_id), DATA)


def _as_json(run: Receipt, filename: str) -> Response:
    if (text := data_text(run)) is None:
        raise NotFound("This run has no typed output. That takes an outputSchema in the job.")
    return Response(
        text.encode(errors="backslashreplace"), media_type="application/json", headers=as_file(filename)
    )
