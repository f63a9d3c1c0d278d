"""Reading `store_url`."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

_HTTP_URL = r"https?://[^@\s/?#]+(/\S*)?"
_FORMS = "s3://bucket/prefix or file:///shared/folder"
_S3_OPTIONS = ("endpoint", "region")


def checked_store_url(url: str) -> str:
    """A folder may also be given as its path. No message repeats the URL, which may hold a key."""
    url = url.strip()
    if url.startswith(("/", "~")):
        return Path(url).expanduser().as_uri()
    parts = urlsplit(url)
    if parts.scheme == "file":
        if parts.netloc not in ("", "localhost") or not parts.path.startswith("/"):
            raise ValueError("must give a folder's whole path after two slashes, as in file:///shared/folder")
        if "?" in url or "#" in url:
            raise ValueError("has ? or # in a folder's name; write them as %3F and %23")
        return Path(unquote(parts.path)).as_uri()
    if parts.scheme != "s3":
        hint = (
            "; another server is named as s3://bucket?endpoint=URL" if parts.scheme.startswith("http") else ""
        )
        raise ValueError(f"must be {_FORMS}{hint}")
    if "@" in parts.path or "#" in url or bool(parts.username) != bool(parts.password):
        raise ValueError("takes keys as s3://ID:SECRET@bucket; in them, write / as %2F, # as %23, ? as %3F")
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]+", parts.netloc.rpartition("@")[2]):
        raise ValueError("must name a bucket in lower case; a server is named as s3://bucket?endpoint=URL")
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    if options.keys() - set(_S3_OPTIONS) or not all(options.values()):
        raise ValueError("takes only the options endpoint=URL and region=NAME")
    if "endpoint" in options and not re.fullmatch(_HTTP_URL, options["endpoint"]):
        raise ValueError("has an endpoint that is no plain http:// or https:// URL")
    return url


def folder_of(url: str | None) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url and url.startswith("file:") else None


def without_keys(url: str) -> str:
    return re.sub(r"^s3://[^/?]*@", "s3://", url, flags=re.IGNORECASE)
