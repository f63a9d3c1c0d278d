"""What a route takes from a request: the operations as the token's holder, and the body."""

from collections.abc import AsyncIterator, Callable
from typing import IO, Annotated, TypeVar

from fastapi import Depends, Request, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes
from pydantic import BaseModel
from pydantic_core import from_json

from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.errors import InvalidInput, Problem, Unauthorized
from okstra_workers.model.faults import Fault, validated
from okstra_workers.process.intake import Intake, check_size
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator, Identity

_INVALID = "The body is not valid:"
_MOST_FAULTS = 1000
T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)


async def with_body(request: Request, use: Callable[[IO[bytes]], T], limit: int = MAX_JOB_BYTES) -> T:
    """Routes read bodies themselves, since FastAPI would read one whole before checking the token."""
    check_size(int(request.headers.get("content-length", 0)), limit)
    intake: Intake = request.app.state.intake
    async with intake.body(request.stream(), limit, request.state.token) as body:
        return await run_in_threadpool(use, body)


async def read_model(request: Request, model: type[M]) -> M:
    return await with_body(request, lambda body: parsed(body, model))


def parsed(content: IO[bytes], model: type[M]) -> M:
    """JSON, whatever the content type says. No body counts as `{}`."""
    try:
        data = from_json(content.read().strip() or b"{}")
    except ValueError as error:
        raise InvalidInput(_INVALID, [Problem("", f"not valid JSON: {error}")]) from None
    body, faults = validated(model, data)
    if body is None:
        raise InvalidInput(_INVALID, map(Fault.problem, faults[:_MOST_FAULTS]))
    return body


_bearer = HTTPBearer(scheme_name="token", auto_error=False)
_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]


def _identity(request: Request, needed: SecurityScopes, credentials: _Credentials) -> Identity:
    if credentials is None:
        raise Unauthorized("A token is required. Send it as `Authorization: Bearer TOKEN`.")
    authenticator: Authenticator = request.app.state.authenticator
    identity = authenticator.identify(credentials.credentials)
    if identity is None:
        raise Unauthorized("The token is not known. Ask the fleet's operator for one.")
    request.state.token = identity.name
    identity.require(needed.scope_str)
    return identity


def _admit(request: Request, needed: SecurityScopes, credentials: _Credentials) -> DirectOperations:
    identity = _identity(request, needed, credentials)
    operations: DirectOperations = request.app.state.operations
    operations.take_request(identity.name, identity.requests_per_minute)
    return operations.as_caller(identity.caller)


def _admit_freely(request: Request, needed: SecurityScopes, credentials: _Credentials) -> DirectOperations:
    """A snapshot takes a request for each chunk, which must not use up the token's rate."""
    operations: DirectOperations = request.app.state.operations
    return operations.as_caller(_identity(request, needed, credentials).caller)


Uploader = Annotated[DirectOperations, Security(_admit_freely, scopes=["submit"])]
Submitter = Annotated[DirectOperations, Security(_admit, scopes=["submit"])]
Reader = Annotated[DirectOperations, Security(_admit, scopes=["read"])]
Controller = Annotated[DirectOperations, Security(_admit, scopes=["control"])]
Admin = Annotated[DirectOperations, Security(_admit, scopes=["admin"])]


async def _download(request: Request, operations: Reader) -> AsyncIterator[DirectOperations]:
    async with request.app.state.downloads.taken(request.state.token):
        yield operations


Downloader = Annotated[DirectOperations, Depends(_download)]
"""For a reply that holds much memory for as long as its reader takes."""
