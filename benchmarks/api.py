"""Submits at a fixed rate while event streams are open, and checks that nothing is lost.

No worker runs, so that the figures are those of the API and the ledger. Each stream follows a run of its own.
After the load those runs are cancelled at the same rate, and each stream must equal the ledger's record.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from okstra_workers.process.serving import allow_many_files
from tests.support.api import Api, events_in
from tests.support.fleet import BARE, PATIENCE, Fleet, packets

CONNECTIONS = 32
JOB = {"task": "Measure the API.", "packets": packets("a", "b<a"), **BARE}


@dataclass
class Result:
    accepted: int
    stored: int
    seconds: float
    cpu_seconds: float
    latencies: list[float]
    """From when a submission was due, so that a server that falls behind cannot hide it."""
    whole_streams: int
    delays: list[float]
    threads: int
    redis_clients: int


class Connection:
    """Plain HTTP/1.1: httpx would take more of the machine than the server does."""

    def __init__(self, api):
        self.address, self.token = urlsplit(api.url), api.token("acme")

    async def open(self):
        self.reader, self.writer = await asyncio.open_connection(self.address.hostname, self.address.port)
        return self

    async def start(self, method, path, body=b""):
        head = f"{method} {path} HTTP/1.1\r\nHost: {self.address.netloc}\r\nContent-Length: {len(body)}\r\n"
        self.writer.write(f"{head}Authorization: Bearer {self.token}\r\n\r\n".encode() + body)
        reply = (await self.reader.readuntil(b"\r\n\r\n")).decode().lower()
        assert reply.startswith("http/1.1 20"), reply
        return reply

    async def post(self, path, body=b""):
        head = await self.start("POST", path, body)
        return json.loads(await self.reader.readexactly(int(head.split("content-length:")[1].split()[0])))

    async def events(self):
        """Those of a started stream, each with the time of its arrival."""
        found = []
        while size := int(await self.reader.readline(), 16):
            lines = (await self.reader.readexactly(size + 2)).decode().split("\n")
            found += [(event, time.time()) for event in events_in(lines)]
        self.writer.close()
        return found


async def paced(api, requests, seconds):
    """Spread the requests evenly over that time. Gives each one's reply and latency."""
    began, waiting, done = time.monotonic(), enumerate(requests), []

    async def send_some():
        connection = await Connection(api).open()
        for number, request in waiting:
            due = began + seconds * number / len(requests)
            await asyncio.sleep(due - time.monotonic())
            done.append((await connection.post(*request), time.monotonic() - due))
        connection.writer.close()

    await asyncio.gather(*(send_some() for _ in range(CONNECTIONS)))
    return done


async def follow(api, run_id):
    connection = await Connection(api).open()
    await connection.start("GET", f"/v1/runs/{run_id}/events")
    return asyncio.create_task(connection.events())


def stored_runs(api):
    query, found = {"label": "benchmark=load", "limit": 500, "cursor": ""}, set()
    while query["cursor"] is not None:
        page = api.http("acme").get("/v1/runs", params=query).json()
        found |= {summary["runId"] for summary in page["items"]}
        query["cursor"] = page["nextCursor"]
    return found


def is_whole(api, run_id, received):
    recorded = api.http().get(f"/v1/runs/{run_id}/events", headers={"Accept": "application/json"}).json()
    return [event for event, _ in received] == recorded and recorded[-1]["type"] == "ended"


async def _measure(api, rate, seconds, streams):
    made = await paced(api, [("/v1/runs", json.dumps(JOB).encode())] * streams, 0)
    followed = [reply["runId"] for reply, _ in made]
    readers = [await follow(api, run_id) for run_id in followed]
    job = json.dumps(JOB | {"labels": {"benchmark": "load"}}).encode()
    server = psutil.Process(api.process.pid)
    began, cpu_before = time.monotonic(), sum(server.cpu_times()[:2])
    submitted = await paced(api, [("/v1/runs", job)] * round(rate * seconds), seconds)
    took, cpu = time.monotonic() - began, sum(server.cpu_times()[:2]) - cpu_before
    threads, clients = (
        server.num_threads(),
        len(api.fleet.server.redis.client_list()),
    )
    await paced(api, [(f"/v1/runs/{run_id}/cancel",) for run_id in followed], streams / rate)
    received = await asyncio.wait_for(asyncio.gather(*readers), PATIENCE)
    accepted = {reply["runId"] for reply, _ in submitted}
    return Result(
        accepted=len(accepted),
        stored=len(accepted & stored_runs(api)),
        seconds=took,
        cpu_seconds=cpu,
        latencies=[latency for _, latency in submitted],
        whole_streams=sum(is_whole(api, *pair) for pair in zip(followed, received, strict=True)),
        delays=[at - datetime.fromisoformat(last["at"]).timestamp() for *_, (last, at) in received],
        threads=threads,
        redis_clients=clients,
    )


def measure(api, rate, seconds, streams):
    return asyncio.run(_measure(api, rate, seconds, streams))


def spread(seconds):
    ordered = sorted(seconds)
    return ", ".join(f"p{p} {ordered[len(ordered) * p // 100] * 1000:.0f} ms" for p in (50, 99))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=200, help="submissions a second")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--streams", type=int, default=500)
    options = parser.parse_args()
    allow_many_files()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} before the start")
    with tempfile.TemporaryDirectory() as folder, closing(Fleet(Path(folder))) as fleet, Api(fleet) as api:
        result = measure(api, options.rate, options.seconds, options.streams)
    wanted = options.rate * options.seconds
    print(f"submissions: {result.stored} of {wanted} stored, {result.accepted / result.seconds:.0f} a second")
    print(f"  latency {spread(result.latencies)}; {result.cpu_seconds / wanted * 1000:.1f} ms of CPU each")
    print(f"streams: {result.whole_streams} of {options.streams} whole; delay {spread(result.delays)}")
    print(f"server: {result.threads} threads, {result.redis_clients} Redis connections")
    if (result.stored, result.whole_streams) != (wanted, options.streams):
        sys.exit("Something was lost.")


if __name__ == "__main__":
    main()
