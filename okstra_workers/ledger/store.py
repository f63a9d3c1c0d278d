"""The connection, the key prefix, and calling a script."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import redis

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
_WITHOUT_LIBRARY = ("inspect", "rate")
# Work that is already paid for must be able to finish in a full Redis, but no new call starts there.
_FLAGS = dict.fromkeys(("backlog", "inspect", "summary", "part", "workers"), "no-writes") | {"claim": ""}


@dataclass
class Blob:
    data: bytes
    kind: Literal["texts", "bulk"] = "texts"

    def __post_init__(self) -> None:
        self.digest = digest_of(self.data)


def compress(data: bytes) -> bytes:
    return zlib.compress(data, 3)


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def as_text(stored: bytes) -> str:
    return stored.decode(errors="replace")


def pages(names: Iterable[str], size: int) -> Iterator[list[str]]:
    rest = iter(names)
    while page := list(islice(rest, size)):
        yield page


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
    library = () if name in _WITHOUT_LIBRARY else _LIBRARY
    files = [*(_LUA / "lib" / f"{part}.lua" for part in library), _LUA / f"{name}.lua"]
    source = "\n".join([*header, *(file.read_text(encoding="utf-8") for file in files)])
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source


def present(**fields: Any) -> dict[str, Any]:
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
        """Run one of the scripts that are built on the library, which take and give JSON."""
        described = [{"digest": blob.digest, "kind": blob.kind} for blob in blobs]
        fields = present(**arguments) | {"blobs": described}
        request = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
        # A text may hold a lone surrogate, which UTF-8 cannot encode.
        argv = [request.encode(errors="replace"), *(compress(blob.data) for blob in blobs)]
        answer: dict[str, Any] = json.loads(self.run_script(script, argv))
        return answer

    def run_script(self, script: str, argv: Sequence[object], keys: Sequence[str] = ()) -> Any:
        sha, source = _script(script)
        with self.redis() as connection:
            try:
                return connection.evalsha(sha, len(keys), *keys, *argv)
            except redis.exceptions.NoScriptError:
                return connection.eval(source, len(keys), *keys, *argv)

    def check_format(self) -> None:
        with self.redis() as connection:
            found = int(connection.get(FORMAT_KEY) or FORMAT)
        if found > FORMAT:
            raise newer_format(found)

    def close(self) -> None:
        self._redis.close()
        self._redis.connection_pool.disconnect()
