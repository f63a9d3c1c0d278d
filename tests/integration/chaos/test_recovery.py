"""One fault at a time, at a chosen moment, on real processes."""

import os
import shutil
import signal
import time

import pytest
from celery import Celery
from kombu.exceptions import OperationalError

from okstra_workers.config.settings import Settings
from okstra_workers.model.base import digest_of
from okstra_workers.worker.celery.app import create_app
from okstra_workers.worker.celery.dispatch import ADJUDICATE_TASK
from tests.chaos.judge import leftovers
from tests.chaos.proxy import CALLBACK_MESSAGE, SCRIPTS, STEP_MESSAGE
from tests.support.fleet import PATIENCE, is_running, until

BARE = {"synthesize": False, "verify": False}
LEASE = 2
SHORT = {"lease_seconds": LEASE}


def start(fleet, *names, **settings):
    workers = {name: fleet.start_worker(name, wait=False, **settings) for name in names}
    for worker in workers.values():
        fleet.await_worker(worker)
    return workers


def history(receipt):
    return [(attempt.worker_name, attempt.status, attempt.error_class) for attempt in receipt.attempts]


def spooled(fleet, part):
    return list(fleet.folder.glob(f"state-*/spool/*/{part}/*.json"))


def assert_each_call_was_made_once(fleet, run, count):
    receipt = run.wait(PATIENCE)
    assert receipt.status in ("passed", "unverified")
    assert [call["nth"] for call in fleet.model.calls()] == [1] * count
    assert [attempt.status for attempt in receipt.attempts] == ["completed"] * count
    assert receipt.usage.input_tokens == 100 * count
    until(lambda: not leftovers(fleet), "nothing to be left over")


def test_a_killed_workers_step_runs_elsewhere_its_cli_dies_and_its_queue_goes(fleet):
    workers = start(fleet, "w1", "w2", limits=SHORT)
    fleet.model.rules({"nth": 1, "wait": "never"})
    run = fleet.submit("a", **BARE)
    [call] = fleet.model.await_calls()
    [queue] = [f"okstra.worker.{w.worker_id}" for w in fleet.client.workers() if w.name == call["worker"]]
    workers.pop(call["worker"]).kill()
    until(lambda: not is_running(call["pid"]), "the CLI to die")
    fleet.server.redis.lpush(queue, "a message that it never took")
    [other] = workers
    expected = [(call["worker"], "failed", "worker_lost"), (other, "completed", None)]
    assert history(run.wait(PATIENCE)) == expected
    until(lambda: not leftovers(fleet), "nothing to be left over")
    fleet.server.redis.lpush(queue, "a message from a sender that was stopped")
    until(lambda: not fleet.server.redis.exists(queue), "the queue to go again")


@pytest.mark.parametrize("heir", ["neighbour", "successor"])
def test_a_result_that_was_spooled_is_delivered_for_its_dead_worker(fleet, proxy, heir):
    folder = {"state_dir": str(fleet.folder / "state-shared")}
    worker = fleet.start_worker("w1", redis_url=proxy.url, **folder)
    fleet.model.rules({"wait": "go"})
    run = fleet.submit("a", **BARE)
    fleet.model.await_calls()
    if heir == "neighbour":
        fleet.start_worker("w2", redis_url=proxy.url, **folder)
    finish = proxy.trap("refuse", SCRIPTS["finish"])
    fleet.model.release("go")
    assert finish.sprung.wait(PATIENCE)
    worker.kill()
    proxy.disarm()
    if heir == "successor":
        fleet.start_worker("w2", redis_url=proxy.url, **folder)
    assert_each_call_was_made_once(fleet, run, 1)


def test_the_sweeper_advances_a_run_whose_worker_died_after_finish(fleet, proxy):
    worker = fleet.start_worker("w1", redis_url=proxy.url, limits=SHORT)
    fleet.model.rules({"packet": "a", "wait": "go"})
    run = fleet.submit("a")
    fleet.model.await_calls()
    advance = proxy.trap("refuse", SCRIPTS["advance"])
    fleet.model.release("go")
    assert advance.sprung.wait(PATIENCE)
    worker.kill()
    assert (history(run.receipt()), run.summary().running) == ([("w1", "completed", None)], [])
    fleet.start_worker("w2", limits=SHORT)
    assert_each_call_was_made_once(fleet, run, 3)


