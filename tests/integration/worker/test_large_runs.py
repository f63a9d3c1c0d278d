"""A large run or batch becomes steps as they are needed, and waits, saying why, when there is no room."""

from collections import Counter

import pytest

from okstra_workers.ledger import reads
from okstra_workers.ledger.database import run_key
from okstra_workers.rules.pages import PAGE_STEPS
from okstra_workers.service.archives import export_run, import_run, open_archive
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.usage import prune_runs
from tests.integration.service.test_direct import acting, job
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, await_status, until

MB = 2**20
QUICK = {"runtime": "command", "command": ["sh", "-c", "cat >/dev/null; echo Done."], "output": "text"}


def items(count):
    return {"task": "Look at {{name}}.", "forEach": {"items": [{"name": f"n{n}"} for n in range(count)]}}


def used(fleet):
    return fleet.server.redis.info("memory")["used_memory"]


def fill_to(fleet, share, maxmemory=40 * MB):
    server = fleet.server.redis
    server.config_set("maxmemory", 0)
    pieces = int(share * maxmemory - used(fleet)) // 2**16
    for _ in range(pieces):
        server.rpush("ballast", b"x" * (2**16 - 200))
    server.config_set("maxmemory", round(used(fleet) / share))


def steps_of(fleet, run):
    return fleet.server.redis.hlen(run_key(run.run_id, "steps"))


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.soak)])
def test_items_are_on_the_receipt_long_before_they_are_in_redis(fleet, tmp_path, count):
    fleet.start_worker(slots=2)
    fleet.model.rules({"wait": "never"})
    before = used(fleet)
    run = fleet.submit("a", **items(count), **BARE)
    fleet.model.await_calls(2)
    assert steps_of(fleet, run) == PAGE_STEPS
    assert used(fleet) - before < 5 * MB  # the steps of 10,000 would take 10

    operations = DirectOperations(fleet.url)
    assert run.summary().packets_total == count
    assert sum(row.steps for row in operations.fleet().backlog) > count - PAGE_STEPS
    for first in (0, PAGE_STEPS - 1, count - 2):
        page = operations.packets(run.run_id, str(first) if first else None, 2)
        assert [packet.item for packet in page.items] == [{"name": f"n{first}"}, {"name": f"n{first + 1}"}]
    assert (page.items[-1].status, page.next_cursor) == ("pending", None)
    assert breaches(fleet.url) == []

    run.cancel()
    receipt = run.wait(PATIENCE)
    assert [packet.packet_id for packet in receipt.packets] == [f"n{n}" for n in range(count)]
    assert Counter(packet.status for packet in receipt.packets) == {"cancelled": 2, "not_run": count - 2}
    until(
        lambda: list(prune_runs(operations.ledger, 0, dry_run=True)) == [(run.run_id, True)], "calls to end"
    )
    receipt = run.receipt()
    export_run(operations.ledger, run.run_id, tmp_path / "batch.zip")
    assert list(prune_runs(operations.ledger, 0)) == [(run.run_id, True)]
    assert fleet.server.redis.keys("okstra:1:blob*") == []
    with open_archive(tmp_path / "batch.zip") as archive:
        import_run(operations.ledger, archive)
    assert run.receipt().packets == receipt.packets


def test_packets_may_need_those_of_any_page_and_resume_and_reuse_cross_pages(fleet, monkeypatch):
    monkeypatch.setattr(reads, "_MOST_PARSED_STEPS", 0)  # as for a far larger run
    fleet.start_worker()
    names = [f"p{number}" for number in range(2 * PAGE_STEPS + 20)]
    plain = [{"packetId": name, "objective": "Reply.", "model": "quick"} for name in names]
    specs = [f"first<{names[-1]}", "stop", *plain, "last<first,stop"]
    fleet.model.rules({"packet": "stop", "error": "refusal"})
    with fleet.submitter(models={"quick": QUICK}) as client:
        run = fleet.client.run(fleet.submit(*specs, client=client, **BARE).run_id)
    assert run.wait(PATIENCE).failure.code == "packet_failed"
    assert steps_of(fleet, run) == PAGE_STEPS

    fleet.start_worker(slots=8, models={"quick": QUICK})
    fleet.model.rules()
    run.resume()
    receipt = run.wait(PATIENCE)
    in_order = ["first", "stop", *names, "last"]
    assert [(p.packet_id, p.status) for p in receipt.packets] == [(name, "completed") for name in in_order]
    assert Counter(attempt.packet_id for attempt in receipt.attempts) == Counter([*in_order, "stop"])

    again = fleet.run(*specs, "new<last", reuse=run.run_id, **BARE)
    assert ([attempt.packet_id for attempt in again.attempts], again.reused) == (["new"], in_order)
    assert breaches(fleet.url) == []


