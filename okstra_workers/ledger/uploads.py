"""Chunks that are stored ahead of their run, and the files that callers upload."""

import hashlib
import io
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, Self

from okstra_workers.ledger.database import PREFIX, Blob, Database
from okstra_workers.ledger.paging import pages
from okstra_workers.ledger.retention import Retention
from okstra_workers.ledger.room import raise_lack_of_room, room_of
from okstra_workers.ledger.texts import MissingText, Texts
from okstra_workers.model.errors import InvalidInput, OverLimit, Unreachable
from okstra_workers.model.listings import MAX_FILE_BYTES, FileRecord
from okstra_workers.model.pins import Caller
from okstra_workers.model.uploads import CHUNK_BYTES

KEPT_SECONDS = 24 * 3600
_HELD_SECONDS = 3600
_SNAPSHOT_SECONDS = 15 * 60
_FREEING_SECONDS = 5
_PAGE = 2000


class Upload:
    """A `ChunkSink` whose chunks count against the caller's tenant until it is released.

    One with a `name`, which has no space, outlasts a request: that name and tenant give the same upload in
    any process. Each expires `seconds` after its last use, and is released when it is refused a chunk.
    """

    def __init__(
        self, database: Database, caller: Caller, name: str | None = None, seconds: int = _HELD_SECONDS
    ) -> None:
        self._database, self._caller, self._seconds = database, caller, seconds
        self._id, self._is_named = f"{name or secrets.token_hex(8)} {caller.owner}", name is not None
        self._is_used = self._is_named

    @classmethod
    def of_snapshot(cls, database: Database, caller: Caller, upload_id: str) -> Self:
        return cls(database, caller, f"snapshot:{upload_id}", _SNAPSHOT_SECONDS)

    def missing(self, digests: Sequence[str]) -> list[str]:
        """To a remote caller, what only other tenants have is missing: a digest gives no access."""
        return [digest for page in pages(digests, _PAGE) for digest in self._hold([], page)["missing"]]

    def put(self, chunk: bytes) -> str:
        blob = Blob(chunk, "bulk")
        self._hold([blob], [])
        return blob.digest

    def sizes(self, digests: Sequence[str]) -> dict[str, int]:
        """Unpacked, of chunks that this upload holds for a remote caller."""
        sizes: dict[str, int] = {}
        for page in pages(digests, _PAGE):
            with self._database.redis() as connection:
                sizes.update(zip(page, map(int, connection.hmget(f"{PREFIX}chunk-sizes", page)), strict=True))
        return sizes

    def _hold(self, blobs: list[Blob], digests: list[str]) -> dict[str, Any]:
        self._is_used = True
        answer = self._database.call(
            "upload",
            blobs,
            stage="hold",
            id=self._id,
            size=len(blobs[0].data) if blobs else None,
            digests=digests,
            ownOnly=self._caller.token is not None,
            named=self._is_named,
            keepMs=self._seconds * 1000,
            room=room_of(self._caller),
        )
        if "missing" not in answer or "tooMany" in answer:
            self.release()
        raise_lack_of_room(answer, self._caller)
        if "tooMany" in answer:
            raise OverLimit(
                f"Tenant '{self._caller.owner}' is sending too many snapshots at once. Submit the job again "
                f"when others have ended. An abandoned one ends after {_SNAPSHOT_SECONDS // 60} minutes."
            )
        return answer

    def release(self) -> None:
        """What no run has taken goes now. Where that fails, it expires."""
        if self._is_used:
            with suppress(Unreachable):
                while self._database.call("upload", stage="release", id=self._id)["more"]:
                    pass
                self._free()

    def _free(self) -> None:
        """A remote caller is not kept waiting for long: the workers delete the rest."""
        deadline = time.monotonic() + _FREEING_SECONDS
        while Retention(self._database).delete_some_objects():
            if self._caller.token and time.monotonic() > deadline:
                break

    @contextmanager
    def until_answered(self) -> Iterator[None]:
        """Releases it, except after an outage: then the caller will ask again."""
        try:
            yield
        except Unreachable:
            raise
        except Exception:
            self.release()
            raise
        self.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.release()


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

    def __init__(self, database: Database, texts: Texts) -> None:
        self._database = database
        self._texts = texts

    def put(self, caller: Caller, data: bytes | IO[bytes]) -> FileRecord:
        """Keeps the file for a day from now. A run that uses it keeps what it needs for itself."""
        file = io.BytesIO(data) if isinstance(data, bytes) else data
        if (size := file.seek(0, io.SEEK_END)) > MAX_FILE_BYTES:
            raise InvalidInput(
                f"The file is over the limit of {MAX_FILE_BYTES // 2**20} MB. Split it, or compress it."
            )
        file.seek(0)
        whole, chunks = hashlib.sha256(), []
        with Upload(self._database, caller) as draft:  # One that is refused halfway leaves nothing.
            while chunk := file.read(CHUNK_BYTES):
                whole.update(chunk)
                chunks.append(draft.put(chunk))
            digest = f"sha256:{whole.hexdigest()}"
            Upload(self._database, caller, f"file:{digest}", KEPT_SECONDS).missing(chunks)
        with self._database.redis() as connection:
            connection.set(_file_key(caller.owner, digest), " ".join(chunks), ex=KEPT_SECONDS)
        return FileRecord(digest=digest, size=size)

    def get(self, tenant: str, digest: str) -> bytes:
        with self._database.redis() as connection:
            chunks = connection.get(_file_key(tenant, digest))
        if chunks is None:
            raise UnknownFile(digest)
        try:
            return b"".join(map(self._texts.chunk, chunks.decode().split()))
        except MissingText:
            raise UnknownFile(digest) from None
