import base64
import json
import subprocess
import sys
from pathlib import Path

import celery
import pytest

from okstra_workers.service.direct import DirectOperations
from okstra_workers.worker.producers import accept_job
from tests.support.fleet import BARE, PATIENCE, Server, packets, until

JOB = {"task": "The confidential task.", "packets": packets("a"), **BARE}
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(scope="module")
def send(_shared, tmp_path_factory):
    """Without `site`, and with every installed library but this package."""
    libraries = tmp_path_factory.mktemp("libraries")
    for entry in Path(celery.__file__).parents[1].iterdir():
        if "okstra" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    command = [sys.executable, "-S", "-P", Path(__file__).with_name("producer.py"), _shared.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={"PYTHONPATH": str(libraries)}, **pipes) as process:

        def send(**message):
            print(json.dumps(message), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield send


def test_the_task_is_the_run_and_its_trace_goes_on(fleet, send, collector):
    task_id, result = send(args=[JOB], headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    assert result == task_id
    assert fleet.client.run(task_id).wait(PATIENCE).status == "unverified"
    [(span, _)] = collector.await_spans(task_id, 1)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)


def test_a_repeated_message_makes_one_run(fleet, send):
    for message in ({"args": [json.dumps(JOB)]}, {"kwargs": {"job": JOB}}, {"args": [{"tsak": 1}]}):
        fleet.server.redis.delete("celery-task-meta-order.17")
        assert send(task_id="order.17", **message)[1] == "order.17"
    assert fleet.client.run("order.17").wait(PATIENCE).status == "unverified"
    assert len(fleet.model.calls(run="order.17")) == 1


@pytest.mark.parametrize(
    ("message", "reasons"),
    [
        ({"args": [{"tsak": "x", "priority": "now"}]}, ["tsak", "priority"]),
        ({"args": []}, ["one argument"]),
        ({"args": [JOB, 2]}, ["one argument"]),
        ({"kwargs": {"task": "x"}}, ["one argument"]),
        ({"args": [7]}, ["a map of fields"]),
        ({"args": [{"task": "\ud800\0", "\ud800": 1}]}, ["not valid"]),
        ({"args": [JOB | {"workspace": "."}]}, ["workspace.path"]),
        ({"args": [JOB | {"workspace": {"repo": "./repo"}}]}, ["workspace.repo"]),
        ({"args": [JOB | {"workspace": {"repo": "file:./repo"}}]}, ["workspace.repo"]),
        ({"args": [JOB | {"attachments": [{"path": "config-1.toml"}]}]}, ["attachments[0].path"]),
    ],
)
def test_a_bad_job_is_a_failed_run_with_its_reasons(fleet, send, message, reasons):
    task_id, result = send(**message)
    failure = fleet.client.run(result).receipt().failure
    assert (result, failure.code, failure.resumable) == (task_id, "job_invalid", False)
    assert all(reason in failure.message for reason in reasons), failure.message


@pytest.mark.parametrize("task_id", ["a b", "../up", "a:head", "é", "a\n", "x" * 129])
def test_an_id_that_cannot_be_a_runs_is_refused(fleet, send, task_id):
    before = [run.run_id for run in fleet.client.runs()]
    assert "cannot be a run's id" in send(args=[JOB], task_id=task_id)[1]
    assert [run.run_id for run in fleet.client.runs()] == before


def test_the_events_that_flower_shows_do_not_hold_the_job(fleet, send):
    seen = []
    with fleet.server.redis.pubsub() as events:
        events.psubscribe("/0.celeryev/task*")
        until(events.get_message)
        task_id, _ = send(args=[JOB])

        def succeeded():
            if message := events.get_message():
                seen.append(base64.b64decode(json.loads(message["data"])["body"]).decode())
            return any("task-succeeded" in body and f"'{task_id}'" in body for body in seen)

        until(succeeded)
    assert f"run={task_id}" in "".join(seen)
    assert "confidential" not in "".join(seen) + fleet.workers[0].log


def test_a_full_ledger_gives_a_failed_run(own_fleet):
    server = own_fleet.server.redis
    server.setrange("ballast", 20_000_000, "x")
    server.config_set("maxmemory", int(server.info("memory")["used_memory"] / 0.9))
    operations = DirectOperations(own_fleet.url)
    accept_job(operations, "late", [JOB], {}, None)
    assert "memory" in operations.summary("late").failure.message
    operations.close()


def test_a_message_is_kept_until_its_run_is_stored_through_an_outage(own_fleet, tmp_path):
    broker = Server(tmp_path / "broker")
    try:
        own_fleet.start_worker(broker_url=broker.url)
        own_fleet.server.kill()
        with celery.Celery(broker=broker.url, set_as_current=False) as app:
            task_id = app.send_task("okstra.submit", args=[JOB], queue="okstra.control").id
            active = until(lambda: next(iter((app.control.inspect(limit=1).active() or {0: []}).values())))
        assert ([task["id"] for task in active], broker.redis.hlen("unacked")) == ([task_id], 1)
        assert "confidential" not in str(active)
        own_fleet.server.start()
        own_fleet.model.await_calls(run=task_id)
        until(lambda: not broker.redis.hlen("unacked"), "the acknowledgement")
    finally:
        broker.kill()