@pytest.mark.parametrize("kind", ["items", "packets"])
def test_a_large_run_leaves_room_for_others_and_goes_on_when_there_is_more(fleet, kind):
    fleet.start_worker(slots=8, models={"fast": QUICK})
    fill_to(fleet, 0.74)
    count = PAGE_STEPS + 1
    specs, more = (["a"], items(count)) if kind == "items" else ([f"p{n}" for n in range(count)], {})
    run = fleet.submit(*specs, **more, **BARE)
    waiting = await_status(run, "waiting")
    assert (waiting.waiting_reason, waiting.packets_total, waiting.packets_completed) == ("room", count, 0)
    assert all(words in waiting.waiting_for for words in ("above 70%", "Raise its maxmemory", "prune"))
    assert fleet.run("a", **items(2), **BARE).status == "unverified"
    assert breaches(fleet.url) == []

    fleet.server.redis.delete("ballast")
    receipt = run.wait(PATIENCE)
    assert (receipt.status, len(receipt.attempts)) == ("unverified", count)


def test_begun_items_finish_in_a_nearly_full_redis_and_a_full_one_says_so(fleet):
    fleet.start_worker()
    fleet.model.rules(
        {"packet": "a", "nth": 1, "holds": "n0", "wait": "nearly"}, {"packet": "x", "wait": "over"}
    )
    batch = fleet.submit("a", "b<a", **items(2), maxParallel=1, **BARE)
    plain = fleet.submit("x", "y<x", **BARE)
    fleet.model.await_calls(2)
    fill_to(fleet, 0.9)
    fleet.model.release("nearly")
    waiting = await_status(batch, "waiting")
    assert (waiting.packets_completed, "above 80%" in waiting.waiting_for) == (1, True)

    fleet.server.redis.config_set("maxmemory", 20 * MB)
    assert plain.summary().status == "running"
    fleet.model.release("over")
    waiting = await_status(plain, "waiting")
    assert (waiting.waiting_reason, waiting.packets_completed) == ("room", 1)
    assert plain.receipt().waiting_for == waiting.waiting_for
    shown = " ".join(fleet.cli("status", plain.run_id).stdout.split())
    assert "no step starts. Raise its maxmemory" in shown

    fleet.server.redis.config_set("maxmemory", 0)
    assert [run.wait(PATIENCE).status for run in (batch, plain)] == ["unverified"] * 2


def test_a_tenants_batch_stops_at_its_share_and_resume_takes_a_larger_one(fleet):
    fleet.start_worker(models={"fast": QUICK})
    run_id = acting(fleet, "small", max_stored_mb=0.003).submit(
        job("a", forEach=items(12)["forEach"], maxParallel=1)
    )
    run = fleet.client.run(run_id)
    waiting = until(lambda: (summary := run.summary()).waiting_reason == "room" and summary)
    assert "max_stored_mb" in waiting.waiting_for
    assert waiting.packets_completed < 12
    acting(fleet, "small", max_stored_mb=10).resume(run_id)
    assert run.wait(PATIENCE).status == "unverified"


@pytest.mark.parametrize("kind", ["items", "packets"])
def test_results_that_are_read_from_the_store_together_keep_their_order(fleet, tmp_path, kind):
    program = "grep -o 'mark-[0-9]*' | head -n 1; cat >/dev/null; echo" + " word" * 400
    marked = QUICK | {"command": ["sh", "-c", program]}
    fleet.start_worker(slots=8, models={"fast": marked}, store_url=(tmp_path / "store").as_uri())
    marks = [f"mark-{number}" for number in range(40)]
    if kind == "items":
        each = {"items": [{"number": str(number)} for number in range(40)]}
        receipt = fleet.run("a", task="Look at mark-{{number}}.", forEach=each, **BARE)
    else:
        receipt = fleet.run(*({"packetId": f"p{n}", "objective": m} for n, m in enumerate(marks)), **BARE)
    assert [line for line in receipt.output.splitlines() if line.startswith("mark-")] == marks


def test_a_stopped_run_passes_on_what_it_took_over_for_pages_that_it_never_made(fleet):
    fleet.start_worker(slots=8, models={"quick": QUICK})
    fleet.model.rules({"wait": "never"})
    kept = [{"packetId": f"k{n}", "objective": "Reply.", "model": "quick"} for n in range(2)]
    first = fleet.run(*kept, **BARE)
    stopped = fleet.submit(*(f"p{n}" for n in range(PAGE_STEPS)), *kept, reuse=first.run_id, **BARE)
    fleet.model.await_calls()
    stopped.cancel()
    assert steps_of(fleet, stopped) == PAGE_STEPS
    again = fleet.run(*kept, reuse=stopped.run_id, **BARE)
    assert (again.attempts, again.reused) == ([], ["k0", "k1"])
