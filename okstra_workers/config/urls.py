"""Reading URLs: telling the API's from Redis's, and matching one against an allow-list."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from okstra_workers.config.settings import REDIS_SCHEMES
from okstra_workers.model.codes import TOKEN_VARIABLE
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.fields import is_http_url

_EXAMPLES = "the API's, as in https://okstra.example.com, or Redis's, as in redis://127.0.0.1:6379/0"
_SCP_LIKE = re.compile(r"([\w.-]+@[\w.-]+):/?(.*)")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ssh": 22}
# Parsers disagree on these, so what was checked might not be what is reached.
_AMBIGUOUS = re.compile(r"[\\\s\x00-\x1f\x7f]")


def is_api(url: str) -> bool:
    """False for Redis. A URL that is neither is refused, and not repeated: it may hold a password."""
    with suppress(ValueError):
        if urlsplit(url).scheme in REDIS_SCHEMES:
            return False
    if not is_http_url(url):
        raise InvalidInput(f"The URL is not valid. Give {_EXAMPLES}.")
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InvalidInput(
            f"The API's URL takes no user, password or query. Put a token in {TOKEN_VARIABLE}."
        )
    return True


def _parts(url: str) -> tuple[tuple[str, str, str, int | None], list[str]] | None:
    """The origin and the path's segments, or None for a URL that is broken or could be read in two ways."""
    if scp := _SCP_LIKE.fullmatch(url):
        url = f"ssh://{scp[1]}/{scp[2]}"
    try:
        parts = urlsplit(url)
        port = _DEFAULT_PORTS.get(parts.scheme) if parts.port is None else parts.port
    except ValueError:
        return None
    path = unquote(unquote(parts.path))
    segments = [segment for segment in path.split("/") if segment]
    climbs = any(segment.partition(";")[0] in (".", "..") for segment in segments)
    if not parts.scheme or parts.password or climbs or _AMBIGUOUS.search(url + path.replace(" ", "")):
        return None
    # Git takes ? and # for part of the path, and @[name] anywhere in it for the host.
    if parts.scheme not in ("http", "https") and ("?" in url or "#" in url or "[" in path):
        return None
    return (parts.scheme, parts.username or "", parts.hostname or "", port), segments


def is_allowed(url: str, prefixes: Iterable[str]) -> bool:
    """Whether `url` has the scheme, user, host and port of some prefix, and lies at or below its path."""
    found = _parts(url)
    allowed = filter(None, map(_parts, prefixes))
    return found is not None and any(
        found[0] == origin and _lies_in(found[1], segments) for origin, segments in allowed
    )


def _lies_in(path: list[str], prefix: list[str]) -> bool:
    """A repository has one name with and without `.git`."""
    same = "/".join(path).removesuffix(".git") == "/".join(prefix).removesuffix(".git")
    return same or path[: len(prefix)] == prefix


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def http_url(host: str, port: int, scheme: str = "http") -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
