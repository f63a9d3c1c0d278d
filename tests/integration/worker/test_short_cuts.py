"""What is left off a step's path for speed."""

import base64
import json
import re
from contextlib import contextmanager

import psutil
import pytest

from okstra_workers.ledger import store
from okstra_workers.model.base import digest_of
from tests.support.fleet import BARE, PATIENCE, until


@contextmanager
def commands_to(fleet):
    """Afterwards, the list holds each command with its client's type."""
    commands = []
    with fleet.server.redis.monitor() as monitor:
        yield commands
        fleet.server.redis.echo("the-end")
        while "the-end" not in (seen := monitor.next_command())["command"]:
            commands.append((seen["client_type"], seen["command"]))


def test_a_steps_message_goes_with_its_reservation_and_is_neither_recorded_nor_acknowledged(fleet):
    fleet.start_worker()
    with commands_to(fleet) as commands:
        fleet.run("a", "b", **BARE)
    assert [sender for sender, command in commands if command.startswith("LPUSH okstra.worker.")] == [
        "lua"
    ] * 2
    assert [command for _, command in commands if command.startswith(("HSET unacked", "HDEL unacked"))] == []


def test_a_packet_that_follows_on_one_worker_is_claimed_with_its_exact_prompt(fleet):
    fleet.start_worker()
    with commands_to(fleet) as commands:
        run = fleet.submit("p0", *(f"p{n + 1}<p{n}" for n in range(12)), **BARE)
        attempts = run.wait(PATIENCE).attempts
    assert any(re.search(r'"prompt":"[^{]*"claimant"', command) for _, command in commands)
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


@pytest.mark.parametrize("script", sorted(path.stem for path in store._LUA.glob("*.lua")))
def test_a_script_keeps_every_function_of_the_library_that_it_uses(script):
    def defined_in(source):
        return set(re.findall(r"^local function (\w+)", source, re.MULTILINE))

    library = defined_in("\n".join(path.read_text() for path in store._LUA.glob("lib/*.lua")))
    source = store._script(script)[1]
    code = re.sub(r"--.*|'[^'\n]*'|\"[^\"\n]*\"", " ", source)
    assert set(re.findall(r"\w+", code)) & library <= defined_in(source) & library < library


def test_a_call_never_finds_what_an_earlier_one_left_in_its_folder(standing_fleet):
    standing_fleet.model.rules({"shell": "ls -A . ..; ls -ld .; touch mine ../mine; chmod 707 ."})
    run = standing_fleet.submit("a", "b<a", **BARE)
    second = run.attempt_log(run.wait(60).attempts[1].attempt_id).log
    assert ("empty" in second, "mine" in second, "drwx---rwx" in second) == (True, False, False)
