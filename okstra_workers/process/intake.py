"""Requests' bodies. They wait on disk as they arrive, and no token has more than its share of them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from okstra_workers.model.errors import OverLimit, StoreUnavailable, TooLarge

SMALL_BYTES = 64 * 1024
BODIES_AT_ONCE, LARGE_AT_ONCE = 1000, 32
PLACE_WAIT_SECONDS = 10
# Well below the server's 40 threads, so that one token's slow work leaves most of them to others.
_WORKED_ON_AT_ONCE = 8


class Intake:
    def __init__(self) -> None:
        self._in_hand = Counter[str]()
        self._places = Places(LARGE_AT_ONCE, "large bodies")
        self._turns = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, _WORKED_ON_AT_ONCE))

    @asynccontextmanager
    async def body(self, blocks: AsyncIterable[bytes], limit: int, token: str) -> AsyncIterator[IO[bytes]]:
        """The whole of it, once it is that token's turn to have it worked on. No token is `""`."""
        async with AsyncExitStack() as held:
            held.enter_context(self._counted(token))
            file, size = held.enter_context(_spool()), 0
            async for block in blocks:
                was_small, size = size <= SMALL_BYTES, size + len(block)
                check_size(size, limit)
                if size <= SMALL_BYTES:
                    file.write(block)
                    continue
                if was_small:
                    await held.enter_async_context(self._places.taken(token))
                await asyncio.to_thread(_write, file, block)
            file.seek(0)
            async with self._turns[token]:
                yield file

    @contextmanager
    def _counted(self, token: str) -> Iterator[None]:
        """One that waits for its turn outlives its connection. Those with no token must not share a limit."""
        if token and self._in_hand[token] >= BODIES_AT_ONCE:
            raise OverLimit(f"This token has {BODIES_AT_ONCE:,} requests under way. Send fewer at once.", 1)
        self._in_hand[token] += 1
        try:
            yield
        finally:
            self._in_hand[token] -= 1


class Places:
    """So many for each token. One more waits a little, and is then refused."""

    def __init__(self, most: int, what: str) -> None:
        self._refusal = f"This token has {most} {what} under way. Send fewer at once."
        self._free = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, most))

    @asynccontextmanager
    async def taken(self, token: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(PLACE_WAIT_SECONDS):
                await self._free[token].acquire()
        except TimeoutError:
            raise OverLimit(self._refusal, 1) from None
        try:
            yield
        finally:
            self._free[token].release()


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
