"""Requests' bodies. They wait on disk as they arrive, and no token has more than its share of them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from okstra_workers.model.errors import OverLimit, StoreUnavailable, TooLarge

SMALL_BYTES = 64 * 1024
LARGE_AT_ONCE = 32
PLACE_WAIT_SECONDS = 10
# Well below the server's 40 threads, so that one token's slow work leaves most of them to others.
_WORKED_ON_AT_ONCE = 8


class Intake:
    def __init__(self) -> None:
        self._places = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, LARGE_AT_ONCE))
        self._turns = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, _WORKED_ON_AT_ONCE))

    @asynccontextmanager
    async def body(self, blocks: AsyncIterable[bytes], limit: int, token: str) -> AsyncIterator[IO[bytes]]:
        """The whole of it, once it is that token's turn to have it worked on."""
        async with AsyncExitStack() as held:
            file, size = held.enter_context(_spool()), 0
            async for block in blocks:
                was_small, size = size <= SMALL_BYTES, size + len(block)
                check_size(size, limit)
                if size <= SMALL_BYTES:
                    file.write(block)
                    continue
                if was_small:
                    await held.enter_async_context(self._place(token))
                await asyncio.to_thread(_write, file, block)
            file.seek(0)
            async with self._turns[token]:
                yield file

    @asynccontextmanager
    async def _place(self, token: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(PLACE_WAIT_SECONDS):
                await self._places[token].acquire()
        except TimeoutError:
            message = f"This token is sending {LARGE_AT_ONCE} large bodies already. Send fewer at once."
            raise OverLimit(message, 1) from None
        try:
            yield
        finally:
            self._places[token].release()


def check_size(size: int, limit: int) -> None:
    if size > limit:
        most = f"{limit >> 10:,} KiB" if limit % 2**20 else f"{limit >> 20} MiB"
        raise TooLarge(f"The body is larger than {most}, which is this route's limit. Send less.")


@contextmanager
def _spool() -> Iterator[IO[bytes]]:
    file = SpooledTemporaryFile(SMALL_BYTES)  # noqa: SIM115 (on a full disk, closing it fails too)
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


def _write(file: IO[bytes], block: bytes) -> None:
    try:
        file.write(block)
        file.flush()
    except OSError as error:
        raise StoreUnavailable(
            f"A request's body cannot be kept: {error.strerror}. Make room in the server's TMPDIR."
        ) from error
