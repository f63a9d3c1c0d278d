"""What a route takes from a request: the operations as the token's holder, and the body."""

from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from okstra_workers.api.problems import TooLarge, Unauthorized
from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.base import Document
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.faults import path_of, validated
from okstra_workers.model.fields import Amount, Filled, Text
from okstra_workers.model.job import EditedPlan, Job
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator

_INVALID = "The body is not valid:"
M = TypeVar("M", bound=BaseModel)


class _Body(Document):
    model_config = ConfigDict(extra="forbid")


class Resumption(_Body):
    budget_usd: Amount | None = Field(default=None, description="A new budget for the whole run.")


class Answers(_Body):
    answers: dict[Filled, Text] = Field(default={}, description="By question: an option's number, or words.")
    assume: bool = Field(default=False, description="Let the planner assume what is left unanswered.")


class Approval(_Body):
    plan: EditedPlan | None = Field(default=None, description="Absent: the plan as it was proposed.")


class Abandonment(_Body):
    reason: Filled = Field(description="It goes on the receipt.")


class Drain(_Body):
    name: Filled = Field(description="A worker's name or id.")


class RunReference(Document):
    run_id: str


class WebhookSecret(Document):
    secret: str


class Health(Document):
    status: str = "ok"


MODELS: tuple[type[BaseModel], ...] = (Job, Resumption, Answers, Approval, Abandonment, Drain)
"""Those that `takes` may name."""


def takes(model: type[BaseModel], *other_media_types: str) -> dict[str, Any]:
    """The OpenAPI of a route whose body is this model."""
    schema = {"schema": {"$ref": f"#/components/schemas/{model.__name__}Input"}}
    required = any(field.is_required() for field in model.model_fields.values())
    content = dict.fromkeys(("application/json", *other_media_types), schema)
    return {"requestBody": {"required": required, "content": content}}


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
    if body is None or faults:
        raise InvalidInput(_INVALID, [Problem(path_of(fault.location), fault.message) for fault in faults])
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
