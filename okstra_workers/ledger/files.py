"""Uploaded files. Each is one tenant's list of chunks, so a digest is of no use to another tenant."""

from okstra_workers.ledger.store import PREFIX, Store
from okstra_workers.ledger.texts import MissingText, Texts
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.listings import MAX_FILE_BYTES, FileRecord

CHUNK_BYTES = 2**20
KEPT_SECONDS = 24 * 3600


class UnknownFile(InvalidInput):
    def __init__(self, digest: str) -> None:
        super().__init__(
            f"No uploaded file has the digest {digest}. Upload it with POST /v1/files; uploads last a day."
        )


def chunks_of(data: bytes) -> list[bytes]:
    return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]


def _key(tenant: str, digest: str) -> str:
    return f"{PREFIX}file:{digest}:{tenant}"


class Files:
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
                batch.expire(f"{PREFIX}blob:{chunk}", KEPT_SECONDS, gt=True)
            batch.set(_key(tenant, digest), " ".join(chunks), ex=KEPT_SECONDS)
            batch.execute()
        return FileRecord(digest=digest, size=len(data))

    def get(self, tenant: str, digest: str) -> bytes:
        with self._store.redis() as connection:
            chunks = connection.get(_key(tenant, digest))
        if chunks is None:
            raise UnknownFile(digest)
        try:
            return b"".join(map(self._texts.chunk, chunks.decode().split()))
        except MissingText:
            raise UnknownFile(digest) from None
