"""The page of one call."""

from starlette.responses import Response, StreamingResponse

from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import as_file


def attempt(request: PageRequest) -> Response:
    log = request.operations.attempt_log(request.run_id, request.http.path_params["attempt_id"])
    return request.show("attempt.html", run_id=request.run_id, log=log)


def stream(request: PageRequest) -> Response:
    pieces = request.operations.attempt_stream(request.run_id, request.http.path_params["attempt_id"])
    return StreamingResponse(pieces, media_type="text/plain", headers=as_file("stream.txt"))
