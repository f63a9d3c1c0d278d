"""Reading texts and chunks by digest, from the ledger or its store."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from okstra_workers.ledger import inventory
from okstra_workers.ledger.database import PREFIX, Database
from okstra_workers.ledger.objects import is_in_redis, unpacked
from okstra_workers.ledger.paging import pages
from okstra_workers.model.errors import OkstraError

_CACHE_CHARACTERS = 2 * 1024 * 1024
_SHOWN_CHARACTERS = 48 * 1024 * 1024
_LARGE_CHARACTERS = 50_000
_PAGE = 64
_AT_ONCE = 8
_OBJECTS = f"{PREFIX}objects"


class MissingText(OkstraError, LookupError):
    def __init__(self, digest: str, fault: str = "is no longer stored") -> None:
        super().__init__(
            f"{digest} {fault}. `okstra-workers audit` finds all that is lost. "
            "Redis must not evict keys, and nothing else may change the store."
        )


class DamagedText(MissingText):
    def __init__(self, digest: str) -> None:
        super().__init__(digest, "is damaged: what is stored does not match that digest")


def blob_key(digest: str) -> str:
    return f"{PREFIX}blob:{digest}"


class _Recent:
    """The texts that were used last, by digest."""

    def __init__(self, most_characters: int) -> None:
        self._texts: OrderedDict[str, str] = OrderedDict()
        self._room = most_characters
        self._lock = threading.Lock()

    def get(self, digest: str) -> str | None:
        with self._lock:
            if digest in self._texts:
                self._texts.move_to_end(digest)
            return self._texts.get(digest)

    def put(self, digest: str, text: str) -> None:
        with self._lock:
            if digest not in self._texts:
                self._texts[digest] = text
                self._room -= len(text) + len(digest)
            while self._room < 0:
                self._room += sum(map(len, self._texts.popitem(last=False)))


class Texts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent, self._shown = _Recent(_CACHE_CHARACTERS), _Recent(_SHOWN_CHARACTERS)

    def chunk(self, digest: str) -> bytes:
        [(_, found)] = self.each([digest])
        if isinstance(found, MissingText):
            raise found
        return found

    def read(self, digest: str) -> str:
        if (text := self._recent.get(digest)) is None:
            self.remember(digest, text := self.chunk(digest).decode())
        return text

    def read_all(self, digests: Iterable[str | None]) -> dict[str, str]:
        """Those of the texts that are stored and sound."""
        found = self.each({digest for digest in digests if digest})
        return {digest: data.decode() for digest, data in found if isinstance(data, bytes)}

    def read_to_show(self, digests: Iterable[str | None]) -> dict[str, str]:
        """Like `read_all`, for pages that ask again and again: a large text is fetched once.

        It is served from memory for as long as the ledger lists it, and does not know it to be lost.
        """
        wanted = {digest for digest in digests if digest}
        if kept := {digest: text for digest in wanted if (text := self._shown.get(digest))}:
            with self._database.redis() as connection:
                entries = dict(zip(kept, connection.hmget(_OBJECTS, list(kept)), strict=True))
            kept = {
                d: kept[d] for d, entry in entries.items() if entry and not inventory.is_lost(entry.decode())
            }
        fetched = self.read_all(wanted - kept.keys())
        for digest, text in fetched.items():
            if len(text) > _LARGE_CHARACTERS:
                self._shown.put(digest, text)
        return kept | fetched

    def each(self, digests: Iterable[str]) -> Iterator[tuple[str, bytes | MissingText]]:
        """Each with its content, or with why that cannot be had."""
        for page in pages(digests, _PAGE):
            with self._database.redis() as connection:
                small, entries = (
                    connection.pipeline().mget(map(blob_key, page)).hmget(_OBJECTS, page).execute()
                )
            large = {}
            for digest, stored, entry in zip(page, small, entries, strict=True):
                if stored is not None:
                    if (data := unpacked(digest, stored, is_object=False)) is None:
                        with self._database.redis() as connection:
                            inventory.mark_damaged_key(connection, PREFIX, digest, stored)
                    yield digest, DamagedText(digest) if data is None else data
                elif entry is None:
                    yield digest, MissingText(digest)
                else:
                    large[digest] = entry.decode()
            if len(large) > 1:
                with ThreadPoolExecutor(_AT_ONCE) as pool:
                    yield from zip(large, pool.map(self._object, large, large.values()), strict=True)
            else:
                yield from ((digest, self._object(digest, entry)) for digest, entry in large.items())

    def _object(self, digest: str, entry: str) -> bytes | MissingText:
        stores, name = self._database.stores, entry.split()[0]
        with stores.in_use(), self._database.redis() as connection:
            if (stored := stores.home_of(name).get(name)) is None:
                stores.forget()  # This tells a store that has gone from one that has lost an object.
                store = stores.home_of(name)
                if (now := connection.hget(_OBJECTS, digest)) is None:
                    return MissingText(digest)  # It was pruned meanwhile.
                if not now.decode().startswith(name):
                    return self._object(digest, now.decode())
                if not (inventory.is_lost(now.decode()) or is_in_redis(name)):
                    inventory.mark_missing(connection, PREFIX, store)
            data = None if stored is None else unpacked(digest, stored, is_object=True)
            inventory.mark(connection, PREFIX, digest, entry, lost=data is None)
        if data is None:
            return MissingText(digest) if stored is None else DamagedText(digest)
        return data

    def remember(self, digest: str, text: str) -> None:
        self._recent.put(digest, text)
