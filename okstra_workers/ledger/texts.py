"""Texts, and the chunks of snapshots and uploaded files: compressed, and stored once by digest."""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable

from okstra_workers.ledger.store import PREFIX, Store, compress, pages
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.model.listings import MAX_FILE_BYTES, FileRecord

_CACHE_CHARACTERS = 2 * 1024 * 1024
_UPLOAD_SECONDS = 3600
_PAGE = 200
CHUNK_BYTES = 2**20
KEPT_SECONDS = 24 * 3600


class MissingText(OkstraError, LookupError):
    def __init__(self, digest: str) -> None:
        super().__init__(f"The ledger no longer holds {digest}. Is Redis evicting keys? It needs noeviction.")


def blob_key(digest: str) -> str:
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
            if not steps.expire(blob_key(digest), seconds, gt=True).exists(blob_key(digest)).execute()[-1]:
                connection.set(blob_key(digest), compress(chunk), ex=seconds, nx=True)
        return digest

    def chunk(self, digest: str) -> bytes:
        with self._store.redis() as connection:
            stored = connection.get(blob_key(digest))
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
        for page in pages({digest for digest in digests if digest}, _PAGE):
            with self._store.redis() as connection:
                stored = zip(page, connection.mget(map(blob_key, page)), strict=True)
            texts |= {digest: zlib.decompress(data).decode() for digest, data in stored if data is not None}
        return texts

    def remember(self, digest: str, text: str) -> None:
        with self._lock:
            if digest not in self._recent:
                self._recent[digest] = text
                self._characters += len(text) + len(digest)
            while self._characters > _CACHE_CHARACTERS:
                self._characters -= sum(map(len, self._recent.popitem(last=False)))


class UnknownFile(InvalidInput):
    def __init__(self, digest: str) -> None:
        super().__init__(
            f"No uploaded file has the digest {digest}. Upload it with POST /v1/files; uploads last a day."
        )


def chunks_of(data: bytes) -> list[bytes]:
    return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]


def _file_key(tenant: str, digest: str) -> str:
    return f"{PREFIX}file:{digest}:{tenant}"


class Files:
    """Uploaded files. Each is one tenant's list of chunks, so a digest is of no use to another tenant."""

    def __init__(self, store: Store, texts: Texts) -> None:
        self._store = store
        self._texts = texts

    def put(self, tenant: str, data: bytes) -> FileRecord:
        """Keeps the file for a day from now. A run that uses it keeps what it needs for itself."""
        if len(data) > MAX_FILE_BYTES:
            raise InvalidInput(
                f"The file is over the limit of {MAX_FILE_BYTES // 2**20} MB. Split it, or compress it."
            )
        digest = digest_of(data)
        chunks = [self._texts.upload(chunk, KEPT_SECONDS) for chunk in chunks_of(data)]
        with self._store.redis() as connection, connection.pipeline(transaction=False) as batch:
            for chunk in chunks:
                # With `gt`, a chunk that a run refers to stays without an expiry.
                batch.expire(blob_key(chunk), KEPT_SECONDS, gt=True)
            batch.set(_file_key(tenant, digest), " ".join(chunks), ex=KEPT_SECONDS)
            batch.execute()
        return FileRecord(digest=digest, size=len(data))

    def get(self, tenant: str, digest: str) -> bytes:
        with self._store.redis() as connection:
            chunks = connection.get(_file_key(tenant, digest))
        if chunks is None:
            raise UnknownFile(digest)
        try:
            return b"".join(map(self._texts.chunk, chunks.decode().split()))
        except MissingText:
            raise UnknownFile(digest) from None
