"""Matching a URL against an allow-list."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

_SCP_LIKE = re.compile(r"([\w.-]+@[\w.-]+):/?(.*)")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ssh": 22}
# Parsers disagree on these, so what was checked might not be what is reached.
_AMBIGUOUS = re.compile(r"[\\\s\x00-\x1f\x7f]")


def _parts(url: str) -> tuple[tuple[str, str, str, int | None], list[str]] | None:
    """The origin and the path's segments, or None for a URL that is broken or could be read in two ways."""
    if scp := _SCP_LIKE.fullmatch(url):
        url = f"ssh://{scp[1]}/{scp[2]}"
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None
    path = unquote(unquote(parts.path))
    segments = [segment for segment in path.split("/") if segment]
    climbs = any(segment.partition(";")[0] in (".", "..") for segment in segments)
    if not parts.scheme or parts.password or climbs or _AMBIGUOUS.search(url) or "\\" in path:
        return None
    if parts.scheme not in ("http", "https") and ("?" in url or "#" in url):
        return None  # git takes them for part of the path
    if segments:
        segments[-1] = segments[-1].removesuffix(".git")
    return (parts.scheme, parts.username or "", parts.hostname or "", port), segments


def is_allowed(url: str, prefixes: Iterable[str]) -> bool:
    """Whether `url` has the scheme, user, host and port of some prefix, and lies at or below its path."""
    found = _parts(url)
    allowed = filter(None, map(_parts, prefixes))
    return found is not None and any(
        found[0] == origin and found[1][: len(segments)] == segments for origin, segments in allowed
    )