def test_a_worker_that_comes_back_does_not_begin_a_call_that_another_has_begun(fleet, proxy):
    late = fleet.start_worker("w1", redis_url=proxy.url, limits=SHORT)
    prompt = proxy.trap("refuse", SCRIPTS["prompt"])
    fleet.model.rules({"wait": "go"})
    run = fleet.submit("a", **BARE)
    assert prompt.sprung.wait(PATIENCE)
    late.signal(signal.SIGSTOP)
    fleet.start_worker("w2", limits=SHORT)
    fleet.model.await_calls()
    late.signal(signal.SIGCONT)
    until(lambda: len(run.summary().running) == 2, "its attempt to be back")
    proxy.disarm()
    until(lambda: len(run.summary().running) == 1 or len(fleet.model.calls()) == 2)
    fleet.model.release("go")
    assert [attempt.status for attempt in run.wait(PATIENCE).attempts] == ["cancelled", "completed"]
    assert [call["worker"] for call in fleet.model.calls()] == ["w2"]


def test_lost_and_duplicated_messages_and_a_lost_callback_change_nothing(fleet, proxy):
    fleet.start_worker(redis_url=proxy.url)
    traps = [
        proxy.trap("drop", STEP_MESSAGE),
        *(proxy.trap("duplicate", STEP_MESSAGE) for _ in ("a", "synthesis", "verify")),
        proxy.trap("drop", CALLBACK_MESSAGE),
        *(proxy.trap("cut", pattern) for pattern in (SCRIPTS["claim"], SCRIPTS["prompt"])),
    ]
    assert_each_call_was_made_once(fleet, fleet.submit("a"), 3)
    assert all(trap.sprung.is_set() for trap in traps)


def test_a_heartbeat_that_gets_no_reply_does_not_cost_the_lease(fleet, proxy):
    fleet.start_worker(redis_url=proxy.url, limits={"lease_seconds": 3})
    fleet.model.rules({"wait": "go"})
    run = fleet.submit("a", **BARE)
    fleet.model.await_calls()
    for action in ("mute", "watch"):
        assert proxy.trap(action, SCRIPTS["heartbeat"]).sprung.wait(PATIENCE)
    fleet.model.release("go")
    assert_each_call_was_made_once(fleet, run, 1)
    assert [event.type for event in run.read_events()].count("attempt_finished") == 1


def test_a_new_worker_keeps_its_lease_however_long_its_spool_takes_to_read(fleet, proxy):
    pending = fleet.folder / "state-w1" / "spool" / digest_of(proxy.url)[-16:] / "pending"
    pending.mkdir(parents=True)
    os.mkfifo(pending / "attempt.run.json")
    fleet.start_worker("w1", redis_url=proxy.url, limits=SHORT)
    with (pending / "attempt.run.json").open("w"):  # opens once the worker is reading it
        assert proxy.trap("watch", SCRIPTS["heartbeat"]).sprung.wait(PATIENCE)


@pytest.mark.parametrize("outage", ["restart", "freeze"])
def test_an_outage_longer_than_the_lease_repeats_no_call(fleet, outage):
    start(fleet, "w1", "w2", limits=SHORT)
    fleet.model.rules({"packet": ["a", "b"], "wait": "during"}, {"packet": ["c", "d"], "wait": "after"})
    run = fleet.submit("a", "b", "c", "d", "next<a,b", **BARE)
    fleet.model.await_calls(4)
    if outage == "restart":
        fleet.server.kill()
    else:
        fleet.server.process.send_signal(signal.SIGSTOP)
    fleet.model.release("during")
    until(lambda: len(spooled(fleet, "pending")) == 2, "the results to be on disk")
    time.sleep(LEASE * 1.2)  # the fault's own length
    if outage == "restart":
        fleet.server.start()
    else:
        fleet.server.process.send_signal(signal.SIGCONT)
    fleet.model.await_calls(packet="next")
    fleet.model.release("after")
    assert_each_call_was_made_once(fleet, run, 5)


