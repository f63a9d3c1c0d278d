"""The connection, the key prefix, and calling a script."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

import redis
from pydantic_core import PydanticSerializationError, from_json, to_json

from okstra_workers.ledger.connection import SOCKET_TIMEOUT_SECONDS, connect, translated_errors
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput

FORMAT = 1
FORMAT_KEY = "okstra:format"
PREFIX = f"okstra:{FORMAT}:"

_LUA = Path(__file__).with_name("lua")
# These come before every script, in this order: each may use only those above it.
# With the script, they may define 200 top-level names in all, which is Lua's limit.
_LIBRARY = (
    "store",
    "totals",
    "steps",
    "batches",
    "slots",
    "attempts",
    "budget",
    "webhooks",
    "admission",
    "changes",
)
# Work that is already paid for must be able to finish in a full Redis, but no new call starts there.
_FLAGS = dict.fromkeys(("backlog", "summary", "part", "workers"), "no-writes") | {"claim": ""}


class Blob:
    def __init__(
        self, data: bytes, kind: Literal["texts", "bulk"] = "texts", digest: str | None = None
    ) -> None:
        self.data, self.kind, self.digest = data, kind, digest or digest_of(data)


def compress(data: bytes) -> bytes:
    return zlib.compress(data, 3)


def _as_json(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # a lone surrogate
        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def parsed(stored: bytes) -> Any:
    return from_json(stored, cache_strings="keys")  # as `Document` does, and for its reason


def is_run_id(text: str) -> bool:
    """Ids go into keys and file names."""
    return re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", text) is not None


def run_key(run_id: str, name: str) -> str:
    return f"{PREFIX}run:{run_id}:{name}"


def newer_format(found: int) -> InvalidInput:
    return InvalidInput(
        f"The ledger is in format {found}, and this okstra-workers knows formats up to {FORMAT}. Upgrade it."
    )


@cache
def _script(name: str) -> tuple[str, str]:
    """Its SHA-1 and its source."""
    header = [
        f"#!lua flags={_FLAGS.get(name, 'allow-oom')}",
        f"local PREFIX, FORMAT, FORMAT_KEY = '{PREFIX}', {FORMAT}, '{FORMAT_KEY}'",
    ]
    files = [*(_LUA / "lib" / f"{part}.lua" for part in _LIBRARY), _LUA / f"{name}.lua"]
    source = "\n".join([*header, *(file.read_text(encoding="utf-8") for file in files)])
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without the Nones: to Lua a JSON null is a value, and a true one."""
    return {name: value for name, value in fields.items() if value is not None}


class Store:
    def __init__(
        self, url: str, on_connect: Callable[[], None] | None = None, timeout: float = SOCKET_TIMEOUT_SECONDS
    ) -> None:
        self.url = url
        self._redis = connect(url, on_connect, timeout)

    @contextmanager
    def redis(self) -> Iterator[Any]:
        with translated_errors(self.url):
            yield self._redis

    def call(self, script: str, blobs: Sequence[Blob] = (), /, **arguments: Any) -> dict[str, Any]:
        described = [{"digest": blob.digest, "kind": blob.kind} for blob in blobs]
        argv = [_as_json(present(arguments) | {"blobs": described}), *[compress(blob.data) for blob in blobs]]
        sha, source = _script(script)
        with self.redis() as connection:
            try:
                answer = connection.evalsha(sha, 0, *argv)
            except redis.exceptions.NoScriptError:
                answer = connection.eval(source, 0, *argv)
        decoded: dict[str, Any] = parsed(answer)
        return decoded

    def check_format(self) -> None:
        with self.redis() as connection:
            found = int(connection.get(FORMAT_KEY) or FORMAT)
        if found > FORMAT:
            raise newer_format(found)

    def close(self) -> None:
        self._redis.close()
        self._redis.connection_pool.disconnect()
