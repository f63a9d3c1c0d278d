"""What is left off a step's path for speed."""

import base64
import json

import psutil

from okstra_workers.model.base import digest_of
from tests.support.fleet import BARE, PATIENCE, until


def test_each_packet_of_a_chain_has_its_exact_prompt_recorded(standing_fleet):
    run = standing_fleet.submit("p0", "p1<p0", "p2<p1", **BARE)
    attempts = run.wait(PATIENCE).attempts
    assert len(attempts) == 3
    for number, attempt in enumerate(attempts):
        prompt = run.attempt_log(attempt.attempt_id).prompt
        assert (digest_of(prompt), f"Do p{number}." in prompt) == (attempt.prompt_digest, True)
        assert (f'packet="p{number - 1}"' in prompt) == (number > 0)


def test_task_events_are_sent_together_and_the_last_ones_before_the_worker_exits(fleet):
    worker, batches = fleet.start_worker(), []
    fleet.model.rules({"wait": "go"})
    with fleet.server.redis.pubsub(ignore_subscribe_messages=True) as events:
        events.psubscribe("/0.celeryev/task*")
        fleet.submit("a", "b", "c", **BARE)
        fleet.model.await_calls(3)
        worker.process.terminate()
        until(lambda: "Draining" in worker.log, "the drain")
        fleet.model.release("go")
        assert worker.process.wait(PATIENCE) == 0

        def all_succeeded():
            if message := events.get_message():
                body = json.loads(base64.b64decode(json.loads(message["data"])["body"]))
                batches.append([event["type"] for event in body])
            return sum(batch.count("task-succeeded") for batch in batches) == 3

        until(all_succeeded, "three events")
    assert any({"task-received", "task-started"} <= set(batch) for batch in batches)


def test_a_worker_ends_the_keepers_that_a_burst_left_idle(fleet):
    worker = psutil.Process(fleet.start_worker(slots=10).process.pid)
    fleet.model.rules({"wait": "go"})
    run = fleet.submit(*"abcdefghij", **BARE)
    fleet.model.await_calls(10)
    [guard] = worker.children()
    assert len(guard.children()) == 10
    fleet.model.release("go")
    run.wait(PATIENCE)
    until(lambda: len(guard.children()) == 4, "the keepers to end")
    assert fleet.run(*"abcdefghij", **BARE).status == "unverified"


def test_a_call_never_finds_what_an_earlier_one_left_in_its_folder(standing_fleet):
    standing_fleet.model.rules({"shell": "ls -A . ..; ls -ld .; touch mine ../mine; chmod 707 ."})
    run = standing_fleet.submit("a", "b<a", **BARE)
    second = run.attempt_log(run.wait(60).attempts[1].attempt_id).log
    assert ("empty" in second, "mine" in second, "drwx---rwx" in second) == (True, False, False)
