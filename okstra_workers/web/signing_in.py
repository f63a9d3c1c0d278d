"""The sign-in page, and checking what it sends."""

import re
from collections.abc import Mapping

from starlette.requests import Request
from starlette.responses import Response

from okstra_workers.model.errors import Forbidden
from okstra_workers.service.tokens import Authenticator
from okstra_workers.web.cookies import SIGN_IN_COOKIE, set_cookie
from okstra_workers.web.pages import Refusal
from okstra_workers.web.rendering import render
from okstra_workers.web.sessions import Session, is_same, new_key, seal, unseal

_OWN_PATH = re.compile(r"/(?!/)[\w\-./?&=%+~]*", re.ASCII)
_KEY = re.compile(r"[\w-]{32}", re.ASCII)


def own_path(target: str) -> str:
    return target if _OWN_PATH.fullmatch(target) else ""


def sign_in_page(
    request: Request, target: str = "", error: Exception | None = None, kept: Mapping[str, str] | None = None
) -> Response:
    """With `kept`, the page carries a form's fields and sends them back to that form's address.

    So the browser holds the text meanwhile, and the server holds nothing.
    """
    earlier = request.cookies.get(SIGN_IN_COOKIE, "")
    key = earlier if _KEY.fullmatch(earlier) else new_key()
    refusal = Refusal.of(error) if error else None
    status = refusal.status if refusal else 403 if kept else 200
    context = {"key": key, "target": own_path(target), "refusal": refusal, "kept": kept}
    response = render("sign_in.html", status, **context)
    set_cookie(request, response, SIGN_IN_COOKIE, key)
    return response


def new_session(request: Request, key: str, token: str, tokens: Authenticator) -> tuple[Session, str]:
    """With its cookie."""
    if not is_same(key, request.cookies.get(SIGN_IN_COOKIE, "")):
        raise Forbidden("That sign-in page was out of date. Allow cookies, and sign in again.")
    identity = tokens.identify(token.strip())
    cookie = seal(identity, token.strip()) if identity else ""
    if session := unseal(cookie, tokens):
        return session, cookie
    raise Forbidden("This server knows no such token. Check that you pasted all of it.")


def first_page(session: Session, target: str) -> str:
    """Where they were going, if they may see it."""
    needed = "submit" if target.startswith("/submit") else "read"
    return own_path(target) if own_path(target) and session.may(needed) else session.home
