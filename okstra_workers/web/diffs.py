"""The pages of a run's patch."""

from starlette.responses import Response

from okstra_workers.service.out_folder import PATCH, UNFINISHED
from okstra_workers.views.steering import caveats
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import download


def patch(request: PageRequest) -> Response:
    return download(request.operations.overview(request.run_id).patch, "patch", PATCH)


def diff(request: PageRequest) -> Response:
    work = request.operations.diff(request.run_id)
    return request.show("diff.html", work=work, caveats=caveats(work))


def diff_file(request: PageRequest) -> Response:
    work = request.operations.diff(request.run_id)
    return download(work.patch, "patch", PATCH if work.finished else UNFINISHED)
