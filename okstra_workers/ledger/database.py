"""The connection, the key prefix, and calling a script with the texts that it stores."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Literal

import redis

from okstra_workers.ledger.connection import SOCKET_TIMEOUT_SECONDS, connect, translated_errors
from okstra_workers.ledger.objects import new_name, packed
from okstra_workers.ledger.stores import StoreChoice, Stores
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput

FORMAT = 2
FORMAT_KEY = "okstra:format"
PREFIX = "okstra:1:"
"""Format 2 only adds to the keys of format 1, so they keep their names."""

REFERENCE_SETS = ("texts", "bulk", "saved-texts", "saved-bulk")
"""A run's sets whose members each begin with a digest that it keeps alive."""

_LUA = Path(__file__).with_name("lua")
# These come before every script, in this order: each may use only those above it.
# With the script, they may define 200 top-level names in all, which is Lua's limit.
_LIBRARY = (
    "database",
    "blobs",
    "accounts",
    "totals",
    "steps",
    "batches",
    "slots",
    "attempts",
    "checkpoints",
    "transcripts",
    "budget",
    "webhooks",
    "deliveries",
    "admission",
    "changes",
    "told",
    "waits",
)
_WITHOUT_LIBRARY = ("inspect", "rate")
# Work that is already paid for must be able to finish in a full Redis, but no new call starts there.
_READERS = ("accounts", "backlog", "delivery_read", "inspect", "summary", "part", "workers")
_FLAGS = dict.fromkeys(_READERS, "no-writes") | {"claim": ""}
# These begin work in this format. The others also serve an older fleet, which must be drained and pruned.
_TAKE_FORMAT = ("announce", "answer", "delivery_put", "heartbeat", "restore", "resume", "submit", "tell")
# The longest texts that are a key of the ledger. In Redis, an object would save nothing.
_SMALL_BYTES, _SMALL_IN_REDIS_BYTES = 1024, 256 * 1024


@dataclass
class Blob:
    data: bytes
    kind: Literal["texts", "bulk", "saved"] = "texts"
    """Which of the run's sets keeps it. A checkpoint keeps its own."""

    def __post_init__(self) -> None:
        self.digest = digest_of(self.data)


def compress(data: bytes) -> bytes:
    return zlib.compress(data, 3)


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def as_text(stored: bytes) -> str:
    return stored.decode(errors="replace")


def is_run_id(text: str) -> bool:
    """Ids go into keys and file names."""
    return re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", text) is not None


def run_key(run_id: str, name: str) -> str:
    return f"{PREFIX}run:{run_id}:{name}"


def other_format(found: int) -> InvalidInput:
    if found < FORMAT:
        return InvalidInput(
            f"The ledger is in format {found}, and workers of that release still serve it. Drain each with "
            "`okstra-workers drain NAME`, and wait until `okstra-workers workers` lists none."
        )
    return InvalidInput(
        f"The ledger is in format {found}, and this okstra-workers knows formats up to {FORMAT}. Upgrade it."
    )


@cache
def _script(name: str) -> tuple[str, str]:
    """Its SHA-1 and its source."""
    header = [
        f"#!lua flags={_FLAGS.get(name, 'allow-oom')}",
        f"local PREFIX, FORMAT, FORMAT_KEY = '{PREFIX}', {FORMAT}, '{FORMAT_KEY}'",
        f"local TAKES_FORMAT = {json.dumps(name in _TAKE_FORMAT)}",
    ]
    library = () if name in _WITHOUT_LIBRARY else _LIBRARY
    files = [*(_LUA / "lib" / f"{part}.lua" for part in library), _LUA / f"{name}.lua"]
    source = "\n".join([*header, *(file.read_text(encoding="utf-8") for file in files)])
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source


def present(**fields: Any) -> dict[str, Any]:
    """Without the Nones: to Lua a JSON null is a value, and a true one."""
    return {name: value for name, value in fields.items() if value is not None}


class Database:
    def __init__(
        self,
        url: str,
        on_connect: Callable[[], None] | None = None,
        timeout: float = SOCKET_TIMEOUT_SECONDS,
        store: StoreChoice | None = None,
    ) -> None:
        self.url = url
        self._redis = connect(url, on_connect, timeout)
        self.stores = Stores(self.redis, PREFIX, store or StoreChoice())

    @contextmanager
    def redis(self) -> Iterator[Any]:
        with translated_errors(self.url):
            yield self._redis

    def call(self, script: str, blobs: Sequence[Blob] = (), /, **arguments: Any) -> dict[str, Any]:
        """Run one of the scripts that are built on the library, which take and give JSON."""
        while True:
            described, small = self._written(blobs)
            fields = present(**arguments) | {"blobs": described}
            request = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
            # A text may hold a lone surrogate, which UTF-8 cannot encode.
            answer: dict[str, Any] = json.loads(
                self.run_script(script, [request.encode(errors="replace"), *small])
            )
            if "format" in answer:
                raise other_format(answer["format"])
            if "writeAgain" not in answer:  # It was pruned meanwhile.
                return answer

    def _written(self, blobs: Sequence[Blob]) -> tuple[list[dict[str, Any]], list[bytes]]:
        """Puts the large ones in the store. Gives what the script is told of each, and the small ones."""
        outside = any(len(blob.data) > _SMALL_BYTES for blob in blobs) and self.stores.outside()
        most = _SMALL_BYTES if outside else _SMALL_IN_REDIS_BYTES
        large = {blob.digest: blob.data for blob in blobs if len(blob.data) > most}
        small = {blob.digest: compress(blob.data) for blob in blobs if blob.digest not in large}
        places: dict[str, dict[str, Any]] = {digest: {"at": at} for at, digest in enumerate(small, 2)}
        if large:
            fleet_id, store = outside or (None, self.stores.in_redis)
            names = {digest: new_name(digest, in_redis=not outside) for digest in large}
            answer = self.call("announce", fleet=fleet_id, names=names)
            if answer.get("otherFleet"):  # Redis has been emptied.
                self.stores.forget()
                return self._written(blobs)
            for digest in answer["needed"]:
                data = packed(large[digest])
                with self.stores.in_use():
                    store.put(names[digest], data)
                places[digest] = {"name": names[digest], "size": len(data)}
        described = [{"digest": b.digest, "kind": b.kind, **places.get(b.digest, {})} for b in blobs]
        return described, list(small.values())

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
            raise other_format(found)

    def close(self) -> None:
        self._redis.close()
        self._redis.connection_pool.disconnect()
