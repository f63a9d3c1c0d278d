"""What a route asks for to be guarded: the operations as the token's holder, given a scope."""

from typing import Annotated

from fastapi import Depends, Request, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes

from okstra_workers.api.auth import Authenticator
from okstra_workers.api.problems import Unauthorized
from okstra_workers.model.errors import Forbidden
from okstra_workers.service.direct import DirectOperations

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
    if not identity.scopes.issuperset(needed.scopes):
        raise Forbidden(f"This needs the scope '{needed.scope_str}', which token '{identity.name}' lacks.")
    operations: DirectOperations = request.app.state.operations
    operations.take_request(identity.name, identity.requests_per_minute)
    return operations.as_caller(identity.caller)


Submitter = Annotated[DirectOperations, Security(_admit, scopes=["submit"])]
Reader = Annotated[DirectOperations, Security(_admit, scopes=["read"])]
Controller = Annotated[DirectOperations, Security(_admit, scopes=["control"])]
Admin = Annotated[DirectOperations, Security(_admit, scopes=["admin"])]
