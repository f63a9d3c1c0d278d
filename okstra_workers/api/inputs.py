"""What a route takes from a request: the operations as the token's holder, and the body."""

from typing import Annotated, TypeVar

from fastapi import Depends, Request, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes
from pydantic import BaseModel
from pydantic_core import from_json

from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.errors import InvalidInput, Problem, TooLarge, Unauthorized
from okstra_workers.model.faults import Fault, validated
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator

_INVALID = "The body is not valid:"
M = TypeVar("M", bound=BaseModel)


async def read_bytes(request: Request, limit: int = MAX_JOB_BYTES) -> bytes:
    """Routes read bodies themselves, since FastAPI would read one whole before checking the token."""
    refusal = TooLarge(f"The body is larger than {limit >> 20} MiB, which is this route's limit.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise refusal
    return bytes(body)


async def read_model(request: Request, model: type[M]) -> M:
    """JSON, whatever the content type says. No body counts as `{}`."""
    return await run_in_threadpool(_parsed, await read_bytes(request), model)


def _parsed(content: bytes, model: type[M]) -> M:
    try:
        data = from_json(content.strip() or b"{}")
    except ValueError as error:
        raise InvalidInput(_INVALID, [Problem("", f"not valid JSON: {error}")]) from None
    body, faults = validated(model, data)
    if body is None:
        raise InvalidInput(_INVALID, map(Fault.problem, faults))
    return body


_bearer = HTTPBearer(scheme_name="token", auto_error=False)


def _admit(
    request: Request,
    needed: SecurityScopes,
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> DirectOperations:
    if credentials is None:
        raise Unauthorized("A token is required. Send it as `Authorization: Bearer TOKEN`.")
    authenticator: Authenticator = request.app.state.authenticator
    identity = authenticator.identify(credentials.credentials)
    if identity is None:
        raise Unauthorized("The token is not known. Ask the fleet's operator for one.")
    identity.require(needed.scope_str)
    operations: DirectOperations = request.app.state.operations
    operations.take_request(identity.name, identity.requests_per_minute)
    return operations.as_caller(identity.caller)


Submitter = Annotated[DirectOperations, Security(_admit, scopes=["submit"])]
Reader = Annotated[DirectOperations, Security(_admit, scopes=["read"])]
Controller = Annotated[DirectOperations, Security(_admit, scopes=["control"])]
Admin = Annotated[DirectOperations, Security(_admit, scopes=["admin"])]
