"""Signing in and out, and the checks in front of every page and form."""

import hmac
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import IO
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.errors import Forbidden, InvalidInput, OkstraError
from okstra_workers.process.intake import Intake
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator
from okstra_workers.web.pages import PageRequest, error_page
from okstra_workers.web.rendering import redirect, render, url
from okstra_workers.web.sessions import SESSION_SECONDS, Session, new_key, seal, unseal

SIGN_IN_FORM = 16 * 1024
"""Anyone may send one."""
SMALL_FORM = 256 * 1024
JOB_FORM = 3 * MAX_JOB_BYTES + SMALL_FORM
"""Percent-encoding can triple a job."""
_MOST_FIELDS = 200
SESSION_COOKIE = "okstra_session"
SIGN_IN_COOKIE = "okstra_sign_in"
_OWN_PATH = re.compile(r"/(?!/)[\w\-./?&=%+~]*", re.ASCII)
_KEY = re.compile(r"[\w-]{32}", re.ASCII)

Page = Callable[[PageRequest], Response]


class Access:
    def __init__(self, operations: DirectOperations, tokens: Authenticator) -> None:
        self._operations, self._tokens = operations, tokens
        self._intake = Intake()

    def guard(
        self, page: Page, scope: str, limit: int = SMALL_FORM
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            session = await self._session(request)
            if session is None:
                here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
                return redirect(url("sign-in", next=here if request.method == "GET" and here != "/" else ""))
            identity, operations = session.identity, self._operations
            request.state.token = identity.name
            try:
                await run_in_threadpool(operations.take_request, identity.name, identity.requests_per_minute)
                if not session.may(scope):
                    raise Forbidden(
                        f"Token '{identity.name}' lacks the scope '{scope}'. Sign in with one that has it."
                    )
                asked = partial(PageRequest, request, session, operations.as_caller(identity.caller))
                if request.method != "POST":
                    return await run_in_threadpool(page, asked({}))
                async with self._form(request, session.form_key, limit, identity.name) as form:
                    return await run_in_threadpool(page, asked(form))
            except (OkstraError, HTTPException) as error:
                return error_page(error, session)

        return endpoint

    async def _session(self, request: Request) -> Session | None:
        # Looking a token up may read the ledger.
        cookie = request.cookies.get(SESSION_COOKIE, "")
        return await run_in_threadpool(unseal, cookie, self._tokens)

    async def sign_in(self, request: Request) -> Response:
        if request.method != "POST":
            return _sign_in_page(request, request.query_params.get("next", ""))
        async with self._form(request, request.cookies.get(SIGN_IN_COOKIE, "")) as form:
            token, target = form.get("token", "").strip(), form.get("next", "")
        identity = await run_in_threadpool(self._tokens.identify, token) if token else None
        if identity is None:
            return _sign_in_page(request, target, wrong=True)
        only_submits = "read" not in identity.scopes and "submit" in identity.scopes
        response = redirect(_own_path(target) or ("/submit" if only_submits else "/"))
        _set_cookie(request, response, SESSION_COOKIE, seal(identity, token))
        return response

    async def sign_out(self, request: Request) -> Response:
        response = redirect("/sign-in")
        if session := await self._session(request):
            async with self._form(request, session.form_key):
                _set_cookie(request, response, SESSION_COOKIE, "")
        return response

    @asynccontextmanager
    async def _form(
        self, request: Request, form_key: str, limit: int = SIGN_IN_FORM, token: str = ""
    ) -> AsyncIterator[dict[str, str]]:
        """Bounded, and only from our own pages."""
        if not _is_from_this_site(request):
            raise Forbidden(
                "This form was sent from another site. Open the dashboard and send it from there."
            )
        try:
            async with self._intake.body(request.stream(), limit, token) as body:
                yield await run_in_threadpool(_fields_of, body, form_key)
        except ClientDisconnect:
            raise HTTPException(400, "The form did not arrive in full. Send it again.") from None


def _own_path(target: str) -> str:
    return target if _OWN_PATH.fullmatch(target) else ""


def _sign_in_page(request: Request, target: str, *, wrong: bool = False) -> Response:
    target = _own_path(target)
    if request.headers.get("sec-fetch-site") == "cross-site":
        # A link from another site comes without the cookie. Asking again from here brings it along.
        return render("onward.html", target=target or "/")
    kept = request.cookies.get(SIGN_IN_COOKIE, "")
    key = kept if _KEY.fullmatch(kept) else new_key()
    response = render("sign_in.html", 403 if wrong else 200, key=key, target=target, wrong=wrong)
    _set_cookie(request, response, SIGN_IN_COOKIE, key)
    return response


def _set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    # Behind a proxy that ends TLS, only the headers tell.
    signs = (request.url.scheme, *(request.headers.get(h, "") for h in ("origin", "x-forwarded-proto")))
    secure = any(sign.startswith("https") for sign in signs)
    age = SESSION_SECONDS if value else 0
    response.set_cookie(name, value, max_age=age, httponly=True, samesite="strict", secure=secure)


def _fields_of(body: IO[bytes], form_key: str) -> dict[str, str]:
    try:
        fields = parse_qsl(body.read().decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise InvalidInput("The form could not be read. Reload its page and send it again.") from None
    form = {name: value.replace("\r\n", "\n") for name, value in fields}
    if not form_key or not hmac.compare_digest(form.pop("form_key", "").encode(), form_key.encode()):
        raise Forbidden("This form is out of date. Allow cookies, reload its page and send it again.")
    return form


def _is_from_this_site(request: Request) -> bool:
    """A same-site cookie is not enough: other ports and sibling hosts count as the same site."""
    if site := request.headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    origin = request.headers.get("origin")
    try:
        return origin is None or urlsplit(origin).netloc == request.headers.get("host")
    except ValueError:
        return False
