import json
from datetime import date

import pytest

from okstra_workers.jobs.reading import parse_job
from okstra_workers.ledger.moves import result_of
from okstra_workers.ledger.records import Report
from okstra_workers.ledger.retention import Retention
from okstra_workers.ledger.uploads import Upload
from okstra_workers.model.errors import Conflict
from okstra_workers.model.pins import Caller
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.usage import prune_runs, usage_since
from tests.formats.keys import contents

ENDED = {"passed", "rejected", "resumable", "batch", "patch", "reused"}


def usage(fleet):
    rows = usage_since(DirectOperations(fleet.url), fleet.ledger, date(2000, 1, 1))
    return sorted(json.dumps(row.model_dump(mode="json"), sort_keys=True) for row in rows)


def traces(fleet, run_id):
    return [key for key, value in contents(fleet.redis).items() if run_id in key + json.dumps(value)]


def remove(fleet, name):
    retention = Retention(fleet.ledger.database)
    assert retention.close(fleet.ids[name], retention.now_ms()) == "closed"
    retention.hide(fleet.ids[name])
    while retention.clear_some(fleet.ids[name]):
        pass


def test_the_command_lists_then_removes_ended_runs_and_usage_stays(stored):
    before, spent = contents(stored.redis), usage(stored)
    assert list(prune_runs(stored.ledger, 10**10)) == []
    listed = [run_id for run_id, _ in prune_runs(stored.ledger, 0, dry_run=True)]
    assert set(listed) == {stored.ids[name] for name in ENDED}
    assert contents(stored.redis) == before
    assert json.loads(stored.cli("prune", "--older-than", "0s", "--json").stdout)["pruned"] == listed
    assert [key for run_id in listed for key in traces(stored, run_id)] == []
    assert usage(stored) == spent
    assert stored.client.run(stored.ids["waiting"]).receipt().proposed_plan


def test_shared_content_and_waiting_uploads_stay(stored):
    log = stored.redis.srandmember(f"okstra:1:run:{stored.ids['patch']}:bulk").decode()
    content = stored.ledger.texts.chunk(log)
    upload = Upload(stored.ledger.database, Caller())
    upload.put(content)
    remove(stored, "passed")
    reused = stored.client.run(stored.ids["reused"]).receipt()
    assert reused.output == stored.receipts["passed"]["output"]
    assert all(packet.handoff for packet in reused.packets)
    stored.client.run(stored.ids["spooled"]).cancel()
    list(prune_runs(stored.ledger, 0))
    assert stored.ledger.texts.chunk(log) == content
    upload.release()
    assert not stored.redis.exists(f"okstra:1:blob:{log}")


@pytest.mark.parametrize("hidden", [False, True])
def test_an_interrupted_prune_refuses_a_resume_and_is_finished_by_the_next(stored, hidden):
    retention, run = Retention(stored.ledger.database), stored.client.run(stored.ids["resumable"])
    retention.close(run.run_id, retention.now_ms())
    with pytest.raises(Conflict, match="being pruned"):
        run.resume()
    if hidden:
        retention.hide(run.run_id)
    assert list(prune_runs(stored.ledger, 10**10)) == [(run.run_id, True)]
    assert traces(stored, run.run_id) == []


def test_a_run_stays_while_it_holds_a_slot_and_a_replay_does_not_bring_it_back(stored):
    run_id, moves = stored.ids["spooled"], stored.ledger.moves("")
    [report] = map(Report.model_validate_json, stored.spool.values())
    stored.client.run(run_id).cancel()
    assert (run_id, False) in list(prune_runs(stored.ledger, 0))
    assert moves.finish(report, result_of(report), None)
    assert list(prune_runs(stored.ledger, 0)) == [(run_id, True)]
    assert moves.finish(report, result_of(report), None) is None
    assert traces(stored, run_id) == []


def test_an_idempotency_key_and_a_pending_webhook_go_with_their_run(stored):
    job = parse_job({"task": "Wait.", "callbackUrl": "http://127.0.0.1:9/hook"})
    run = stored.client.submit(job, idempotency_key="once")
    run.cancel()
    assert any(key.endswith("scope::webhooks") for key in traces(stored, run.run_id))
    list(prune_runs(stored.ledger, 0))
    assert traces(stored, run.run_id) == []


def test_bulk_goes_once_due_but_never_that_of_a_resumable_run(stored):
    retention = Retention(stored.ledger.database)
    assert not retention.drop_some_bulk(10**10)
    while retention.drop_some_bulk(0):
        pass
    holders = {key.decode().split(":")[3] for key in stored.redis.keys("okstra:1:run:*:bulk")}
    assert holders - {stored.ids["waiting"]} == {stored.ids["resumable"]}
    assert stored.client.run(stored.ids["patch"]).receipt().patch == stored.receipts["patch"]["patch"]
