"""Signing in and out, and the checks in front of every page and form."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from okstra_workers.model.errors import Forbidden, OkstraError, OverLimit, Unreachable
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator, Identity
from okstra_workers.web.cookies import SESSION_COOKIE, SIGN_IN_COOKIE, forget_word, set_cookie, word_left
from okstra_workers.web.form_bodies import SMALL_FORM, FormBodies
from okstra_workers.web.pages import PageRequest, error_page, page_of, shows_text_of, unsent_page
from okstra_workers.web.rendering import redirect, render, url
from okstra_workers.web.sessions import Session, is_same, unseal
from okstra_workers.web.signing_in import first_page, new_session, own_path, sign_in_page

FEWEST_POLLS = 120
"""A minute, for each token: enough for two pages in sight."""
_OUT_OF_DATE = "This form is from an earlier sign-in, so nothing was done. Check it, and send it again."
_SIGNED_IN_AGAIN = "You are signed in again. Nothing has been done yet: check the form, and send it again."

Page = Callable[[PageRequest], Response]
Endpoint = Callable[[Request], Awaitable[Response]]


class Access:
    def __init__(self, operations: DirectOperations, tokens: Authenticator) -> None:
        self._operations, self._tokens = operations, tokens
        self._bodies = FormBodies(tokens)

    def guard(self, page: Page, scope: str, *, live: bool = False) -> Endpoint:
        """A `live` page refreshes itself."""

        async def endpoint(request: Request) -> Response:
            if session := await self._session(request):
                asked, is_poll = self._asked(request, session), live and "x-shown" in request.headers
                return await run_in_threadpool(self._show, asked, page, scope, is_poll)
            here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
            return redirect(url("sign-in", next=here if here != "/" else ""))

        return endpoint

    def _show(self, asked: PageRequest, page: Page, scope: str, is_poll: bool) -> Response:
        request, session = asked.http, asked.session
        if request.url.path == "/" != session.home:
            return redirect(session.home)
        done = "" if is_poll else word_left(request, session)
        try:
            self._count(session.identity, is_poll=is_poll, follows_action=bool(done))
            _require(session, scope)
            response = page(replace(asked, notice=done))
        except (OkstraError, HTTPException) as error:
            response = error_page(error, session, done)
        if done:
            forget_word(request, response)
        return response

    def _count(self, identity: Identity, *, is_poll: bool = False, follows_action: bool = False) -> None:
        """What a browser asks for by itself has an allowance of its own, and leaves the person's alone."""
        if is_poll or follows_action:
            most = max(identity.requests_per_minute, FEWEST_POLLS)
            try:
                return self._operations.take_request(f"{identity.name}:polls", most)
            except OverLimit as over:
                if is_poll:
                    message = f"This token's pages may refresh {most} times a minute. Close some, or wait."
                    raise OverLimit(message, over.retry_after) from None
        return self._operations.take_request(identity.name, identity.requests_per_minute)

    def form(self, action: Page, scope: str, page: Page, limit: int = SMALL_FORM) -> Endpoint:
        """`page` is the one that has the form. Whatever stops the action, what was typed comes back."""

        async def endpoint(request: Request) -> Response:
            session = away = None
            try:
                session = await self._session(request)
            except Unreachable as error:
                away = error
            try:
                async with self._bodies.read(request, session, limit) as form:
                    if "token" in form:
                        return await run_in_threadpool(self._sign_in_again, request, form, scope, page)
                    if session:
                        return await run_in_threadpool(take, self._asked(request, session, form))
                    return await run_in_threadpool(_kept, request, form, away)
            except (OkstraError, HTTPException) as error:
                return error_page(error, session)

        def take(asked: PageRequest) -> Response:
            try:
                _require(asked.session, scope)
            except Forbidden as error:
                return sign_in_page(asked.http, error=error, kept=asked.form)
            if is_same(asked.form.get("form_key", ""), asked.session.form_key):
                return self._perform(asked, action, page)
            return self._perform(replace(asked, error=Forbidden(_OUT_OF_DATE)), None, page)

        return endpoint

    def _sign_in_again(self, request: Request, form: dict[str, str], scope: str, page: Page) -> Response:
        """It only brings the form back. To act, the person sends it with the new session's key."""
        token, key = form.pop("token"), form.pop("sign_in_key", "")
        try:
            session, cookie = new_session(request, key, token, self._tokens)
            _require(session, scope)
        except OkstraError as error:
            return sign_in_page(request, error=error, kept=form)
        asked = replace(self._asked(request, session, form), notice=_SIGNED_IN_AGAIN)
        response = self._perform(asked, None, page)
        set_cookie(request, response, SESSION_COOKIE, cookie)
        # This request stays in the browser's history, with the token. It must not sign anyone in again.
        set_cookie(request, response, SIGN_IN_COOKIE, "")
        return response

    def _perform(self, asked: PageRequest, action: Page | None, page: Page) -> Response:
        """Without an action, or when it is refused, gives the form back."""
        may_look = False
        try:
            self._count(asked.session.identity)
            may_look = asked.session.may("read")
            if action:
                return action(asked)
        except OkstraError as error:
            asked = replace(asked, error=error)
        # The submit page shows nothing of the fleet. Any other needs the scope, the allowance and the ledger.
        if asked.http.url.path == "/submit" or (may_look and not isinstance(asked.error, Unreachable)):
            try:
                if shows_text_of(response := page(asked), asked.form):
                    return response
            except OkstraError as error:
                asked = replace(asked, error=error)
        return unsent_page(asked.http, asked.session, asked.form, asked.error, asked.notice)

    def _asked(self, request: Request, session: Session, form: dict[str, str] | None = None) -> PageRequest:
        return PageRequest(request, session, self._operations.as_caller(session.identity.caller), form or {})

    async def _session(self, request: Request) -> Session | None:
        # Looking a token up may read the ledger.
        session = await run_in_threadpool(unseal, request.cookies.get(SESSION_COOKIE, ""), self._tokens)
        if session:
            request.state.token = session.identity.name
        return session

    async def sign_in(self, request: Request) -> Response:
        if request.method != "POST":
            target = request.query_params.get("next", "")
            if request.headers.get("sec-fetch-site") == "cross-site":
                # A link from another site comes without the cookie. Asking again from here brings it along.
                return render("onward.html", target=own_path(target) or "/")
            return sign_in_page(request, target)
        async with self._bodies.read(request) as form:
            key, token, target = (form.get(name, "") for name in ("form_key", "token", "next"))
        try:
            session, cookie = await run_in_threadpool(new_session, request, key, token, self._tokens)
        except OkstraError as error:
            return sign_in_page(request, target, error)
        response = redirect(first_page(session, target))
        set_cookie(request, response, SESSION_COOKIE, cookie)
        return response

    async def sign_out(self, request: Request) -> Response:
        response = redirect("/sign-in")
        if session := await self._session(request):
            async with self._bodies.read(request, session) as form:
                if not is_same(form.get("form_key", ""), session.form_key):
                    message = "That page is from an earlier sign-in. Press Sign out again."
                    return error_page(Forbidden(message), session)
            set_cookie(request, response, SESSION_COOKIE, "")
        return response


def _kept(request: Request, form: dict[str, str], away: Unreachable | None) -> Response:
    """For a form that comes with no session, or when the ledger cannot tell whose it is."""
    if away:
        return unsent_page(request, None, form, away)
    if any(form.values()):
        return sign_in_page(request, kept=form)
    return redirect(url("sign-in", next=page_of(request.url.path)))


def _require(session: Session, scope: str) -> None:
    if session.may(scope):
        return
    has_pages = session.may("read") or session.may("submit") or scope != "read"
    lack = (
        f"lacks the scope '{scope}'"
        if has_pages
        else "has neither 'read' nor 'submit', so it has no page here"
    )
    raise Forbidden(f"Token '{session.identity.name}' {lack}. Sign in with one that has '{scope}'.")
