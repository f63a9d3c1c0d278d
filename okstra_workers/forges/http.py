"""Requests to a forge's API. Imported only by a command that delivers."""

import json
import re
import ssl
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import Any

import httpx

from okstra_workers.config.masking import MASK, masked
from okstra_workers.model.errors import DeliveryRefused, ForgeAway

LARGEST_REPLY = 32 * 2**20
MOST_PAGES = 100
REPLY_SECONDS = 120
_TIMEOUT = httpx.Timeout(30, connect=10)
_MOST_REDIRECTS = 5
_LIMIT_SECONDS = 60
"""What GitHub asks for, where a limit names no time."""
_LONGEST_LIMIT_SECONDS = 3660
_LIMIT_WORDS = re.compile(r"rate limit|abuse detection|submitted too quickly", re.I)

Query = Mapping[str, str | int]


@dataclass(frozen=True)
class Reply:
    status: int
    headers: httpx.Headers
    content: bytes
    url: httpx.URL
    """Where it came from, after any redirect."""
    next: str | None
    """The address of the next page."""

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")

    def json(self) -> Any:
        try:
            return json.loads(self.content)
        except (ValueError, RecursionError):
            raise DeliveryRefused(
                f"{self.url.host} did not answer as a forge's API does. Check `url` and `kind` in [forges]."
            ) from None

    @property
    def reason(self) -> str:
        """The forge's own words for an error. Not masked: show it through `Api.refusal`."""
        try:
            said = json.loads(self.content)
            parts = [said.get("message"), *(said.get("errors") or ())]
        except (ValueError, RecursionError, AttributeError, TypeError):
            return ""
        return ": ".join(_words(part) for part in parts if part)


def _words(error: object) -> str:
    if isinstance(error, dict):
        return str(error.get("message") or f"{error.get('field')} is {error.get('code')}")
    return str(error)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _limit_seconds(headers: httpx.Headers) -> float:
    """How long a limit holds. Measured on the forge's clock, since ours may differ."""
    now, wait = time.time(), float(_LIMIT_SECONDS)
    with suppress(ValueError, KeyError):
        now = parsedate_to_datetime(headers["date"]).timestamp()
    with suppress(ValueError, KeyError, OverflowError):
        if after := headers.get("retry-after"):
            wait = float(int(after)) if after.isdigit() else parsedate_to_datetime(after).timestamp() - now
        elif headers["x-ratelimit-remaining"] == "0":
            wait = int(headers["x-ratelimit-reset"]) - now + 1
    return min(max(wait, 1), _LONGEST_LIMIT_SECONDS)


def _is_limit(reply: Reply) -> bool:
    if reply.status == 403 and (
        "retry-after" in reply.headers or reply.headers.get("x-ratelimit-remaining") == "0"
    ):
        return True
    return reply.status == 429 or (reply.status in (403, 422) and bool(_LIMIT_WORDS.search(reply.reason)))


def _is_untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


