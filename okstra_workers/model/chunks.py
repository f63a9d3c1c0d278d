"""Where a submitter puts the chunks of a job's files."""

from collections.abc import Sequence
from typing import Protocol

from okstra_workers.model.base import digest_of


def digest_of_list(chunks: Sequence[str]) -> str:
    """Names the chunks' content, and can be checked without reading any of it."""
    return digest_of("\n".join(chunks))


class ChunkSink(Protocol):
    """Threads may share one. It keeps for the coming run each chunk that it is given or is found to have."""

    def missing(self, digests: Sequence[str]) -> list[str]:
        """Those that must still be `put`."""

    def put(self, chunk: bytes) -> str:
        """Gives its digest. One that is there already is not stored again."""
