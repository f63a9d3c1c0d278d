"""The connection, the key prefix, and calling a script."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import redis

from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.errors import InvalidInput
from okstra_workers.ledger.connection import SOCKET_TIMEOUT_SECONDS, connect, translated_errors
from okstra_workers.ledger.line import Line

FORMAT = 1
FORMAT_KEY = "okstra:format"
PREFIX = f"okstra:{FORMAT}:"

_LUA = Path(__file__).with_name("lua")
_LIBRARY = (
    "store",
    "totals",
    "steps",
    "batches",
    "seats",
    "attempts",
    "budget",
    "webhooks",
    "admission",
    "changes",
)
# Work that is already paid for must be able to finish in a full Redis. New work is refused before any script.
_READ_ONLY = frozenset({"backlog", "glance", "part", "workers"})


@dataclass(frozen=True)
class Blob:
    data: bytes
    kind: Literal["texts", "bulk"] = "texts"

    @cached_property
    def digest(self) -> str:
        return digest_of(self.data)


def compress(data: bytes) -> bytes:
    return zlib.compress(data, 3)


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
    flags = "no-writes" if name in _READ_ONLY else "allow-oom"
    header = [
        f"#!lua flags={flags}",
        f"local PREFIX, FORMAT, FORMAT_KEY = '{PREFIX}', {FORMAT}, '{FORMAT_KEY}'",
    ]
    files = [*(_LUA / "lib" / f"{part}.lua" for part in _LIBRARY), _LUA / f"{name}.lua"]
    source = "\n".join([*header, *(path.read_text(encoding="utf-8") for path in files)])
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
        # One who counts connections must have only the client's own.
        self._scripts: Any = self._redis if on_connect else Line(self._redis)

    @contextmanager
    def redis(self) -> Iterator[Any]:
        with translated_errors(self.url):
            yield self._redis

    def call(self, script: str, blobs: Sequence[Blob] = (), /, **arguments: Any) -> dict[str, Any]:
        described = [{"digest": blob.digest, "kind": blob.kind} for blob in blobs]
        encoded = json.dumps(present(arguments) | {"blobs": described}, ensure_ascii=False)
        argv = [encoded.encode(errors="replace"), *(compress(blob.data) for blob in blobs)]
        sha, source = _script(script)
        with translated_errors(self.url):
            try:
                answer = self._scripts.execute_command("EVALSHA", sha, 0, *argv)
            except redis.exceptions.NoScriptError:
                answer = self._scripts.execute_command("EVAL", source, 0, *argv)
        decoded: dict[str, Any] = json.loads(answer)
        return decoded

    def check_format(self) -> None:
        with self.redis() as connection:
            found = int(connection.get(FORMAT_KEY) or FORMAT)
        if found > FORMAT:
            raise newer_format(found)

    def close(self) -> None:
        self._redis.close()
        self._redis.connection_pool.disconnect()
