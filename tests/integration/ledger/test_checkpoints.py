"""Checkpoints against the real scripts."""

import os

import pytest

from okstra_workers.ledger.controls import Kept
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.records import Progress, Report
from okstra_workers.ledger.retention import Retention
from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import Usage
from okstra_workers.model.pins import Caller
from okstra_workers.service.runs import request_of
from tests.support.auditing import breaches
from tests.support.fleet import BARE, until
from tests.support.played_worker import HANDOFF, saved

NODE = "packet:a"


@pytest.fixture
def call(played):
    played.fleet.submit("a", **BARE)
    return played.claim()


def stored(played, *contents):
    """Those of them that can be read."""
    found = dict(played.ledger.texts.each(map(digest_of, contents)))
    return [content for content in contents if isinstance(found[digest_of(content)], bytes)]


def checkpoint_of(played, claim):
    return played.ledger.checkpoints.of_run(claim.ticket.run).get(NODE)


def next_claim(played):
    (claim,) = until(played.claims, "a retry")
    return claim


def prune(played, run_id):
    retention = Retention(played.ledger.database)
    assert retention.close(run_id, retention.now_ms()) == "closed"
    retention.hide(run_id)
    while retention.clear_some(run_id):
        pass


def test_the_retry_of_a_lost_call_gets_its_checkpoint_and_its_usage_is_on_the_receipt(played, call):
    first = saved(call, "one", b"turn", usage=Usage(input_tokens=9))
    assert played.moves.checkpoint(call.ticket, first)
    assert played.moves.checkpoint(call.ticket, first)
    late = Progress(ticket=call.ticket, usage=Usage(input_tokens=4))
    played.moves.heartbeat(played.advert, [late], draining=False)
    played.come_back()
    retry = next_claim(played)
    assert retry.work.checkpoint == first.checkpoint
    assert played.moves.record_prompt(retry.ticket, "Go on.", call.ticket.attempt)
    whole = played.ledger.reads.whole(call.ticket.run)
    assert whole.run.usage.input_tokens == 9
    assert [attempt.continues for attempt in whole.attempts] == [None, call.ticket.attempt]


def test_only_what_a_superseded_checkpoint_alone_held_is_released(played):
    played.fleet.submit("a", "b", **BARE)
    a, b = played.claims()
    large = os.urandom(300_000)
    played.moves.record_prompt(a.ticket, "also a prompt")
    assert played.moves.checkpoint(a.ticket, saved(a, "also a prompt", b"stays", b"shared", large))
    assert played.moves.checkpoint(b.ticket, saved(b, "", b"shared"))
    assert played.moves.checkpoint(a.ticket, saved(a, "two", b"stays", b"new", sends=["two", b"new"]))
    assert played.moves.checkpoint(a.ticket, saved(a, "three", b"stays", sends=["three"]))
    everything = ["also a prompt", b"stays", b"shared", large, "two", b"new", "three"]
    assert stored(played, *everything) == ["also a prompt", b"stays", b"shared", "three"]


@pytest.mark.parametrize("sends", [["two"], [b"more"]])
def test_one_that_names_something_unstored_changes_nothing(played, call, sends):
    first = saved(call, "one", b"turn")
    assert played.moves.checkpoint(call.ticket, first)
    assert not played.moves.checkpoint(call.ticket, saved(call, "two", b"more", sends=sends))
    assert checkpoint_of(played, call) == first.checkpoint
    assert stored(played, "one", b"turn", "two", b"more") == ["one", b"turn"]


@pytest.mark.parametrize(("sends", "patch", "talks"), [(["two"], "two", False), ([b"more"], "one", True)])
def test_a_last_one_that_names_something_unstored_keeps_what_can_be_kept(played, call, sends, patch, talks):
    played.moves.checkpoint(call.ticket, saved(call, "one", b"turn"))
    played.finish(call, error="cli_error", saved=saved(call, "two", b"more", sends=sends))
    kept = checkpoint_of(played, call)
    assert (kept.patch, bool(kept.conversation)) == (digest_of(patch), talks)


def test_a_repair_gets_the_refused_replys_checkpoint(played, call):
    last = saved(call, "one", b"turn")
    played.finish(call, "STATUS: FAILED", saved=last)
    repair = played.claim()
    assert (repair.work.step.mode, repair.work.checkpoint) == ("repair", last.checkpoint)


