"""The page of one call."""

from starlette.responses import Response, StreamingResponse

from okstra_workers.model.errors import InvalidInput, NotFound
from okstra_workers.model.transcript import Transcript
from okstra_workers.service.gate_output import gate_run
from okstra_workers.service.protocol import Operations
from okstra_workers.views import transcript_html
from okstra_workers.views.cells import one_line
from okstra_workers.views.parts import GateView
from okstra_workers.views.printed import without_colours
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.rendering import as_file, download

_CHARACTERS_SHOWN = 12_000
"""Of the prompt, and of the reply."""


def attempt(request: PageRequest) -> Response:
    if name := request.query("whole"):
        return _whole(request, name)
    place = {name: request.number(name) for name in ("after", "before")}
    window = request.operations.transcript(
        request.run_id, _attempt_id(request), after=place["after"], before=place["before"], texts=True
    )
    return request.show(
        "attempt.html",
        window=window,
        place=place,
        gate=_gate(request.operations, window),
        task=one_line(request.operations.summary(window.run_id).task, 80),
        entries=list(transcript_html.shown_entries(window.entries)),
        most=_CHARACTERS_SHOWN,
        plain=transcript_html.plain_html,
        printed=without_colours,
        prose=transcript_html.prose_html,
    )


def _gate(operations: Operations, window: Transcript) -> GateView | None:
    """An attempt at a gate completes even where the gate fails, so its page must give the gate's result."""
    if window.attempt.stage == "gate" and window.attempt.status == "completed":
        ran = gate_run(operations, window.run_id, window.attempt_id)
        return GateView(ran) if ran else None
    return None


def _whole(request: PageRequest, name: str) -> Response:
    if name not in ("prompt", "reply"):
        raise InvalidInput("'whole' in the address must be prompt or reply.")
    found = request.operations.attempt_log(request.run_id, _attempt_id(request))
    if not (text := found.prompt if name == "prompt" else found.output):
        raise NotFound(f"This attempt has no {name}.")
    return download(text, name, f"{name}.txt")


def stream(request: PageRequest) -> Response:
    pieces = request.operations.attempt_stream(request.run_id, _attempt_id(request))
    return StreamingResponse(pieces, media_type="text/plain", headers=as_file("stream.txt"))


def _attempt_id(request: PageRequest) -> str:
    return str(request.http.path_params["attempt_id"])
