"""The dashboard's cookies."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

from starlette.requests import Request
from starlette.responses import Response

from okstra_workers.views.format import clipped
from okstra_workers.web.sessions import SESSION_SECONDS, Session, is_same, signature

SESSION_COOKIE = "okstra_session"
SIGN_IN_COOKIE = "okstra_sign_in"
FOLDER_COOKIE = "okstra_folder_key"
_DONE_COOKIE = "okstra_done"
_DONE_SECONDS = 60
_DONE_CHARACTERS = 600
"""A browser drops a cookie of over 4 KB."""


def set_cookie(
    request: Request,
    response: Response,
    name: str,
    value: str,
    seconds: int = SESSION_SECONDS,
    path: str = "/",
) -> None:
    """An empty value removes it."""
    # Behind a proxy that ends TLS, only the headers tell.
    signs = (request.url.scheme, *(request.headers.get(h, "") for h in ("origin", "x-forwarded-proto")))
    secure = any(sign.startswith("https") for sign in signs)
    age = seconds if value else 0
    response.set_cookie(name, value, age, path=path, httponly=True, samesite="strict", secure=secure)


def leave_word(request: Request, response: Response, session: Session, address: str, message: str) -> None:
    """For the page at that address to show once. It is signed, since a sibling host can set our cookies."""
    text = urlsafe_b64encode(clipped(message, _DONE_CHARACTERS).encode()).decode().rstrip("=")
    signed = f"{text}.{signature(session.identity, f'{address} {text}')}"
    set_cookie(request, response, _DONE_COOKIE, signed, _DONE_SECONDS, address)


def word_left(request: Request, session: Session) -> str:
    text, _, signed = request.cookies.get(_DONE_COOKIE, "").partition(".")
    is_ours = is_same(signed, signature(session.identity, f"{request.url.path} {text}"))
    return urlsafe_b64decode(text + "==").decode() if is_ours else ""


def forget_word(request: Request, response: Response) -> None:
    set_cookie(request, response, _DONE_COOKIE, "", path=request.url.path)
