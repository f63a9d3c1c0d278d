"""Texts and snapshot chunks: compressed, and stored once by digest."""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from okstra_workers.ledger.store import PREFIX, Store, compress
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import OkstraError

_CACHE_CHARACTERS = 2 * 1024 * 1024
_UPLOAD_SECONDS = 3600
_PAGE = 200


class MissingText(OkstraError, LookupError):
    def __init__(self, digest: str) -> None:
        super().__init__(f"The ledger no longer holds {digest}. Is Redis evicting keys? It needs noeviction.")


def _key(digest: str) -> str:
    return f"{PREFIX}blob:{digest}"


class Texts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: OrderedDict[str, str] = OrderedDict()
        self._characters = 0
        self._lock = threading.Lock()

    def upload(self, chunk: bytes, seconds: int = _UPLOAD_SECONDS) -> str:
        """Store a chunk ahead of its run. It expires unless a run comes to refer to it."""
        digest = digest_of(chunk)
        with self._store.redis() as connection:
            # The count keeps a chunk that is here already, should its last run be pruned meanwhile.
            waiting, steps = f"{PREFIX}upload:{digest}", connection.pipeline()
            steps.incr(waiting).expire(waiting, seconds, nx=True).expire(waiting, seconds, gt=True)
            if not steps.expire(_key(digest), seconds, gt=True).exists(_key(digest)).execute()[-1]:
                connection.set(_key(digest), compress(chunk), ex=seconds, nx=True)
        return digest

    def chunk(self, digest: str) -> bytes:
        with self._store.redis() as connection:
            stored = connection.get(_key(digest))
        if stored is None:
            raise MissingText(digest)
        return zlib.decompress(stored)

    def read(self, digest: str) -> str:
        with self._lock:
            if digest in self._recent:
                self._recent.move_to_end(digest)
                return self._recent[digest]
        text = self.chunk(digest).decode()
        self.remember(digest, text)
        return text

    def read_all(self, digests: Iterable[str | None]) -> dict[str, str]:
        """Those of the texts that the ledger holds."""
        texts: dict[str, str] = {}
        wanted = iter({digest for digest in digests if digest})
        while page := list(islice(wanted, _PAGE)):
            with self._store.redis() as connection:
                stored = zip(page, connection.mget(map(_key, page)), strict=True)
            texts |= {digest: zlib.decompress(data).decode() for digest, data in stored if data is not None}
        return texts

    def remember(self, digest: str, text: str) -> None:
        with self._lock:
            if digest not in self._recent:
                self._recent[digest] = text
                self._characters += len(text) + len(digest)
            while self._characters > _CACHE_CHARACTERS:
                self._characters -= sum(map(len, self._recent.popitem(last=False)))
