"""The Python client for asyncio: the same calls, made in threads, so that there is one set of rules."""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial
from typing import Self, TypeVar

from okstra_workers.client import Client, JobSource, Run
from okstra_workers.model.accounts import AccountPause, AccountRecord
from okstra_workers.model.evaluation import Evaluation
from okstra_workers.model.receipt import (
    AttemptLog,
    Event,
    PacketRecord,
    ProposedPlan,
    Receipt,
    Summary,
    WorkerRecord,
)
from okstra_workers.model.steering import Told, WorkSoFar
from okstra_workers.model.transcript import Transcript
from okstra_workers.views.follower import BLOCK_SECONDS, Follower, Found, Look

_CALLS_AT_ONCE = 16
# Each holds a thread and a socket, and macOS allows a process 256 files by default.
_BLOCKED_AT_ONCE = 128
_POLLS_A_SECOND = 100
_SHORTEST_POLL_SECONDS = 0.25

Result = TypeVar("Result")


def _in_thread(call: Callable[[], Result]) -> "asyncio.Future[Result]":
    """Not an executor's thread, which would hold up the program's exit after its caller was cancelled."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    return asyncio.wrap_future(outcome)


class _Threads:
    """Waiting never keeps a call from its turn: a follower that finds no place to block in polls instead."""

    def __init__(self) -> None:
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._places = threading.Semaphore(_BLOCKED_AT_ONCE)
        self._polling = 0

    async def call(self, call: Callable[[], Result]) -> Result:
        async with self._calls:
            return await _in_thread(call)

    async def follow(self, follower: Follower, look: Look[Found]) -> AsyncIterator[Found]:
        while not follower.stop:
            await asyncio.sleep(follower.pause)
            for found in await self._step(follower, look):
                yield found

    async def _step(self, follower: Follower, look: Look[Found]) -> list[Found]:
        if self._places.acquire(blocking=False):
            return await _in_thread(partial(self._step_in_place, follower, look))
        self._polling += 1
        try:
            found = await self.call(partial(follower.step, look, 0))
            if not (found or follower.stop):
                rest = max(_SHORTEST_POLL_SECONDS, self._polling / _POLLS_A_SECOND)
                await asyncio.sleep(min(rest, follower.seconds_left))
            return found
        finally:
            self._polling -= 1

    def _step_in_place(self, follower: Follower, look: Look[Found]) -> list[Found]:
        try:
            return follower.step(look, BLOCK_SECONDS)
        finally:
            self._places.release()  # Here, since the thread outlives a task that is cancelled.


class AsyncRun:
    """`Run`, with await. Cancelling a task that waits leaves the run going."""

    def __init__(self, run: Run, threads: _Threads) -> None:
        self.run_id = run.run_id
        self._run = run
        self._threads = threads

    def __repr__(self) -> str:
        return f"AsyncRun({self.run_id!r})"

    async def summary(self) -> Summary:
        return await self._threads.call(self._run.summary)

    async def receipt(self) -> Receipt:
        return await self._threads.call(self._run.receipt)

    async def packets(
        self,
        *,
        status: str | None = None,
        search: str | None = None,
        failures_first: bool = False,
        limit: int | None = None,
    ) -> list[PacketRecord]:
        wanted = partial(self._run.packets, status=status, search=search, failures_first=failures_first)
        return await self._threads.call(partial(wanted, limit=limit))

    async def evaluation(self) -> Evaluation:
        return await self._threads.call(self._run.evaluation)

    async def attempt_log(self, attempt_id: str) -> AttemptLog:
        return await self._threads.call(partial(self._run.attempt_log, attempt_id))

    async def transcript(
        self, attempt_id: str, *, after: int | None = None, before: int | None = None, texts: bool = False
    ) -> Transcript:
        read = partial(self._run.transcript, attempt_id, after=after, before=before, texts=texts)
        return await self._threads.call(read)

    async def attempt_stream(self, attempt_id: str) -> str:
        return await self._threads.call(partial(self._run.attempt_stream, attempt_id))

    async def wait(self, timeout: float | None = None) -> Receipt:
        async with self._follower(timeout, None) as follower:
            [receipt] = [found async for found in self._threads.follow(follower, follower.end)]
        return receipt

    async def events(self, after: str | None = None) -> AsyncIterator[Event]:
        async with self._follower(None, after) as follower:
            async for event in self._threads.follow(follower, follower.events):
                yield event

    @asynccontextmanager
    async def _follower(self, timeout: float | None, after: str | None) -> AsyncIterator[Follower]:
        courier = self._run._courier()
        cause: BaseException | None = None
        try:
            yield Follower(self._run._operations, self.run_id, timeout, after, carries=courier.take_up)
        except BaseException as error:
            cause = error
            raise
        finally:
            await _in_thread(partial(courier.close, cause))

    async def cancel(self) -> None:
        await self._threads.call(self._run.cancel)

    async def resume(self, budget_usd: float | None = None) -> None:
        await self._threads.call(partial(self._run.resume, budget_usd))

    async def tell(self, text: str, *, packet_id: str | None = None) -> Told:
        return await self._threads.call(partial(self._run.tell, text, packet_id=packet_id))

    async def diff(self) -> WorkSoFar:
        return await self._threads.call(self._run.diff)

    async def revise(
        self,
        text: str,
        *,
        budget_usd: float | None = None,
        job: Mapping[str, object] | None = None,
        idempotency_key: str | None = None,
    ) -> "AsyncRun":
        revise = partial(
            self._run.revise, text, budget_usd=budget_usd, job=job, idempotency_key=idempotency_key
        )
        return AsyncRun(await self._threads.call(revise), self._threads)

    async def answer(self, answers: Mapping[str, str], *, assume: bool = False) -> None:
        await self._threads.call(partial(self._run.answer, answers, assume=assume))

    async def approve(self, plan: ProposedPlan | None = None) -> None:
        await self._threads.call(partial(self._run.approve, plan))

    async def refuse(self) -> None:
        await self._threads.call(self._run.refuse)

    async def deliver(
        self,
        *,
        follow: bool = False,
        draft: bool = False,
        base: str | None = None,
        branch: str | None = None,
        review: int | None = None,
        together: bool = False,
        force: bool = False,
        approve: bool = False,
    ) -> Summary:
        deliver = partial(
            self._run.deliver,
            follow=follow,
            draft=draft,
            base=base,
            branch=branch,
            review=review,
            together=together,
            force=force,
            approve=approve,
        )
        return await self._threads.call(deliver)


class AsyncClient:
    """`Client`, with await, for one event loop."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self._client = Client(url, token)
        self._threads = _Threads()

    async def submit(self, job: JobSource, *, idempotency_key: str | None = None) -> AsyncRun:
        run = await self._threads.call(partial(self._client.submit, job, idempotency_key=idempotency_key))
        return AsyncRun(run, self._threads)

    async def evaluate(
        self,
        workspace: str | os.PathLike[str] | Mapping[str, object],
        check: str | Sequence[str],
        *,
        tasks: int | Sequence[Mapping[str, object]] | None = None,
        commits: int | None = None,
        compare: Sequence[Mapping[str, object]] = (),
        tasks_only: bool = False,
        budget_usd: float | None = None,
        job: Mapping[str, object] | None = None,
        idempotency_key: str | None = None,
    ) -> AsyncRun:
        evaluate = partial(
            self._client.evaluate,
            workspace,
            check,
            tasks=tasks,
            commits=commits,
            compare=compare,
            tasks_only=tasks_only,
            budget_usd=budget_usd,
            job=job,
            idempotency_key=idempotency_key,
        )
        return AsyncRun(await self._threads.call(evaluate), self._threads)

    async def run(self, run_id: str) -> AsyncRun:
        return AsyncRun(await self._threads.call(partial(self._client.run, run_id)), self._threads)

    async def runs(
        self,
        limit: int = 20,
        *,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        needs_person: bool = False,
    ) -> list[Summary]:
        listed = partial(self._client.runs, limit, status=status, labels=labels, needs_person=needs_person)
        return await self._threads.call(listed)

    async def workers(self) -> list[WorkerRecord]:
        return await self._threads.call(self._client.workers)

    async def drain(self, name: str) -> list[WorkerRecord]:
        return await self._threads.call(partial(self._client.drain, name))

    async def accounts(self) -> list[AccountRecord]:
        return await self._threads.call(self._client.accounts)

    async def resume_account(self, name: str) -> list[AccountPause]:
        return await self._threads.call(partial(self._client.resume_account, name))

    async def close(self) -> None:
        await self._threads.call(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()