class Api:
    """One repository's API, with one token. It never sleeps, and never repeats a write."""

    def __init__(self, url: str, token: str, repo: str, headers: Mapping[str, str] | None = None) -> None:
        """Paths are put after `url`. `repo` is for messages."""
        self._url, self._token, self._repo = url.rstrip("/"), token.strip(), repo
        self._headers = {"user-agent": "okstra-workers", "accept": "application/json", **(headers or {})}
        try:
            self._home = httpx.URL(self._url)
        except httpx.InvalidURL:
            raise DeliveryRefused("A forge's address is not valid. Check `url` in [forges].") from None
        self.host = self._home.netloc.decode()
        if not re.fullmatch(r"[!-~]+", self._token):
            raise DeliveryRefused(
                f"The token for {self.host} is empty, or holds a space or a character that no token has. "
                "Copy it again."
            )

    @cached_property
    def _client(self) -> httpx.Client:
        return httpx.Client(verify=_tls(), timeout=_TIMEOUT, follow_redirects=False)

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()

    def get(self, path: str, query: Query | None = None) -> Any:
        return self.request("GET", path, query).json()

    def pages(self, path: str, query: Query | None = None, *, key: str | None = None) -> Iterator[Any]:
        """The items of every page. `key` names the list, where a page is an object."""
        return self.items(self.request("GET", path, query), key=key)

    def items(self, reply: Reply, *, key: str | None = None) -> Iterator[Any]:
        """Like `pages`, where the first is at hand."""
        for _ in range(MOST_PAGES):
            yield from (reply.json()[key] if key else reply.json()) or ()
            if not reply.next:
                return
            reply = self.request("GET", reply.next)
        raise DeliveryRefused(
            f"A list of {self._repo} on {self.host} has over {MOST_PAGES} pages, which is more than is read. "
            "Go on in a new pull request."
        )

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        *,
        body: object = None,
        etag: str | None = None,
        accept: str | None = None,
        allow: Collection[int] = (),
    ) -> Reply:
        """Gives a success, a 304 or a status in `allow`. A limit always raises. `path` may be a URL."""
        headers = {name: value for name, value in (("if-none-match", etag), ("accept", accept)) if value}
        reply = self._exchange(method, self._address(path, query), headers, body)
        self._raise_if_away(reply)
        if reply.status < 300 or reply.status == 304 or reply.status in allow:
            return reply
        raise self.refusal(reply)

    def tail(self, path: str, size: int) -> str:
        """The last `size` bytes of a log, which may be on a storage host. Empty if it is not to be had."""
        reply = self._exchange("GET", self._address(path, None), {}, None, tail=size)
        if _origin(reply.url) == _origin(self._home):
            self._raise_if_away(reply)
        return self._masked(reply.text) if reply.status == 200 else ""

    def refusal(self, reply: Reply, fix: str | None = None) -> DeliveryRefused:
        cause, usual_fix = {
            401: ("does not accept the token", "It may have expired: make a new one."),
            403: (
                f"does not let the token do this in {self._repo}",
                "Give it the permissions in docs/reference/forges.md.",
            ),
            404: (
                f"has no {reply.url.path}, or hides it from the token",
                f"Check the name, and that the token may reach {self._repo}.",
            ),
        }.get(reply.status, (f"refused a request about {self._repo}", "Mend that, then deliver it again."))
        if "x-github-sso" in reply.headers:
            usual_fix = "Authorize the token for the organization's single sign-on."
        return DeliveryRefused(self._masked(f"{self.host} {cause} ({self._said(reply)}). {fix or usual_fix}"))

    def limit(self, reply: Reply) -> ForgeAway:
        return ForgeAway(
            f"{self.host} is limiting requests ({self._said(reply)}).", _limit_seconds(reply.headers)
        )

    def _said(self, reply: Reply) -> str:
        words = "".join(c if c.isprintable() else " " for c in self._masked(reply.reason[:10_000])[:400])
        return f"{reply.status}: {words}" if words else str(reply.status)

    def _masked(self, text: str) -> str:
        return masked(text.replace(self._token, MASK))

    def _raise_if_away(self, reply: Reply) -> None:
        if _is_limit(reply):
            raise self.limit(reply)
        if reply.status >= 500 or reply.status == 408:
            wait = _limit_seconds(reply.headers) if "retry-after" in reply.headers else None
            raise ForgeAway(f"{self.host} is failing ({self._said(reply)}).", wait)

    def _address(self, path: str, query: Query | None) -> httpx.URL:
        if path.startswith(("http://", "https://")):
            # A forge behind a proxy names itself by another host. We ask the one that we know.
            url = self._home.copy_with(raw_path=httpx.URL(path).raw_path)
        else:
            url = httpx.URL(self._url + path)
        return url.copy_merge_params(query) if query else url

    def _exchange(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: object, tail: int | None = None
    ) -> Reply:
        deadline = time.monotonic() + REPLY_SECONDS
        try:
            for _ in range(_MOST_REDIRECTS):
                sent = {"user-agent": self._headers["user-agent"]}
                if _origin(url) == _origin(self._home):
                    sent = {**self._headers, **headers, "authorization": f"Bearer {self._token}"}
                # Not the client's `build_request`, which would add cookies.
                request = httpx.Request(
                    method,
                    url,
                    headers={**sent, "accept-encoding": "gzip"},
                    json=body,
                    extensions={"timeout": _TIMEOUT.as_dict()},
                )
                with closing(self._client.send(request, stream=True)) as response:
                    if not response.has_redirect_location:
                        content = self._read(response, deadline, tail)
                        link = response.links.get("next", {}).get("url")
                        following = str(url.join(link)) if link else None
                        return Reply(response.status_code, response.headers, content, url, following)
                    url = self._redirected(url.join(response.headers["location"]), is_log=tail is not None)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if tail is not None and _origin(url) != _origin(self._home):
                # A firewall may let us reach the forge and never its storage.
                return Reply(502, httpx.Headers(), b"", url, None)
            if _is_untrusted(error):
                raise DeliveryRefused(
                    f"The certificate of {self.host} is not trusted. Put its authority in SSL_CERT_FILE."
                ) from None
            cause = self._masked(str(error))[:200] or type(error).__name__
            raise ForgeAway(f"{self.host} cannot be reached ({cause}).") from None
        raise DeliveryRefused(f"{self.host} redirects without end. Check `url` in [forges].")

    def _redirected(self, url: httpx.URL, *, is_log: bool) -> httpx.URL:
        """A renamed repository stays on its host. Only a log may be elsewhere."""
        if _origin(url) == _origin(self._home) or (is_log and url.scheme in ("https", self._home.scheme)):
            return url.copy_with(userinfo=b"")
        raise DeliveryRefused(
            f"{self.host} redirects to {url.scheme}://{url.netloc.decode()}, where its token is not sent. "
            "If the forge has moved, change `url` in [forges] and the remote."
        )

    def _read(self, response: httpx.Response, deadline: float, tail: int | None) -> bytes:
        content, is_cut = bytearray(), False
        for piece in response.iter_bytes():
            content += piece
            if tail is not None and len(content) > tail:
                del content[:-tail]
                is_cut = True
            if len(content) > LARGEST_REPLY:
                raise DeliveryRefused(
                    f"A reply of {self.host} about {self._repo} is over {LARGEST_REPLY >> 20} MiB, "
                    "which is more than is read. Split the change."
                )
            # httpx's own timeout starts again with each byte.
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("its reply is too slow")
        # Half a line may hold half a secret, which masking would not know.
        return bytes(content.partition(b"\n")[2] if is_cut else content)
