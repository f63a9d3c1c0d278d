"""Which store a ledger has. The ledger records its address, so that every process finds the same one."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from okstra_workers.config.private_files import learn_private
from okstra_workers.config.settings import Settings
from okstra_workers.config.store_urls import folder_of, without_keys
from okstra_workers.ledger.inventory import mark_missing
from okstra_workers.ledger.objects import is_in_redis
from okstra_workers.model.errors import StoreUnavailable
from okstra_workers.store import Store
from okstra_workers.store.folder import FolderStore
from okstra_workers.store.in_redis import RedisStore

MARKER = "in-use"
"""An empty object, which tells the fleet's store from another at the same address."""
_LOOK_AGAIN_SECONDS = 1
# A store is most needed where Redis is full.
_SET = "#!lua flags=allow-oom\nreturn redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"
_SET_ONCE = _SET.replace("HSET", "HSETNX")


def is_embedded_server(url: str, state_dir: Path) -> bool:
    with suppress(OSError):
        return url == f"unix://{(state_dir / 'server' / 'address').read_text()}"
    return False


@dataclass(frozen=True)
class StoreChoice:
    """What one process is configured with."""

    url: str | None = None
    is_private: bool = False
    """The embedded folder, which no other machine shares, and which is made again if it has gone."""
    is_worker: bool = False

    @classmethod
    def of(cls, redis_url: str, settings: Settings, *, is_worker: bool = False) -> "StoreChoice":
        if not settings.store_url and is_embedded_server(redis_url, settings.state_dir):
            return cls((settings.state_dir.resolve() / "store").as_uri(), is_private=True)
        return cls(settings.store_url, is_worker=is_worker)


def _opened(url: str, fleet_id: str) -> Store:
    if folder := folder_of(url):
        learn_private(folder)
        return FolderStore(folder, fleet_id)
    from okstra_workers.store.s3 import S3Store  # Its library is slow to load.

    return S3Store(url, fleet_id)


class Stores:
    def __init__(
        self, redis: Callable[[], AbstractContextManager[Any]], prefix: str, choice: StoreChoice
    ) -> None:
        self._redis, self._prefix, self._choice = redis, prefix, choice
        self.in_redis: Store = RedisStore(redis, f"{prefix}object:")
        self._found: tuple[str, Store] | None = None
        self._none_until = 0.0

    def url(self) -> str | None:
        """For showing. None where Redis is the store."""
        return without_keys(self._choice.url or self._record().get("url", "")) or None

    def outside(self) -> tuple[str, Store] | None:
        """The fleet's id and its store, unless that is Redis."""
        if not self._found and time.monotonic() >= self._none_until:
            self._found = self._find()
            self._none_until = 0 if self._found else time.monotonic() + _LOOK_AGAIN_SECONDS
        return self._found

    def all(self) -> list[Store]:
        own = self._checked_afresh()
        return [self.in_redis] if own is self.in_redis else [self.in_redis, own]

    def _checked_afresh(self) -> Store:
        self.forget()
        _, store = self.outside() or (None, self.in_redis)
        return store

    def for_trial(self) -> Store:
        """The one that `url` names, without making it the fleet's."""
        if "url" in self._record():
            return self._checked_afresh()
        store = _opened(self._choice.url or "", "trial")
        store.prepare()
        return store

    def forget(self) -> None:
        """The next use checks the store afresh."""
        self._found, self._none_until = None, 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable:
            self.forget()
            raise

    def home_of(self, name: str) -> Store:
        if is_in_redis(name):
            return self.in_redis
        self._none_until = 0
        if found := self.outside():
            return found[1]
        raise StoreUnavailable("The ledger has lost the address of its store. Set store_url.")

    def _record(self) -> dict[str, str]:
        with self._redis() as connection:
            return {k.decode(): v.decode() for k, v in connection.hgetall(f"{self._prefix}store").items()}

    def _find(self) -> tuple[str, Store] | None:
        record, choice = self._record(), self._choice
        if not (url := choice.url or record.get("url")):
            return None
        if "id" not in record:
            with self._redis() as connection:
                connection.eval(_SET_ONCE, 1, f"{self._prefix}store", "id", secrets.token_hex(6))
            return self._find()
        store = _opened(url, record["id"])
        if is_new := store.get(MARKER) is None:
            self._check_new(url, record)
            store.prepare()
            with self._redis() as connection:
                mark_missing(connection, self._prefix, store)
            store.put(MARKER, b"")
        # A store that was moved is found there by those who have no store_url.
        speaks_for_all = is_new or "url" not in record or choice.is_worker or choice.is_private
        if speaks_for_all and without_keys(url) != record.get("url"):
            with self._redis() as connection:
                connection.eval(_SET, 1, f"{self._prefix}store", "url", without_keys(url))
                connection.eval(_SET, 1, f"{self._prefix}store", "private", "yes" * choice.is_private)
        return record["id"], store

    def _check_new(self, url: str, record: dict[str, str]) -> None:
        """Raises unless a store that lacks the marker may become the fleet's."""
        choice, shown, known = self._choice, without_keys(url), record.get("url")
        if choice.is_private and (not known or record.get("private")):
            return
        with self._redis() as connection:
            seconds, _ = connection.time()
            has_workers = connection.zcount(f"{self._prefix}pulses", seconds * 1000, "+inf")
            is_in_use = has_workers or connection.hlen(f"{self._prefix}objects")
        if known and is_in_use:
            cause = (
                f"{shown} lacks this ledger's folder, {record['id']}. Mount it here, or restore it."
                if shown == known
                else f"{shown} does not hold this ledger's files, which are in {known}/{record['id']}. "
                "Give every machine the same store, or copy that folder to the new one."
            )
            raise StoreUnavailable(
                f"{cause} If the files are gone for good, make an empty file {record['id']}/{MARKER} there."
            )
        if has_workers and not choice.is_worker:
            raise StoreUnavailable(
                f"store_url is {shown} here, and no worker of the fleet has used a store yet. "
                "Give the workers the same store_url and restart them, or remove it here."
            )
