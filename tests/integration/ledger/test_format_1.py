"""What format 1 stored must open whole in every later version."""

import json

import pytest

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.archives import import_run, open_archive
from okstra_workers.service.usage import prune_runs
from tests.formats.keys import FIXTURES, contents
from tests.support.fleet import PATIENCE, until
from tests.unit.views.test_front_ends import page_from, text_of


def as_known(now, then):
    """Without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: as_known(now[name], then[name]) for name in then if name in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [as_known(*pair) for pair in zip(now, then, strict=True)]
    return now


def assert_opens(fleet, name):
    run, then = fleet.client.run(fleet.ids[name]), fleet.receipts[name]
    assert as_known(run.receipt().model_dump(mode="json"), then) == then
    for attempt in then["attempts"]:
        assert digest_of(run.attempt_log(attempt["attemptId"]).prompt) == attempt["promptDigest"]


def test_the_ledger_opens(stored):
    assert {run.run_id for run in stored.client.runs()} == set(stored.ids.values())
    for name in stored.ids.keys() - {"spooled"}:
        assert_opens(stored, name)


def test_the_archives_open(stored):
    stored.redis.flushall()
    for name in ("passed", "batch", "patch"):
        with open_archive(FIXTURES / f"{name}.zip") as archive:
            assert import_run(stored.ledger, archive)
        assert_opens(stored, name)


def test_a_worker_takes_up_its_runs_and_expires_bulk_and_prune_then_leaves_no_trace(stored):
    pending = stored.folder / "state-later/spool" / digest_of(stored.url)[-16:] / "pending"
    pending.mkdir(parents=True)
    for name, text in stored.spool.items():
        (pending / name).write_text(text)
    [dead] = stored.ledger.reads.worker_ids("")
    stored.start_worker("later", retention_days=1e-6)
    runs = {name: stored.client.run(stored.ids[name]) for name in ("resumable", "waiting", "spooled")}
    runs["spooled"].wait(PATIENCE)
    stored.ledger.moves("").leave(dead)  # sooner than the sweeper would
    runs["resumable"].resume()
    runs["waiting"].approve()
    assert [run.wait(PATIENCE).status for run in runs.values()] == ["passed", "passed", "unverified"]
    called = {call["packet"] for call in stored.model.calls(worker="later")}
    assert called
    assert called.isdisjoint({"a", "spooled"})
    until(lambda: not stored.redis.keys("okstra:1:run:*:bulk"), "the bulk to go")

    stored.workers[-1].stop()
    assert len(list(prune_runs(stored.ledger, 0))) == len(stored.ids)
    left = map(json.dumps, contents(stored.redis).items())
    assert not (named := [key for key in left if any(run in key for run in stored.ids.values())]), str(named)
    assert stored.redis.keys("okstra:1:blob*") == []


def test_its_results_are_taken_over(stored):
    stored.start_worker()
    receipt = stored.run("a", "sloppy<a", reuse=stored.ids["passed"])
    assert (receipt.status, receipt.attempts) == ("passed", [])


def test_nothing_is_begun_in_format_2_while_a_worker_of_format_1_lives(stored):
    [old] = stored.ledger.reads.worker_ids("")
    stored.redis.zadd("okstra:1:pulses", {old: (stored.redis.time()[0] + 3600) * 1000})
    for begin in (lambda: stored.submit("a"), stored.client.run(stored.ids["resumable"]).resume):
        with pytest.raises(InvalidInput, match="format 1, and workers of that release"):
            begin()
    worker = stored.start_worker(wait=False)
    assert (worker.process.wait(PATIENCE), "drain NAME" in worker.log) == (2, True)
    assert stored.cli("drain", old).returncode == 0
    assert stored.redis.get("okstra:format") == b"1"
    stored.ledger.moves("").leave(old)
    stored.submit("a")
    assert stored.redis.get("okstra:format") == b"2"


def test_its_runs_have_their_pages(stored):
    operations = stored.client._operations
    for name, run_id in stored.ids.items():
        page = text_of(page_from(operations, operations.summary(run_id)))
        assert "What was asked" in page and "Spent:" in page, name