@pytest.mark.parametrize("is_resumed_first", [False, True])
def test_a_call_that_ends_after_a_cancel_leaves_its_checkpoint_for_resume(played, call, is_resumed_first):
    run = played.fleet.client.run(call.ticket.run)
    run.cancel()
    last = saved(call, "one", b"turn", usage=Usage(output_tokens=5))
    spooled = played.report(call, error="cancelled", saved=last).model_dump_json()
    if is_resumed_first:
        run.resume()
        assert played.claims() == []
    played.coordinator.commit(Report.model_validate_json(spooled))
    assert run.summary().usage.output_tokens == 5
    run.resume()
    assert next_claim(played).work.checkpoint == last.checkpoint
    assert stored(played, "one", b"turn") == ["one", b"turn"]


def test_a_stale_attempt_disturbs_neither_what_its_successor_reads_nor_what_it_saved(played, call):
    first = saved(call, "one", b"turn")
    played.moves.checkpoint(call.ticket, first)
    played.come_back()
    retry = next_claim(played)
    assert not played.moves.checkpoint(call.ticket, saved(call, "stale"))
    assert checkpoint_of(played, call) == first.checkpoint
    played.finish(retry, error="cli_error", saved=saved(retry, "two"))
    played.finish(call, error="cli_error", saved=saved(call, "stale"))
    assert stored(played, "one", "two", "stale") == ["two"]


def test_the_reply_that_settles_a_step_leaves_its_own_checkpoint(played, call):
    played.come_back()
    retry = next_claim(played)
    played.moves.checkpoint(retry.ticket, saved(retry, "second"))
    played.finish(call, "STATUS: FAILED", saved=saved(call, "first"))
    played.finish(retry, error="cancelled", saved=saved(retry, "second, later"))
    assert played.claim().work.checkpoint.patch == digest_of("first")


def test_a_full_redis_takes_only_a_calls_last_checkpoint(played, call):
    server = played.fleet.server.redis
    large = saved(call, "one", os.urandom(400_000))
    server.config_set("maxmemory", 1)
    try:
        assert not played.moves.checkpoint(call.ticket, large)
        assert server.keys(f"{PREFIX}object:*") == []
        played.finish(call, saved=large)
    finally:
        server.config_set("maxmemory", 0)
    assert checkpoint_of(played, call) == large.checkpoint
    assert "too full for checkpoints" in played.ledger.reads.whole(call.ticket.run).notices[0]


def test_the_conversation_expires_with_the_bulk_and_the_patch_goes_with_the_run(played, call):
    played.finish(call, HANDOFF, saved=saved(call, "one", b"turn"))
    assert not played.ledger.checkpoints.have_expired(call.ticket.run)
    while Retention(played.ledger.database).drop_some_bulk(0):
        pass
    assert stored(played, "one", b"turn") == ["one"]
    assert played.ledger.checkpoints.have_expired(call.ticket.run)
    assert checkpoint_of(played, call).conversation is None
    prune(played, call.ticket.run)
    server = played.fleet.server.redis
    assert [
        key for name in ("run:*", "blob*", "stored*", "tenant:*") for key in server.keys(PREFIX + name)
    ] == []


def test_a_damaged_record_is_as_good_as_none(played, call):
    played.fleet.server.redis.hset(f"{PREFIX}run:{call.ticket.run}:checkpoints", NODE, "{")
    assert checkpoint_of(played, call) is None
    assert ["checkpoint of packet:a cannot be read" in each for each in breaches(played.fleet.url)] == [True]
    played.come_back()
    retry = next_claim(played)
    assert retry.work.checkpoint is None
    assert played.moves.checkpoint(retry.ticket, saved(retry, "one"))


@pytest.mark.parametrize("tenant", [None, "another"])
def test_seeds_outlive_the_run_that_made_them_and_never_cross_tenants(played, call, tenant):
    earlier, last = call.ticket.run, saved(call, "one", b"turn")
    played.finish(call, saved=last)
    request = request_of(played.ledger.reads.whole(earlier).state, played.ledger.texts.read)
    request = request.model_copy(update={"caller": Caller(tenant=tenant)} if tenant else {})
    seeds = {NODE: saved(call, "one", b"turn", sends=[])}
    played.ledger.controls.submit("later", "", request, kept=Kept([], [], seeds=seeds, seeded_from=earlier))
    prune(played, earlier)
    assert played.claim().work.checkpoint == (None if tenant else last.checkpoint)
    assert stored(played, "one", b"turn") == ([] if tenant else ["one", b"turn"])
