"""A store that is away loses nothing, and repeats nothing."""

import os

import pytest

from okstra_workers.ledger.database import PREFIX
from okstra_workers.model.base import digest_of
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, await_status, until
from tests.support.seaweed import Seaweed

LONG = os.urandom(4000).hex()


class Folder:
    def __init__(self, path):
        self.path, self.url = path, path.as_uri()

    def freeze(self):
        self.path.rename(f"{self.path}-away")

    def thaw(self):
        os.rename(f"{self.path}-away", self.path)  # noqa: PTH104


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "store")


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.soak)])
def store(request, tmp_path):
    if request.param == "folder":
        yield Folder(tmp_path / "store")
    else:
        yield (server := Seaweed(tmp_path / "s3"))
        server.close()


def with_a_waiting_result(fleet, store):
    fleet.model.rules({"packet": "a", "wait": "go", "text": LONG})
    run = fleet.submit("a", "b<a", client=fleet.submitter(store_url=store.url), **BARE)
    fleet.model.await_calls()
    store.freeze()
    fleet.model.release("go")
    assert "the store, to take a finished result" in await_status(run, "waiting").waiting_for
    return run


def assert_nothing_was_repeated(fleet, run):
    receipt = run.wait(PATIENCE)
    assert [call["packet"] for call in fleet.model.calls()] == ["a", "b"]
    assert (receipt.packets[0].handoff, receipt.usage.input_tokens) == (LONG, 200)


def test_a_result_waits_for_the_store_while_its_run_is_cancelled_and_resumed(fleet, store):
    worker = fleet.start_worker(store_url=store.url)
    run = with_a_waiting_result(fleet, store)
    assert "store" in fleet.client.workers()[0].out
    shown = fleet.cli("status", run.run_id, config=fleet.config(store_url=store.url))
    assert (shown.returncode, "to take a finished result" in " ".join(shown.stdout.split())) == (0, True)
    assert "waits for the store" in worker.log
    run.cancel()
    await_status(run, "cancelled")
    store.thaw()
    run.resume()
    assert_nothing_was_repeated(fleet, run)


def test_a_dead_workers_result_keeps_its_step_from_a_worker_that_is_back_sooner(fleet, folder):
    settings = {"store_url": folder.url, "limits": {"lease_seconds": 1}}
    worker = fleet.start_worker("w1", **settings)
    run = with_a_waiting_result(fleet, folder)
    worker.kill()
    late = Folder(folder.path.with_name("mounted-later"))
    fleet.start_worker("w1", **settings | {"store_url": late.url})
    until(lambda: not run.summary().running, "the dead worker's lease to end")
    folder.thaw()
    fleet.start_worker("w2", **settings)
    until(lambda: fleet.server.redis.zcard(f"{PREFIX}scope::delayed"), "the step to be refused to w2")
    late.path.symlink_to(folder.path)
    assert_nothing_was_repeated(fleet, run)
    assert breaches(fleet.url) == []


def test_a_worker_that_alone_lacks_the_store_pays_for_nothing_and_holds_no_step(fleet, folder):
    folder.path.mkdir()
    (own := Folder(folder.path.with_name("mounted"))).path.symlink_to(folder.path)
    fleet.start_worker("cut-off", store_url=own.url)
    fleet.start_worker("healthy", slots=1, store_url=folder.url)
    own.freeze()
    receipt = fleet.run("a", "b", "c", task="Long. " * 500, **BARE)
    assert [(each.worker_name, each.status) for each in receipt.attempts] == [("healthy", "completed")] * 3
    assert {worker.name for worker in fleet.client.workers() if worker.out} == {"cut-off"}
    own.thaw()
    until(lambda: not any(worker.out for worker in fleet.client.workers()), "it to come back")
    assert breaches(fleet.url) == []


def test_a_damaged_input_stops_the_run_until_it_is_restored(fleet, folder):
    fleet.start_worker(store_url=folder.url)
    fleet.model.rules({"packet": "a", "wait": "go", "text": LONG})
    run = fleet.submit("a", "b<a", **BARE)
    fleet.model.await_calls()
    fleet.workers[0].signal(15)  # Its successor has nothing cached.
    until(lambda: fleet.client.workers()[0].draining)
    fleet.model.release("go")
    fleet.workers[0].process.wait(PATIENCE)
    name = fleet.server.redis.hget(f"{PREFIX}objects", digest_of(LONG)).split()[0].decode()
    [handoff] = folder.path.glob(f"*/{name}")
    sound = handoff.read_bytes()
    handoff.write_bytes(sound[:-100])
    fleet.start_worker(store_url=folder.url)
    failure = await_status(run, "failed").failure
    assert (failure.code, failure.resumable, "is damaged" in failure.message) == ("data_lost", True, True)
    handoff.write_bytes(sound)
    run.resume()
    assert_nothing_was_repeated(fleet, run)
