"""What the ledger makes of a store that is shared, moved, damaged or away."""

import os
import shutil
from unittest import mock

import pytest

from okstra_workers.jobs.reading import parse_job
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.retention import Retention
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.ledger.texts import DamagedText, MissingText
from okstra_workers.ledger.uploads import Upload
from okstra_workers.model.errors import OverLimit, StoreUnavailable
from okstra_workers.model.pins import Caller
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.usage import prune_runs
from okstra_workers.store.folder import FolderStore
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE

MB = 2**20


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def ledger(fleet, folder):
    return Ledger(fleet.url, StoreChoice(folder.as_uri()))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    for name in "abc":
        (tmp_path / "project" / name).write_bytes(os.urandom(MB))
    return str(tmp_path / "project")


def objects(folder):
    return sorted(folder.glob("*/*/*"), key=lambda path: -path.stat().st_size)


def put(ledger, data, caller=None):
    return Upload(ledger.database, caller or Caller()).put(data)


def test_whoever_has_only_redis_finds_the_workers_store(fleet, folder, project):
    fleet.start_worker(store_url=folder.as_uri())
    assert fleet.run("a", workspace=project, **BARE).status == "unverified"
    assert sum(path.stat().st_size for path in objects(folder)) > 3 * MB
    assert folder.stat().st_mode & 0o077 == 0


def test_a_submitter_cannot_give_a_fleet_a_store_that_its_workers_lack(fleet, folder, project):
    fleet.start_worker()
    with (
        fleet.submitter(store_url=folder.as_uri()) as client,
        pytest.raises(StoreUnavailable, match="no worker"),
    ):
        fleet.submit("a", client=client, workspace=project)
    assert fleet.run("a", workspace=project, **BARE).status == "unverified"


def test_what_redis_stored_is_still_read_once_there_is_a_store(fleet, ledger, folder):
    earlier = put(Ledger(fleet.url), data := os.urandom(MB))
    put(ledger, os.urandom(MB))
    assert (ledger.texts.chunk(earlier), len(objects(folder))) == (data, 1)


def test_another_folder_is_refused_until_the_files_are_moved_there(fleet, ledger, folder, tmp_path):
    digest = put(ledger, data := os.urandom(MB))
    moved = Ledger(fleet.url, StoreChoice((tmp_path / "moved").as_uri(), is_worker=True))
    with pytest.raises(StoreUnavailable, match="copy that folder"):
        put(moved, os.urandom(MB))
    folder.rename(tmp_path / "moved")
    for use in (lambda: put(ledger, os.urandom(MB)), lambda: ledger.texts.chunk(digest)):
        with pytest.raises(StoreUnavailable):
            use()
    with pytest.raises(StoreUnavailable, match="Mount it here"):
        ledger.texts.chunk(digest)
    assert not folder.exists()
    assert moved.texts.chunk(digest) == Ledger(fleet.url).texts.chunk(digest) == data


def test_two_ledgers_share_a_store_and_prune_only_their_own(fleet, ledger, folder):
    other = Ledger(fleet.url.removesuffix("0") + "1", StoreChoice(folder.as_uri()))
    digest = put(other, data := os.urandom(MB))
    with Upload(ledger.database, Caller()) as upload:
        upload.put(data)
    list(prune_runs(ledger, 0))
    assert (other.texts.chunk(digest), len(objects(folder))) == (data, 1)


@pytest.mark.parametrize("damage", ["flipped", "cut", "swapped"])
def test_a_damaged_object_is_found_by_its_digest_and_the_next_submission_mends_it(
    fleet, folder, project, damage
):
    with fleet.submitter(store_url=folder.as_uri()) as client:
        fleet.submit("a", client=client, workspace=project)
        path, other, *_ = objects(folder)
        data = path.read_bytes()
        flipped = data[:500] + bytes([data[500] ^ 1]) + data[501:]
        path.write_bytes({"flipped": flipped, "cut": data[:-9], "swapped": other.read_bytes()}[damage])
        with pytest.raises(DamagedText, match=path.stem):
            Ledger(fleet.url).texts.chunk(f"sha256:{path.stem}")
        assert [("corrupt_text" in breach, path.stem in breach) for breach in breaches(fleet.url)] == [
            (True, True)
        ]
        fleet.submit("a", client=client, workspace=project)
    assert breaches(fleet.url) == []


def test_a_damaged_key_is_mended_like_an_object(fleet, ledger):
    upload = Upload(Ledger(fleet.url).database, Caller())
    digest = upload.put(data := os.urandom(5000))
    fleet.server.redis.setrange(f"okstra:1:blob:{digest}", 100, b"damage")
    for _ in range(2):
        with pytest.raises(DamagedText):
            ledger.texts.chunk(digest)
    assert upload.missing([digest]) == [digest]
    put(ledger, data)
    assert (ledger.texts.chunk(digest), breaches(fleet.url)) == (data, [])


def test_the_embedded_folder_does_not_quietly_replace_a_configured_one(fleet, ledger, tmp_path):
    digest = put(ledger, data := os.urandom(MB))
    embedded = Ledger(fleet.url, StoreChoice((tmp_path / "own").as_uri(), is_private=True))
    with pytest.raises(StoreUnavailable, match="copy that folder"):
        embedded.texts.chunk(digest)
    assert ledger.texts.chunk(digest) == data


def test_one_missing_object_has_all_that_are_missing_stored_again(fleet, ledger, folder):
    upload = Upload(ledger.database, Caller())
    digests = [upload.put(os.urandom(MB)) for _ in range(4)]
    for path in objects(folder):
        if f"sha256:{path.stem}" != digests[-1]:
            path.unlink()
    with pytest.raises(MissingText, match="no longer stored"):
        ledger.texts.chunk(digests[0])
    assert upload.missing(digests) == digests[:-1]


