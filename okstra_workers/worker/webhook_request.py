"""One signed POST to a webhook's receiver. Imported only when there is something to send."""

import asyncio
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import httpx
from standardwebhooks.webhooks import Webhook

TIMEOUT_SECONDS = 10
_GONE = 410


@dataclass(frozen=True)
class PostResult:
    status_code: int | None = None
    error: str | None = None
    permanent: bool = False
    retry_after: int = 0


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _headers(webhook_id: str, secret: str, body: str) -> dict[str, str]:
    now = datetime.now(UTC).replace(microsecond=0)
    return {
        "content-type": "application/json",
        "user-agent": "okstra-workers",
        "webhook-id": webhook_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(webhook_id, now, body),
    }


def _result_of(reply: httpx.Response) -> PostResult:
    code = reply.status_code
    if reply.is_success:
        return PostResult(code)
    asked = reply.headers.get("retry-after", "")
    return PostResult(
        code,
        f"The receiver answered {code}." + (" Redirects are not followed." if reply.is_redirect else ""),
        permanent=code == _GONE,
        retry_after=int(asked[:9]) if asked.isdecimal() else 0,
    )


async def _post(url: str, headers: dict[str, str], body: str, seconds: float) -> PostResult:
    # One timeout for all of it: httpx's own start again with each byte. The reply's body is never read.
    async with (
        asyncio.timeout(seconds),
        httpx.AsyncClient(verify=_tls(), trust_env=False, follow_redirects=False, timeout=None) as client,
        client.stream("POST", url, headers=headers, content=body.encode()) as reply,
    ):
        return _result_of(reply)


def post(url: str, webhook_id: str, secret: str, body: str, seconds: float = TIMEOUT_SECONDS) -> PostResult:
    loop = asyncio.new_event_loop()  # asyncio.run would wait for a stuck name look-up
    try:
        return loop.run_until_complete(_post(url, _headers(webhook_id, secret, body), body, seconds))
    except TimeoutError:
        return PostResult(error=f"The receiver did not answer within {seconds:g} s.")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        return PostResult(error="The callbackUrl is not a valid http or https URL.", permanent=True)
    except httpx.ConnectError as error:
        return PostResult(error=f"Could not connect: {error}")
    except httpx.HTTPError as error:  # its message may quote the receiver
        return PostResult(error=f"The receiver gave no valid answer ({type(error).__name__}).")
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
