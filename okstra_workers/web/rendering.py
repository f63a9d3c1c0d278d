"""Templates, static files, and the headers that every reply carries."""

import hashlib
import json
from functools import cache, partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import NotFound
from okstra_workers.views import accounts, candidates, delivery, format, parts, text, waiting
from okstra_workers.views.markup import message_html
from okstra_workers.views.patch import patch_html
from okstra_workers.views.printed import without_colours
from okstra_workers.web.handoffs import handoff_html

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATIC = {
    file.name: file
    for folder in ("views", "web/static")
    for file in files("okstra_workers").joinpath(folder).iterdir()
    if file.name.rpartition(".")[2] in _MEDIA_TYPES
}


@cache
def _content(name: str) -> bytes:
    return _STATIC[name].read_bytes()


@cache
def _static_url(name: str) -> str:
    return f"/static/{name}?v={hashlib.sha256(_content(name)).hexdigest()[:12]}"


async def static_file(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _STATIC:
        raise HTTPException(404)
    # While servers are being upgraded, an old one must not have its file cached under the new address.
    current = _static_url(name).endswith(f"?{request.url.query}")
    caching = {"Cache-Control": "max-age=31536000, immutable"} if current else {}
    return Response(
        _content(name), media_type=_MEDIA_TYPES[name.rpartition(".")[2]], headers=HEADERS | caching
    )


def url(*parts: object, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    return f"{path}?{urlencode(given)}" if given else path


_TEMPLATES = Environment(
    loader=PackageLoader("okstra_workers.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"url": url, "static": _static_url, "elapsed": format.elapsed}
_TEMPLATES.filters |= {
    "message": message_html,
    "handoff": handoff_html,
    "printed": without_colours,
    "patch": patch_html,
    "json": lambda data: json.dumps(data, indent=2, ensure_ascii=False),
    "digest": digest_of,
    "decision_stamp": waiting.decision_stamp,
    "number": format.count,
    "counted": format.counted,
    "duration": format.duration,
    "utc_time": format.utc_time,
    "clipped": format.clipped,
    "spend": lambda usage: parts.Spend.of([usage]),
    "marks": lambda packet: parts.PacketView(packet).marks,
    "terms": parts.packet_terms,
    "subject": parts.subject,
    "doing": text.doing,
    "result": parts.call_result,
    "tone": parts.call_status,
    "taken_up": parts.taken_up,
    "try_status": candidates.status_of,
    "try_proof": candidates.proof_of,
    "delivery_state": delivery.state_of,
    "delivery_link": delivery.link_of,
    "use_rows": accounts.use_rows,
    "window_line": partial(accounts.window_line, clock=format.utc_time),
    "pause_line": partial(accounts.pause_line, clock=format.utc_time),
}


def render(template: str, status: int = 200, /, **context: Any) -> Response:
    page = _TEMPLATES.get_template(template).render({"session": None} | context)
    return HTMLResponse(page.encode(errors="replace"), status, HEADERS)


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303, HEADERS)


def download(text: str | None, what: str, filename: str) -> Response:
    if not text:
        raise NotFound(f"This run has no {what}.")
    return PlainTextResponse(text, headers=as_file(filename))


def as_file(filename: str) -> dict[str, str]:
    return HEADERS | {"Content-Disposition": f'attachment; filename="{filename}"'}
