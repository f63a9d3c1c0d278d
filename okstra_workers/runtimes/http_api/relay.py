"""A script: make one streaming request, and print what comes back as JSON lines."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

_MAX_EVENT_BYTES = 7 * 1024 * 1024
_MAX_ERROR_BYTES = 64 * 1024
_CONNECT_SECONDS = 30
_MODEST_TOKENS = 32_000  # For a server that refuses a figure, and names no other.


class _TooLong(Exception):
    pass


def _say(kind: str, **fields: Any) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Not httpx's own, which has no bound and also splits at the U+2028 that JSON may hold."""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line.removesuffix(b"\r") for line in whole)
        if len(rest) > _MAX_EVENT_BYTES:
            raise _TooLong
    yield rest


def _payloads(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event. Older llama.cpp servers name the field `error` for a failure."""
    data = bytearray()
    for line in _lines(chunks):
        field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if field == b"error":
            yield b'{"error":%s}' % value
        elif field == b"data":
            data += value + b"\n"
        elif not line and data:
            yield bytes(data)
            data.clear()
        if len(data) > _MAX_EVENT_BYTES:
            raise _TooLong
    if data:
        yield bytes(data)


def _head(chunks: Iterable[bytes], limit: int) -> str:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > limit:
            break
    return body[:limit].decode(errors="replace")


def _relay(response: Any) -> None:
    is_whole = response.headers.get("content-type", "").startswith(("application/json", "text/html"))
    chunks = response.iter_bytes()
    for payload in [_head(chunks, _MAX_EVENT_BYTES).encode()] if is_whole else _payloads(chunks):
        text = payload.decode(errors="replace").strip()
        if text == "[DONE]":
            break
        if not text:  # A keep-alive.
            continue
        try:
            _say("data", data=json.loads(text, strict=False))
        except ValueError:
            _say("garbled", text=text[:300])
    _say("end")


def _allowed_tokens(refusal: str) -> int | None:
    """The `max_tokens` that a refusal leaves room for."""
    if found := re.search(r"context limit: (\d+) \+ \d+ (?:>|\\u003e) (\d+)", refusal):
        return int(found[2]) - int(found[1])
    if not re.search(r"max.(?:\w+.)?tokens|context (?:length|window)", refusal, re.IGNORECASE):
        return None
    found = re.search(r"(?:\d (?:>|\\u003e)|\[1,|at most|equal to|model limit of) `?(\d+)", refusal)
    return int(found[1]) if found else _MODEST_TOKENS


def _ask(client: Any, order: dict[str, Any]) -> None:
    """A server that refuses an optional field is asked again without it. A refused request costs nothing."""
    body, optional = order["body"], order["optional"]
    fittings = 3 if order.get("fit_max_tokens") else 0
    while True:
        with client.stream("POST", order["url"], headers=order["headers"], json=body) as response:
            if response.is_success:
                return _relay(response)
            words = _head(response.iter_bytes(), _MAX_ERROR_BYTES)
        allowed = _allowed_tokens(words) if fittings and response.status_code in (400, 402, 422) else None
        if allowed is not None and 0 < allowed < body["max_tokens"]:
            body["max_tokens"], fittings = allowed, fittings - 1
            continue
        blamed = next((key for key, cue in optional.items() if re.search(cue, words, re.IGNORECASE)), None)
        if blamed is None or response.status_code not in (400, 422, 500, 501):
            headers = {k: v for k, v in response.headers.items() if re.search("retry|ratelimit|^location", k)}
            return _say("refused", status=response.status_code, headers=headers, body=words)
        del optional[blamed]
        parent, _, child = blamed.partition(".")
        if child and len(body[parent]) > 1:
            del body[parent][child]
        else:
            del body[parent]
        _say("dropped", field=blamed)


def main() -> None:
    order = json.load(sys.stdin.buffer)
    sys.path[:] = order["path"]
    import httpx

    _say("start")
    timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)
    try:
        with httpx.Client(timeout=timeout, follow_redirects=False, trust_env=order["trust_env"]) as client:
            _ask(client, order)
    except _TooLong:
        _say("overflow")
    except httpx.HTTPError as error:
        _say("broken", message=str(error) or type(error).__name__)


if __name__ == "__main__":
    main()
