"""A run's packets by status and by name. Every list must agree with the receipt."""

import json
from collections import Counter

import pytest

from okstra_workers.ledger.database import run_key
from okstra_workers.ledger.records import Report
from okstra_workers.model.calls import CallResult, Usage
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.packet_lists import FAILURES_FIRST
from okstra_workers.rules.pages import PAGE_STEPS
from okstra_workers.service import packet_lists
from okstra_workers.service.archives import export_run, import_run, open_archive
from okstra_workers.service.usage import prune_runs
from tests.formats.keys import FIXTURES
from tests.support.auditing import breaches
from tests.support.fleet import BARE
from tests.support.played_worker import HANDOFF
from tests.unit.views.test_front_ends import page_from
from tests.unit.views.test_outcome import findings

LARGE = 2 * PAGE_STEPS + 30


def batch(played, count=LARGE, **job):
    items = [{"name": f"n{number}", "team": f"Équipe {number % 7}"} for number in range(count)]
    return played.fleet.submit("a", forEach={"items": items}, **BARE | job)


def counts(run):
    """Also checks them, and each way to list the packets, against the receipt."""
    every = run.receipt().packets
    assert [packet.number for packet in every] == list(range(1, len(every) + 1))
    assert run.packets() == every
    assert run.packets(failures_first=True) == sorted(every, key=lambda p: FAILURES_FIRST.index(p.status))
    found = run._operations.packets(run.run_id, limit=1, failures_first=True).counts
    assert found == Counter(packet.status for packet in every)
    for status in found:
        assert run.packets(status=status) == [packet for packet in every if packet.status == status]
    summary = run.summary()
    assert (summary.packets_completed, summary.packets_failed) == (
        found.get("completed", 0),
        found.get("failed", 0),
    )
    return found


def one_passes_and_one_fails(played):
    """Gives the calls that are then left running."""
    passes, fails, *running = played.calls()
    played.finish(passes)
    played.finish(fails, error="refusal")
    played.sweep()
    return running


def test_a_batch_is_listed_before_it_starts_while_it_runs_and_after_a_cancel_and_a_resume(played):
    run = batch(played, maxParallel=4)
    assert counts(run) == {"pending": LARGE}
    running = one_passes_and_one_fails(played) + played.calls()
    assert counts(run) == {"failed": 1, "running": 4, "pending": LARGE - 6, "completed": 1}

    run.cancel()
    assert counts(run) == {"failed": 1, "cancelled": 4, "not_run": LARGE - 6, "completed": 1}
    assert {item.run_id for item in run.packets(status="cancelled")} == {call.ticket.run for call in running}
    for call in running:
        played.finish(call, error="cancelled")
    run.resume()
    assert counts(run) == {"pending": LARGE - 1, "completed": 1}
    assert b"?" not in played.fleet.server.redis.get(run_key(run.run_id, "marks"))  # so none must be read


def test_an_item_that_the_budget_had_no_room_for_has_not_failed(played):
    run = batch(played, maxParallel=1, budget={"usd": 1})
    (call,) = played.calls()
    dear = CallResult(text=HANDOFF, usage=Usage(output_tokens=1, cost_usd=2))
    played.coordinator.follow_up(
        played.coordinator.commit(Report(ticket=call.ticket, result=dear), call.work)
    )
    assert (played.calls(), played.calls(), run.summary().failure.code) == ([], [], "budget_exceeded")
    assert counts(run) == {"not_run": LARGE - 1, "completed": 1}
    run.resume(budget_usd=100)
    played.finish(*played.calls(), error="refusal")
    played.sweep()
    assert counts(run)["failed"] == 1


def test_reused_packets_are_counted_and_the_audit_finds_a_wrong_mark(played):
    plan = ["a", "b", "slow", *(f"p{number}<slow" for number in range(LARGE))]
    first = played.fleet.submit(*plan, **BARE)
    *done, slow = played.calls()
    for call in done:
        played.finish(call)
    first.cancel()
    played.finish(slow, error="cancelled")
    run = played.fleet.submit(*plan, reuse=first.run_id, **BARE)
    played.calls()
    assert counts(run) == {"running": 1, "pending": LARGE, "completed": 2}

    key, redis = run_key(run.run_id, "marks"), played.fleet.server.redis
    kept = redis.get(key)
    redis.set(key, kept.replace(b"?", b"c"))
    (breach,) = breaches(played.fleet.url)
    assert "packet:slow#1 is running, but" in breach
    redis.set(key, kept)


def test_a_batch_that_began_with_no_marks_is_listed_as_it_gains_some(played):
    run = batch(played, maxParallel=4)
    running = one_passes_and_one_fails(played)
    played.fleet.server.redis.delete(run_key(run.run_id, "marks"))  # as in format 1
    played.finish(running[0])
    played.calls()
    assert counts(run) == {"failed": 1, "running": 4, "pending": LARGE - 7, "completed": 2}


