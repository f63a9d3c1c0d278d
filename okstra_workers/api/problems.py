"""Every error as an RFC 9457 problem."""

import logging
import math
from collections.abc import Iterable, Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from okstra_workers.model import errors
from okstra_workers.model.base import Document
from okstra_workers.model.errors import InvalidInput, OkstraError, Problem, StoreUnavailable, Unreachable
from okstra_workers.model.faults import path_of

MEDIA_TYPE = "application/problem+json"

_log = logging.getLogger(__name__)


class ProblemDetails(Document):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(examples=[code for _, code in errors.HTTP_ANSWERS.values()])
    problems: list[Problem]


def answer_errors_with_problems(app: FastAPI) -> None:
    app.exception_handler(OkstraError)(_refused)
    app.exception_handler(RequestValidationError)(_bad_parameters)
    app.exception_handler(HTTPException)(_no_route)
    app.exception_handler(ClientDisconnect)(_cut_short)
    app.exception_handler(Exception)(_failed)


def problem(
    status: int,
    code: str,
    detail: str,
    problems: Iterable[Problem] = (),
    headers: Mapping[str, str] | None = None,
) -> Response:
    body = ProblemDetails(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=_encodable(detail),
        code=code,
        problems=[Problem(_encodable(each.place), _encodable(each.message)) for each in problems],
    )
    return Response(body.model_dump_json(), status, headers, MEDIA_TYPE)


def _encodable(text: str) -> str:
    """A message may quote a lone surrogate from the request."""
    return text.encode(errors="replace").decode()


async def _refused(request: Request, error: OkstraError) -> Response:
    kind = errors.http_answer(error)
    if isinstance(error, InvalidInput) and kind:
        challenge = {"WWW-Authenticate": "Bearer"} if isinstance(error, errors.Unauthorized) else None
        return problem(*kind, error.summary, error.problems, challenge)
    if not kind or isinstance(error, Unreachable):
        # These name the address of Redis or the store, which is not the caller's business.
        _log.warning("%s", error)
    if not kind:
        return await _failed(request, error)
    detail = str(error)
    if isinstance(error, StoreUnavailable):
        detail = "The server's store is full or does not answer. Try again. Its log has the cause."
    elif isinstance(error, Unreachable):
        detail = "The ledger does not answer. Try again."
    seconds = max(1, math.ceil(getattr(error, "retry_after", None) or 1))
    return problem(*kind, detail, headers={"Retry-After": str(seconds)})


async def _bad_parameters(_request: Request, error: RequestValidationError) -> Response:
    problems = [Problem(path_of(tuple(each["loc"][1:])), each["msg"]) for each in error.errors()]
    return problem(422, "invalid", "The request is not valid:", problems)


async def _no_route(request: Request, error: HTTPException) -> Response:
    code = HTTPStatus(error.status_code).name.lower()
    detail = f"There is no {request.method} {request.scope['path']}. /openapi.json lists the routes."
    return problem(error.status_code, code, detail, headers=error.headers)


async def _cut_short(_request: Request, _error: ClientDisconnect) -> Response:
    return problem(422, "invalid", "The body was cut short.")


async def _failed(_request: Request, _error: Exception) -> Response:
    return problem(500, "internal_error", "The server failed. Its log has the cause.")
