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
from okstra_workers.ledger.line import Line
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput

FORMAT = 1
FORMAT_KEY = "okstra:format"
PREFIX = f"okstra:{FORMAT}:"

_SMALL_TEXT_BYTES = 8192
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
_STATEMENT_START = re.compile(r"^(?=[^\s}])(?!end\b)", re.MULTILINE)
_WORD = re.compile(r"(?<![\w'])\w+")
# Work that is already paid for must be able to finish in a full Redis, but no new call starts there.
_FLAGS = dict.fromkeys(("backlog", "glance", "part", "workers"), "no-writes") | {"claim": ""}


class Blob:
    def __init__(
        self, data: bytes, kind: Literal["texts", "bulk"] = "texts", digest: str | None = None
    ) -> None:
        self.data, self.kind, self.digest = data, kind, digest or digest_of(data)


def compress(data: bytes) -> bytes:
    if len(data) > _SMALL_TEXT_BYTES:
        return zlib.compress(data, 3)
    # Setting up zlib's usual tables takes longer than compressing a small text.
    deflater = zlib.compressobj(3, wbits=13, memLevel=4)
    return deflater.compress(data) + deflater.flush()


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


def _without_unused_functions(library: str, body: str) -> str:
    """Redis defines a script's functions anew at every call. Each may use only those above it."""
    kept, used = [], set(_WORD.findall(body))
    for statement in reversed(_STATEMENT_START.split(library)):
        function = re.match(r"local function (\w+)", statement)
        if function is None or function[1] in used:
            kept.append(statement)
            used.update(_WORD.findall(statement) if not statement.startswith("--") else ())
    return "".join(reversed(kept))


@cache
def _script(name: str) -> tuple[str, str]:
    header = [
        f"#!lua flags={_FLAGS.get(name, 'allow-oom')}",
        f"local PREFIX, FORMAT, FORMAT_KEY = '{PREFIX}', {FORMAT}, '{FORMAT_KEY}'",
    ]
    library = "\n".join((_LUA / "lib" / f"{part}.lua").read_text(encoding="utf-8") for part in _LIBRARY)
    body = (_LUA / f"{name}.lua").read_text(encoding="utf-8")
    source = "\n".join([*header, _without_unused_functions(library, body), body])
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
        argv = [_as_json(present(arguments) | {"blobs": described}), *[compress(blob.data) for blob in blobs]]
        sha, source = _script(script)
        with translated_errors(self.url):
            try:
                answer = self._scripts.execute_command("EVALSHA", sha, 0, *argv)
            except redis.exceptions.NoScriptError:
                answer = self._scripts.execute_command("EVAL", source, 0, *argv)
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
