"""A store in a bucket of S3, or of any server that speaks its protocol."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store as Bucket

from okstra_workers.config.store_urls import without_keys
from okstra_workers.model.errors import StoreUnavailable

# A server that has frozen is given up soon, and a large object on a slow line is not.
_SILENCE = timedelta(seconds=20)
_LONGEST_REQUEST = timedelta(minutes=10)
_CONNECTING = timedelta(seconds=3)
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class S3Store:
    def __init__(self, url: str, fleet_id: str) -> None:
        self._shown, parts = without_keys(url), urlsplit(url)
        config: dict[str, Any] = dict(parse_qsl(parts.query))
        if parts.username:
            keys = {
                "access_key_id": unquote(parts.username),
                "secret_access_key": unquote(parts.password or ""),
            }
            # As plain options they would be sent with the environment's session token, which is a model's.
            config["credential_provider"] = lambda: {**keys, "token": None, "expires_at": None}
        if "endpoint" in config:
            config["aws_endpoint_url_s3"] = config["endpoint"]  # The environment's would outrank it.
        named = config.get("endpoint"), *map(os.environ.get, _ENDPOINT_VARIABLES)
        with self._explained():
            self._bucket = Bucket(
                parts.hostname,
                prefix=f"{unquote(parts.path).strip('/')}/{fleet_id}".lstrip("/"),
                client_options={
                    "allow_http": next(filter(None, named), "").startswith("http://"),
                    "connect_timeout": _CONNECTING,
                    "read_timeout": _SILENCE,
                    "timeout": _LONGEST_REQUEST,
                },
                retry_config={"max_retries": 3, "retry_timeout": _SILENCE / 2},
                **config,
            )

    def prepare(self) -> None:
        pass

    def put(self, name: str, data: bytes) -> None:
        with self._explained():
            self._bucket.put(name, data, use_multipart=False)

    def get(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return self._bucket.get(name).bytes().to_bytes()
        return None

    def delete(self, name: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            self._bucket.delete(name)

    def names(self) -> Iterator[str]:
        with self._explained():
            for page in self._bucket.list(chunk_size=1000):
                yield from (found["path"] for found in page)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise StoreUnavailable(
                f"Cannot use the store at {self._shown}: {_cause(error)}. Check that it is running and has "
                "room, that the bucket exists, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None


def _cause(error: Exception) -> str:
    """The library's message ends in a dump of its own records, and may quote a signed request."""
    text = str(error)
    if answer := re.search(r"<Code>(\w+)</Code>", text):
        return f"it answers {answer[1]}"
    if reason := re.search(r'message: "([^"]+)"|\b(TimedOut)\b', text):
        return reason[1] or "it does not answer in time"
    return text.partition("\n")[0].rpartition(" - ")[2].rstrip(". ")[:300]
