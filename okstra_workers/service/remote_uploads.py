"""Sending a snapshot's chunks to the API: only those that it lacks, and compressed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import zstandard

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import OkstraError
from okstra_workers.model.uploads import MOST_ASKED, Digests
from okstra_workers.service.remote_requests import PAUSES, Requests

_PACKED = {"Content-Type": "application/octet-stream", "Content-Encoding": "zstd"}
# To give up is to lose all that has been sent.
_LONGER_PAUSES = (*PAUSES, 2, 5, 10)
_RELEASE_SECONDS = 10


class RemoteUpload:
    """A `ChunkSink`. After a failure, the server keeps nothing of it."""

    def __init__(self, requests: Requests, upload_id: str) -> None:
        self.path = f"/uploads/{upload_id}"
        self._requests = requests
        self._is_held: dict[str, bool] = {}
        self._pauses: Sequence[float] = PAUSES

    def missing(self, digests: Sequence[str]) -> list[str]:
        unknown = [digest for digest in dict.fromkeys(digests) if digest not in self._is_held]
        for start in range(0, len(unknown), MOST_ASKED):
            asked = unknown[start : start + MOST_ASKED]
            reply = self._send("POST", "/missing", json={"digests": asked})
            lacking = set(self._requests.parsed(Digests, reply).digests)
            self._is_held.update({digest: digest not in lacking for digest in asked})
        return [digest for digest in digests if not self._is_held[digest]]

    def put(self, chunk: bytes) -> str:
        digest = digest_of(chunk)
        if self.missing([digest]):
            self._send("PUT", f"/chunks/{digest}", content=zstandard.compress(chunk, 2), headers=_PACKED)
            self._is_held[digest], self._pauses = True, _LONGER_PAUSES
        return digest

    def _send(self, method: str, part: str, **parts: Any) -> bytes:
        return self._requests.send(method, self.path + part, repeatable=True, pauses=self._pauses, **parts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_details: object) -> None:
        if failure:
            with suppress(OkstraError):  # Then it expires.
                self._requests.send("DELETE", self.path, repeatable=True, pauses=(), timeout=_RELEASE_SECONDS)