def test_a_server_that_lost_its_last_writes_gets_results_and_running_calls_back(fleet, tmp_path):
    for name in ("w1", "w2"):
        fleet.start_worker(name, slots=1, models={name: fleet.model.settings()})
    places = {"a": "w1", "queued": "w1", "b": "w2", "c": "w1", "running": "w2"}
    needs = {"b": ["a"], "c": ["b"], "running": ["c"]}
    specs = [
        {"packetId": n, "objective": "Do.", "model": w, "needs": needs.get(n, [])} for n, w in places.items()
    ]
    fleet.model.rules({"packet": "a", "wait": "copied"}, {"packet": "running", "wait": "restored"})
    run = fleet.submit(*specs, **BARE)
    fleet.model.await_calls(packet="a")
    shutil.copytree(fleet.server.folder, tmp_path / "earlier")
    fleet.model.release("copied")
    fleet.model.await_calls(5)
    until(lambda: len(spooled(fleet, "committed")) == 4, "the results to be committed")
    fleet.server.kill()
    shutil.copytree(tmp_path / "earlier", fleet.server.folder, dirs_exist_ok=True)
    fleet.server.start()
    until(lambda: [call.packet_id for call in run.summary().running] == ["running"], "the call to be back")
    fleet.model.release("restored")
    assert_each_call_was_made_once(fleet, run, 5)


def test_a_running_call_is_not_made_again_when_the_result_before_it_comes_back_late(fleet, tmp_path):
    late, _ = (fleet.start_worker(name, models={name: fleet.model.settings()}) for name in ("w1", "w2"))
    first = {"packetId": "a", "objective": "Do.", "model": "w1"}
    second = {"packetId": "running", "objective": "Do.", "model": "w2", "needs": ["a"]}
    fleet.model.rules({"packet": "a", "wait": "copied"}, {"packet": "running", "wait": "restored"})
    run = fleet.submit(first, second, **BARE)
    fleet.model.await_calls(packet="a")
    shutil.copytree(fleet.server.folder, tmp_path / "earlier")
    fleet.model.release("copied")
    fleet.model.await_calls(packet="running")
    until(lambda: spooled(fleet, "committed"), "the result to be committed")
    late.process.send_signal(signal.SIGSTOP)
    fleet.server.kill()
    shutil.copytree(tmp_path / "earlier", fleet.server.folder, dirs_exist_ok=True)
    fleet.server.start()
    fleet.run(first | {"packetId": "other", "model": "w2"}, **BARE)  # So w2 starts calls again.
    late.process.send_signal(signal.SIGCONT)
    until(lambda: "running" in [call.packet_id for call in run.summary().running], "the call to be back")
    fleet.model.release("restored")
    assert [attempt.status for attempt in run.wait(PATIENCE).attempts] == ["completed"] * 2
    assert len(fleet.model.calls(packet="running")) == 1


def test_a_worker_that_holds_an_unacknowledged_message_outlives_a_restart(fleet):
    worker = fleet.start_worker()
    with Celery(broker=fleet.url, set_as_current=False) as app:
        app.send_task(ADJUDICATE_TASK, ["none"], queue="okstra.control", countdown=3600)
    until(lambda: fleet.server.redis.hlen("unacked"), "the worker to hold the message")
    fleet.server.kill()
    fleet.server.start()
    run = fleet.submit("a", **BARE)
    until(lambda: worker.process.poll() is not None or run.summary().finished_at)
    assert worker.process.poll() is None, worker.log


def test_a_worker_tries_the_broker_again_after_a_second(fleet):
    fleet.server.kill()
    waits = []
    with create_app(Settings(redis_url=fleet.url)) as app, pytest.raises(OperationalError):
        app.connection_for_read().ensure_connection(lambda _, wait: waits.append(wait), 1)
    assert waits == [1]
