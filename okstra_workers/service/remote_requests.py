"""One request to the API: sent again where that is safe, and its problem raised as the error that it was."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from okstra_workers.config.urls import is_loopback
from okstra_workers.model import errors
from okstra_workers.model.base import Document
from okstra_workers.model.codes import TOKEN_VARIABLE
from okstra_workers.model.errors import InvalidInput, OkstraError, OverLimit, Problem, Unreachable

PAUSES = (0.2, 0.6)
_SHORT_LIMIT_SECONDS = 2
_TIMEOUT = httpx.Timeout(60, connect=5)
_REFUSALS = {401: errors.Forbidden, 403: errors.Forbidden, 404: errors.NotFound, 409: errors.Conflict}

Reply = TypeVar("Reply")
_adapter_of: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class _ProblemReply(Document):
    code: str
    title: str = ""
    detail: str = ""
    problems: list[Problem] = []


class Requests:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        try:
            address = httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"The API's URL is not valid: {error}.") from None
        is_local = is_loopback(address.host)
        if address.scheme == "http" and not is_local:
            warnings.warn(f"{self.url} gets the token and the job unencrypted. Use https.", stacklevel=2)
        self._http = httpx.Client(
            base_url=f"{self.url}/v1",
            headers={"Accept": "application/json", **_authorization(token)},
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            follow_redirects=False,
            # A proxy from the environment has no business with this machine's own traffic.
            mounts={"all://": None, "http://": None, "https://": None} if is_local else None,
        )

    def send(
        self, method: str, path: str, *, repeatable: bool, pauses: Sequence[float] = PAUSES, **parts: Any
    ) -> bytes:
        try:
            request = self._http.build_request(method, path, **parts)
        except (ValueError, httpx.InvalidURL) as error:
            raise InvalidInput(f"The request cannot be sent: {error}.") from None
        for pause in pauses:
            try:
                return self._send_once(request)
            except Unreachable as error:
                was_never_sent = isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout)
                if not (repeatable or was_never_sent) or isinstance(error.__cause__, httpx.ReadTimeout):
                    raise
                time.sleep(pause)
            except OverLimit as error:
                if not 0 < error.retry_after <= _SHORT_LIMIT_SECONDS:
                    raise
                time.sleep(error.retry_after)
        return self._send_once(request)

    def parsed(self, kind: type[Reply], body: bytes) -> Reply:
        try:
            reply: Reply = _adapter_of(kind).validate_json(body)
        except ValidationError as error:
            raise OkstraError(f"The reply of {self.url} is not one of this API. Check the URL.") from error
        return reply

    def close(self) -> None:
        self._http.close()

    def _send_once(self, request: httpx.Request) -> bytes:
        try:
            response = self._http.send(request)
        except httpx.RequestError as error:
            reason = str(error).rstrip(".") or type(error).__name__
            raise Unreachable(
                f"The API at {self.url} does not answer: {reason}. Check the URL, and that `serve` runs."
            ) from error
        # httpx ties a response and its stream in a cycle, which would keep every chunk that was sent.
        response.stream = httpx.ByteStream(response.content)
        if not response.is_success:
            raise self._error_in(response)
        return response.content

    def _error_in(self, response: httpx.Response) -> OkstraError:
        status = response.status_code
        try:
            reply = _ProblemReply.model_validate_json(response.content)
        except ValidationError:
            return self._foreign_error(response)
        message = reply.detail or reply.title
        if status == httpx.codes.TOO_MANY_REQUESTS:
            return OverLimit(message, _retry_after(response))
        if status in (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.REQUEST_TIMEOUT):
            return errors.LedgerFull(message) if reply.code == "ledger_full" else Unreachable(message)
        if not response.is_client_error:
            return OkstraError(message)
        if status == httpx.codes.UNAUTHORIZED:
            message += f" A client takes its token from {TOKEN_VARIABLE}."
        listed = "".join(f"\n  {problem}" for problem in reply.problems)
        return _REFUSALS.get(status, InvalidInput)(message.removesuffix(listed), reply.problems)

    def _foreign_error(self, response: httpx.Response) -> OkstraError:
        """From a proxy, or from some other server."""
        said = f"{self.url} answered {response.status_code} {response.reason_phrase}"
        if response.is_redirect:
            place = response.headers.get("Location", "another address")
            return InvalidInput(f"{said}, to {place}. Redirects are not followed: give the API's own URL.")
        if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            return OverLimit(f"{said}. Try again later.", _retry_after(response))
        if response.is_server_error:
            return Unreachable(f"{said}. Check that `serve` runs behind it.")
        return InvalidInput(f"{said}, and not as this API would. Check the URL, and any proxy before it.")


def _retry_after(response: httpx.Response) -> int:
    seconds = response.headers.get("Retry-After", "")
    return max(int(seconds), 1) if seconds.isdecimal() else 60


def _authorization(token: str | None) -> dict[str, str]:
    if not (token := (token or "").strip()):
        return {}
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("The token holds a character that no token has. Copy it again.")
    return {"Authorization": f"Bearer {token}"}