def test_items_that_were_opened_ahead_of_a_free_slot_have_not_begun(played):
    run = batch(played, 40)
    calls = len(played.calls())
    assert sum(bool(item.run_id) for item in run.packets()) >= calls
    assert counts(run) == {"running": calls, "pending": 40 - calls}
    run.cancel()
    assert counts(run) == {"cancelled": calls, "not_run": 40 - calls}


def test_only_the_page_and_the_packets_at_work_are_read_also_of_an_archive(played, monkeypatch, tmp_path):
    run = batch(played, maxParallel=4)
    running = one_passes_and_one_fails(played)
    run.cancel()
    for call in running:
        played.finish(call, error="cancelled")
    expected, read, packets_at = counts(run), [], packet_lists.packets_at
    key, redis = run_key(run.run_id, "marks"), played.fleet.server.redis
    kept = redis.get(key)
    assert kept.startswith(b"cfrr")

    with monkeypatch.context() as patched:
        patched.setattr(packet_lists, "packets_at", lambda *args: read.extend(args[2]) or packets_at(*args))
        assert [item.status for item in run.packets(failures_first=True, limit=2)] == ["failed", "cancelled"]
    assert len(read) < 10

    redis.delete(key)  # as in format 1
    assert counts(run) == expected
    redis.set(key, kept)

    export_run(played.ledger, run.run_id, tmp_path / "run.zip")
    assert list(prune_runs(played.ledger, 0))
    assert not redis.exists(key)
    with open_archive(tmp_path / "run.zip") as archive:
        import_run(played.ledger, archive)
    assert (redis.get(key), counts(run)) == (kept, expected)


def test_a_search_finds_words_of_any_value_also_in_items_that_are_not_made_yet(played):
    run = batch(played, maxParallel=4)

    def found(search, **more):
        return [item.packet_id for item in run.packets(search=search, **more)]

    for _ in ("queued", "started"):
        assert found("N22") == ["n22", *(f"n22{digit}" for digit in range(10))]
        assert found("n22 éQUIPE  5") == ["n222", "n225", "n229"]
        assert found("name") == found("n.*") == []
        if run.summary().status == "queued":
            one_passes_and_one_fails(played)
    assert found("n1", status="failed") == ["n1"]
    assert run._operations.packets(run.run_id, search="n0").counts == {"completed": 1}
    with pytest.raises(InvalidInput, match="Use one of: failed"):
        run.packets(status="broken")
    with pytest.raises(InvalidInput, match="limit must be 1 or more"):
        run.packets(limit=-1)


def test_a_search_finds_an_item_by_its_number_only_where_that_is_its_id(played):
    for names, found in [(["a", "b", "c"], []), (["a a", "b b", "c c"], ["2"])]:
        run = played.fleet.submit("a", forEach={"items": [{"name": name} for name in names]}, **BARE)
        assert [item.packet_id for item in run.packets(search="2")] == found


def test_an_item_and_its_run_know_each_other(played):
    run = batch(played, 2)
    one_passes_and_one_fails(played)
    item = run.packets(status="failed")[0]
    own = played.fleet.client.run(item.run_id).receipt()
    assert (own.batch.run_id, own.batch.packet_id, own.batch.item) == (run.run_id, "n1", item.item)
    assert (item.usage, run.receipt().batch) == (own.usage, None)


def test_a_large_runs_packets_are_cancelled_once_called_even_between_two_calls(played):
    optional = {"packetId": "lost", "objective": "O", "required": False}
    rest = [f"p{number}<slow" for number in range(LARGE)]
    run = played.fleet.submit("done", optional, "slow", "repaired", *rest, **BARE)
    _, repaired = one_passes_and_one_fails(played)
    played.finish(repaired, "STATUS: FAILED")
    run.cancel()
    assert counts(run) == {"failed": 1, "cancelled": 2, "not_run": LARGE, "completed": 1}
    assert [packet.packet_id for packet in run.packets(status="cancelled")] == ["slow", "repaired"]
    assert [packet.number for packet in run.packets(search=f"p{LARGE - 1}")] == [LARGE + 4]


def test_the_runs_of_format_1_are_listed(stored):
    for run_id in stored.ids.values():
        counts(stored.client.run(run_id))
    stored.redis.flushall()
    with open_archive(FIXTURES / "batch.zip") as archive:
        import_run(stored.ledger, archive)
    run = stored.client.run(stored.ids["batch"])
    assert counts(run)
    first = run.packets()[0]
    assert run.packets(search=first.packet_id)[0] == first
    assert stored.client.run(first.run_id).receipt().batch.item == first.item


def test_a_typed_batchs_findings_head_its_page_also_in_format_1(played):
    run = batch(played, 1, outputSchema={"type": "object"})
    played.finish(*played.calls(), json.dumps(findings("high")))
    played.calls()
    operations, redis, head = run._operations, played.fleet.server.redis, run_key(run.run_id, "head")
    state = json.loads(redis.hget(head, "state"))
    assert operations.overview(run.run_id, brief=True).data is None
    for kept in (state, {name: value for name, value in state.items() if name != "gist"}):
        redis.hset(head, "state", json.dumps(kept))
        assert "<title>1 finding (1 high)" in page_from(operations, run.summary())
