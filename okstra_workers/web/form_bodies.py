"""Reading a form: only from our own pages, and from a stranger only a little."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.errors import Forbidden, InvalidInput, TooLarge
from okstra_workers.process.intake import SMALL_BYTES, Intake
from okstra_workers.service.tokens import Authenticator
from okstra_workers.web.sessions import Session, issuer_of

SMALL_FORM = 256 * 1024
JOB_FORM = 3 * MAX_JOB_BYTES + SMALL_FORM
"""Percent-encoding can triple a job."""
_MOST_FIELDS = 200
_OPENING_BYTES = 128
_FIRST_FIELD = re.compile(rb"form_key=([\w.-]+)")


class FormBodies:
    def __init__(self, tokens: Authenticator) -> None:
        self._tokens, self._intake = tokens, Intake()

    @asynccontextmanager
    async def read(
        self, request: Request, session: Session | None = None, limit: int = SMALL_BYTES
    ) -> AsyncIterator[dict[str, str]]:
        """`limit` is for one who is signed in, or was when the form was drawn. The caller checks its key."""
        if not _is_from_this_site(request):
            raise Forbidden(
                "This form was sent from another site. Open the dashboard and send it from there."
            )
        try:
            blocks = request.stream()
            opening = await _opening(blocks)
            sender = session.identity.name if session else await run_in_threadpool(self._former, opening)
            whole = _joined(opening, blocks)
            async with self._intake.body(whole, limit if sender else SMALL_BYTES, sender) as body:
                yield await run_in_threadpool(_fields_of, body)
        except ClientDisconnect:
            raise HTTPException(400, "The form did not arrive in full. Send it again.") from None
        except TooLarge:
            remedy = "shorten it" if sender else "copy your text, sign in, and send it again"
            raise TooLarge(f"The form is too large, so nothing was done. Go back, and {remedy}.") from None

    def _former(self, opening: bytes) -> str:
        """A share of the intake apart from the token's own, which an old page must not be able to use up."""
        key = _FIRST_FIELD.match(opening[:_OPENING_BYTES])
        issuer = key and issuer_of(key[1].decode(), self._tokens.last_known())
        return f"{issuer.name} (signed out)" if issuer else ""


async def _opening(blocks: AsyncIterator[bytes]) -> bytes:
    opening = b""
    async for block in blocks:
        opening += block
        if len(opening) >= _OPENING_BYTES:
            break
    return opening


async def _joined(opening: bytes, blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield opening
    async for block in blocks:
        yield block


def _fields_of(body: IO[bytes]) -> dict[str, str]:
    try:
        fields = parse_qsl(body.read().decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise InvalidInput("The form could not be read. Reload its page and send it again.") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}


def _is_from_this_site(request: Request) -> bool:
    """A same-site cookie is not enough: other ports and sibling hosts count as the same site."""
    if site := request.headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    origin = request.headers.get("origin")
    try:
        return origin is None or urlsplit(origin).netloc == request.headers.get("host")
    except ValueError:
        return False
