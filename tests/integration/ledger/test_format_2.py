"""What format 2 stored must open whole in every later version."""

import pytest

from okstra_workers.model.base import digest_of
from okstra_workers.service.archives import import_run, open_archive
from tests.integration.ledger.test_format_1 import assert_opens
from tests.integration.ledger.test_packet_lists import counts
from tests.support.auditing import breaches
from tests.support.fleet import PATIENCE
from tests.unit.views.test_front_ends import page_from, text_of

pytestmark = pytest.mark.parametrize("stored", [2], indirect=True)


def assert_later_kinds_open(stored):
    long, evaluation = (stored.client.run(stored.ids[name]) for name in ("long", "evaluation"))
    attempt = long.receipt().attempts[0].attempt_id
    assert f"{5000:064}" in long.attempt_stream(attempt)
    assert f"{1:064}" in "".join(entry.body for entry in long.transcript(attempt, after=0).entries)
    assert [row.outcome for row in evaluation.evaluation().runs] == ["solved"]


def test_the_ledger_opens(stored):
    operations = stored.client._operations
    for name in stored.ids.keys() - {"spooled"}:
        assert_opens(stored, name)
        assert "What was asked" in text_of(page_from(operations, operations.summary(stored.ids[name])))
    assert_later_kinds_open(stored)
    assert counts(stored.client.run(stored.ids["large"])) == {"completed": 1, "cancelled": 1, "not_run": 100}
    assert stored.redis.keys("okstra:1:object:*")
    assert "+half" in stored.client.run(stored.ids["checkpoint"]).diff().patch
    assert [run.run_id for run in stored.client.runs(needs_person=True)] == [stored.ids["waiting"]]
    assert breaches(stored.url) == []


def test_the_archives_open(stored):
    stored.redis.flushall()
    for path in stored.fixtures.glob("*.zip"):
        with open_archive(path) as archive:
            assert import_run(stored.ledger, archive)
        assert_opens(stored, path.stem)
    assert_later_kinds_open(stored)


def test_a_worker_takes_up_its_runs(stored):
    pending = stored.folder / "state-second/spool" / digest_of(stored.url)[-16:] / "pending"
    pending.mkdir(parents=True)
    for name, text in stored.spool.items():
        (pending / name).write_text(text)
    [dead] = stored.ledger.reads.worker_ids("")
    stored.start_worker("second")
    runs = {name: stored.client.run(stored.ids[name]) for name in ("resumable", "waiting", "spooled")}
    runs["spooled"].wait(PATIENCE)
    stored.ledger.moves("").leave(dead)
    runs["resumable"].resume()
    runs["waiting"].approve()
    assert [run.wait(PATIENCE).status for run in runs.values()] == ["passed", "passed", "unverified"]
    assert {call["packet"] for call in stored.model.calls(worker="second")}.isdisjoint({"a", "spooled"})
