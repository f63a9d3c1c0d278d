"""Temporal with eager activities. An eager start needs the worker in the submitter's process."""

import asyncio
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.peers import work

QUEUE = "units"


@activity.defn
def unit(stdin: str, name: str) -> str:
    return work.unit(stdin, name)


@workflow.defn
class Graph:
    @workflow.run
    async def run(self, chains: list[list[str]]) -> list[str]:
        return await asyncio.gather(*map(self.chain, chains))

    async def chain(self, names):
        text = work.PROMPT
        for name in names:
            text = await workflow.execute_activity(
                unit, args=[text, name], start_to_close_timeout=timedelta(minutes=1)
            )
        return text


async def main():
    client = await Client.connect(os.environ["BENCH_SERVER"])
    loop = asyncio.get_running_loop()

    def perform(chains):
        run = client.execute_workflow(
            Graph.run, chains, id=uuid.uuid4().hex, task_queue=QUEUE, request_eager_start=True
        )
        return asyncio.run_coroutine_threadsafe(run, loop).result(work.PATIENCE)

    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Graph],
        activities=[unit],
        activity_executor=ThreadPoolExecutor(work.SLOTS),
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=work.SLOTS,
        max_concurrent_activity_task_polls=16,
        max_eager_activity_reservations_per_workflow_task=work.SLOTS,
    ):
        await asyncio.to_thread(work.serve, lambda chains: lambda: perform(chains))


if __name__ == "__main__":
    asyncio.run(main())
