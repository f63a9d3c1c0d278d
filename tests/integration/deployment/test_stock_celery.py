import json
import signal

import pytest

from okstra_workers.ledger.database import FORMAT, FORMAT_KEY
from tests.integration.deployment.parts import CELERY, celery
from tests.support.fleet import PATIENCE, until

STOCK = [*CELERY, "worker", "-c", "2", "-n", "celery@stock"]


def test_its_worker_has_the_slots_asked_for_answers_inspection_and_drains_on_sigterm(fleet):
    worker = fleet.start_worker(command=STOCK)
    fleet.model.rules({"stage": "packet", "wait": "go"})
    run = fleet.submit("a", "b", "c")
    fleet.model.await_calls(2)

    assert [(live.name, live.slots, live.busy) for live in fleet.client.workers()] == [("stock", 2, 2)]
    asking = ("-d", "celery@stock", "-t", "30")
    assert "1 node online" in celery(fleet, "status", *asking)
    assert len(json.loads(celery(fleet, "inspect", "active", "--json", *asking))["celery@stock"]) == 2

    worker.signal(signal.SIGTERM)
    until(lambda: fleet.client.workers()[0].draining, "the drain")
    fleet.model.release("go")
    assert worker.process.wait(PATIENCE) == 0
    assert [attempt.status for attempt in run.receipt().attempts] == ["completed"] * 2
    assert fleet.client.workers() == []


def test_its_worker_does_a_whole_run_and_is_drained_by_name(fleet):
    worker = fleet.start_worker(command=STOCK, prefix=["env", "CELERY_BROKER_URL=memory://"])
    assert fleet.run("a", "b<a").status == "passed"
    assert fleet.server.redis.exists("_kombu.binding.celery.pidbox"), "another application's broker was used"
    fleet.client.drain("stock")
    assert worker.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("command", [None, STOCK], ids=["ours", "stock"])
def test_a_worker_refuses_a_newer_ledger_while_running_and_at_start(fleet, command):
    running = fleet.start_worker(command=command)
    fleet.server.redis.set(FORMAT_KEY, FORMAT + 1)
    starting = fleet.start_worker(command=command, wait=False)
    for worker in (running, starting):
        assert worker.process.wait(PATIENCE) == 2
        assert f"The ledger is in format {FORMAT + 1}" in worker.log
