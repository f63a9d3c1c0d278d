import asyncio
import threading
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import islice

import psutil

from okstra_workers.api.events import EventHub
from okstra_workers.model.receipt import Event
from tests.integration.api.replies import problem
from tests.support.api import events_in

JSON = {"Accept": "application/json"}


def recorded(api, run_id, **query):
    return api.http().get(f"/v1/runs/{run_id}/events", headers=JSON, params=query).json()


def test_a_stream_that_is_cut_after_every_other_event_loses_none(api):
    run_id, seen, headers = api.submit("a", "b<a", "c<b"), [], {}
    while True:
        with api.http("acme").stream("GET", f"/v1/runs/{run_id}/events", headers=headers) as stream:
            if stream.status_code == 204:
                break
            assert stream.headers["content-type"].startswith("text/event-stream")
            seen += islice(events_in(stream.iter_lines()), 2)
        headers = {"Last-Event-ID": seen[-1]["eventId"]}
    assert seen == recorded(api, run_id) and seen[-1]["type"] == "ended"


def test_an_earlier_end_does_not_close_the_stream_of_a_resumed_run(api, held):
    http, run = api.http("acme"), f"/v1/runs/{held}"
    http.post(f"{run}/cancel")
    http.post(f"{run}/resume").raise_for_status()
    with http.stream("GET", f"{run}/events") as stream:
        api.fleet.model.await_calls(2, run=held)
        http.post(f"{run}/cancel")
        kinds = [event["type"] for event in events_in(stream.iter_lines())]
    assert [kind for kind in kinds if kind in ("ended", "resumed")] == ["ended", "resumed", "ended"]


def test_many_streams_share_threads_and_connections(api, held):
    def used():
        return psutil.Process(api.process.pid).num_threads() + len(api.fleet.server.redis.client_list())

    before = used()
    with ExitStack() as stack:
        opened = [stack.enter_context(api.http().stream("GET", f"/v1/runs/{held}/events")) for _ in range(60)]
        assert used() < before + 20
        api.http().post(f"/v1/runs/{held}/cancel")
        seen = [list(events_in(stream.iter_lines())) for stream in opened]
    whole = recorded(api, held)
    for events in seen:
        assert events == whole[: len(events)] and "ended" in [event["type"] for event in events]


def test_a_stream_with_nothing_to_say_says_that_it_is_alive(api, held):
    headers = {"Last-Event-ID": recorded(api, held)[-1]["eventId"]}
    with api.http().stream("GET", f"/v1/runs/{held}/events", headers=headers) as stream:
        assert next(stream.iter_lines()) == ": keep-alive"


def test_a_page_waits_for_an_event(api, held):
    last = recorded(api, held)[-1]["eventId"]
    assert recorded(api, held, after=last, wait=0.05) == []
    cancel = threading.Timer(0.2, api.http().post, [f"/v1/runs/{held}/cancel"])
    cancel.start()
    assert recorded(api, held, after=last, wait=30)
    cancel.join()


def test_a_wrong_event_id_is_refused(api):
    for wrong in ("$", "1-", "9" * 30):
        problem(api.http().get("/v1/runs/x/events", headers={"Last-Event-ID": wrong}), 422, "invalid")


def test_one_who_joins_in_mid_read_from_further_back_gets_no_gap():
    log = [Event(event_id=f"{n}-0", at=datetime.now(UTC), type="x", message="") for n in range(1, 12)]
    reading, joined = threading.Event(), threading.Event()

    def read_many(cursors, _wait):
        reading.set()
        joined.wait(30)
        return {"run": log[int(cursors["run"].partition("-")[0]) :]}

    async def follow():
        hub = EventHub(read_many)
        ahead = asyncio.create_task(hub.next_page("run", "10-0", 30))
        await asyncio.to_thread(reading.wait, 30)
        behind = [asyncio.create_task(hub.next_page("run", after, 30)) for after in ("2-0", "10-0")]
        await asyncio.sleep(0)
        joined.set()
        return await asyncio.gather(ahead, *behind)

    assert asyncio.run(follow()) == [log[10:], log[2:], log[10:]]