def test_an_embedded_store_that_was_deleted_is_filled_again(fleet, project):
    config = fleet.config("alone", redis_url=None)
    for _ in range(2):
        done = fleet.cli("run", "--task", "Look.", "--workspace", project, config=config)
        assert done.returncode == 0, done.stderr
        for part in ("store", "workspaces"):
            shutil.rmtree(fleet.folder / "state-alone" / part)


def test_a_late_deletion_spares_the_same_content_written_again(ledger, folder):
    data, delete = os.urandom(MB), FolderStore.delete

    def late(store, name):
        put(ledger, data)
        delete(store, name)

    with mock.patch.object(FolderStore, "delete", late), Upload(ledger.database, Caller()) as upload:
        digest = upload.put(data)
    assert (ledger.texts.chunk(digest), len(objects(folder))) == (data, 1)


def test_an_object_whose_writer_stalled_is_deleted_and_then_written_again(fleet, ledger, folder):
    put(ledger, os.urandom(2000))
    redis, write, stalls = fleet.server.redis, FolderStore.put, [True]

    def stalling(store, name, data):
        write(store, name, data)
        list(prune_runs(ledger, 0))
        assert store.get(name) == data
        if stalls and stalls.pop():
            redis.zadd("okstra:1:discarded", {name: 0}, xx=True)
            assert Retention(ledger.database).delete_some_objects()

    with mock.patch.object(FolderStore, "put", stalling):
        digest = put(ledger, data := os.urandom(MB))
    assert (ledger.texts.chunk(digest), len(objects(folder))) == (data, 2)


def test_a_tenant_pays_once_for_what_its_runs_share_and_others_are_not_held_up(fleet, ledger, folder):
    acme, data = Caller(tenant="acme", token="ci", max_stored_mb=2.5), os.urandom(MB)
    for _ in range(5):
        put(ledger, data, acme)
    with pytest.raises(OverLimit, match=r"api\.tokens\.ci\.max_stored_mb"):
        ledger.files.put(acme, os.urandom(5 * MB))
    assert len(objects(folder)) == 1
    ledger.files.put(Caller(tenant="other", token="other"), os.urandom(5 * MB))
    assert breaches(fleet.url) == []
    fleet.server.redis.hincrby("okstra:1:stored", "acme", 1)
    assert ["'acme' is charged" in breach for breach in breaches(fleet.url)] == [True]


def test_a_tenants_many_small_jobs_leave_room_for_others(fleet, ledger):
    redis, job = fleet.server.redis, parse_job({"task": "Wait."})
    redis.config_set("maxmemory", 14 * MB)
    operations = DirectOperations(fleet.url)
    with pytest.raises(OverLimit, match="40% of Redis's memory"):
        for _ in range(2000):
            operations.as_caller(Caller(tenant="acme", token="ci")).submit(job)
    assert operations.as_caller(Caller(tenant="other", token="other")).submit(job)


def test_what_could_not_be_deleted_goes_with_the_next_prune(fleet, ledger, folder, project):
    with fleet.submitter(store_url=folder.as_uri()) as client:
        run = fleet.submit("a", client=client, workspace=project)
        run.cancel()
        run.wait(PATIENCE)
    away = mock.patch.object(FolderStore, "delete", side_effect=StoreUnavailable("Away."))
    with away, pytest.raises(StoreUnavailable):
        list(prune_runs(ledger, 0))
    assert (objects(folder) != [], breaches(fleet.url)) == (True, [])
    list(prune_runs(ledger, 0))
    assert objects(folder) == []


def test_a_refused_job_leaves_nothing_in_the_store(fleet, ledger, folder):
    acme = Caller(tenant="acme", token="ci", max_stored_mb=0.5)
    put(ledger, os.urandom(MB), acme)
    job = parse_job({"task": os.urandom(5000).hex()})
    with pytest.raises(OverLimit):
        DirectOperations(fleet.url).as_caller(acme).submit(job)
    assert len(objects(folder)) == 1


def test_a_spooled_result_of_a_pruned_run_is_not_stored_again(fleet, ledger, folder):
    fleet.model.rules({"packet": "a", "text": os.urandom(5000).hex()})
    worker = fleet.start_worker("w", store_url=folder.as_uri())
    fleet.run("a", **BARE)
    worker.stop()
    list(prune_runs(ledger, 0))
    fleet.model.rules()
    # A pending one is tried before the next worker decides any run.
    [spooled] = fleet.folder.glob("state-w/spool/*/committed/*.json")
    spooled.rename(spooled.parents[1] / "pending" / spooled.name)
    fleet.start_worker("w", store_url=folder.as_uri())
    assert fleet.run("b", **BARE).status == "unverified"
    assert fleet.server.redis.zcard("okstra:1:discarded") == 0


def test_an_object_that_cannot_be_deleted_holds_up_no_other(fleet, ledger, folder):
    with Upload(ledger.database, Caller()) as upload:
        for _ in range(3):
            upload.put(os.urandom(2000))
        stuck = min(objects(folder))
        stuck.unlink()
        stuck.mkdir()
    assert objects(folder) == [stuck]
    with pytest.raises(StoreUnavailable):
        list(prune_runs(ledger, 0))
    assert fleet.server.redis.zcard("okstra:1:discarded") == 1


def test_a_large_text_is_shown_from_memory_until_it_is_known_to_be_lost(ledger, folder):
    digest = put(ledger, (text := os.urandom(MB).hex()).encode())
    assert ledger.texts.read_to_show([digest]) == {digest: text}
    objects(folder)[0].unlink()
    assert ledger.texts.read_to_show([digest]) == {digest: text}
    assert ledger.texts.read_all([digest]) == {}
    assert ledger.texts.read_to_show([digest]) == {}
