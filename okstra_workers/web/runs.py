"""A run's own page."""

import time

from starlette.responses import Response

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import OkstraError
from okstra_workers.model.receipt import Summary
from okstra_workers.service.protocol import Operations
from okstra_workers.views.delivery import DeliveryView, changes_to
from okstra_workers.views.evaluation import section
from okstra_workers.views.run import RunView
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import HEADERS, download, url
from okstra_workers.web.sessions import new_key
from okstra_workers.web.work import work_context

_APPROVALS_SHOWN = 5
_REDRAW_SECONDS = 2


def run(request: PageRequest) -> Response:
    summary = request.operations.summary(request.run_id)
    if request.http.headers.get("x-shown") == _stamp(summary):
        return Response(status_code=204, headers=HEADERS)
    return run_page(request, summary)


def _stamp(summary: Summary) -> str:
    """Differs when the page would. An open run's clocks move, and not all its changes reach the summary."""
    tick = 0 if summary.finished_at else time.time() // _REDRAW_SECONDS
    return digest_of(f"{tick}{summary.model_dump_json()}")[-16:]


def run_page(request: PageRequest, summary: Summary, error: OkstraError | None = None) -> Response:
    run_id, operations = summary.run_id, request.operations
    overview = operations.overview(run_id)
    work = work_context(request, overview)
    return request.show(
        "run.html",
        error,
        summary=summary,
        run=overview,
        view=RunView(overview.model_copy(update={"packets": work["packets"].items}), summary),
        stamp=_stamp(summary),
        once=new_key(),
        workflows=_workflows_to_approve(operations, summary),
        evaluation=section(operations.evaluation(run_id), lambda item: url("runs", item))
        if summary.is_evaluation
        else None,
        **work,
    )


def _workflows_to_approve(operations: Operations, summary: Summary) -> dict[str, str]:
    """Their changes, by the run whose patch has them."""
    if not (delivery := DeliveryView(summary).record):
        return {}
    shown = delivery.approval_for[:_APPROVALS_SHOWN]
    return {run_id: changes_to(delivery.needs_approval, operations.diff(run_id).patch) for run_id in shown}


def output(request: PageRequest) -> Response:
    return download(request.operations.overview(request.run_id).output, "output", "output.md")
