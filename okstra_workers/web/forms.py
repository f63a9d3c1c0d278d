"""Reading a form: bounded, and only from our own pages."""

import hmac
from urllib.parse import parse_qsl, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from okstra_workers.jobs.tree import MAX_JOB_BYTES
from okstra_workers.model.errors import Forbidden, InvalidInput

SMALL_FORM = 256 * 1024
JOB_FORM = 3 * MAX_JOB_BYTES + SMALL_FORM
"""Percent-encoding can triple a job."""
_MOST_FIELDS = 200


async def read_form(request: Request, form_key: str, limit: int = SMALL_FORM) -> dict[str, str]:
    if not _is_from_this_site(request):
        raise Forbidden("This form was sent from another site. Open the dashboard and send it from there.")
    body = await _read_body(request, limit)
    try:
        fields = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS)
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


async def _read_body(request: Request, limit: int) -> bytearray:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise HTTPException(413, f"The form is larger than {limit // 1024:,} KiB. Send less.")
    except ClientDisconnect:
        raise HTTPException(400, "The form did not arrive in full. Send it again.") from None
    return body
