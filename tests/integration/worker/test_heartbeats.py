"""Heartbeats that only name their attempts, against the real scripts."""

from contextlib import closing

import pytest

from okstra_workers.config.loading import load_settings
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Progress
from okstra_workers.model.calls import Usage
from okstra_workers.service.staffing import staff_of
from okstra_workers.worker import heartbeats
from okstra_workers.worker.coordinator import Coordinator
from okstra_workers.worker.heartbeats import Heartbeats, is_news, poll_seconds
from tests.support.adverts import advert_of
from tests.support.fleet import BARE

LEASE_MS = 600_000


def advert_named(staff, name):
    return advert_of(staff, name, name, slots=2, lease_ms=LEASE_MS)


class QuietWorker:
    """Has claimed two packets, and has reported both."""

    def __init__(self, fleet, ledger):
        self.server, self.moves = fleet.server.redis, ledger.moves("")
        self.staff = staff_of(load_settings(fleet.config()))
        self.advert, self.heart, self.calls = (
            advert_named(self.staff, "w"),
            Heartbeats(self.moves, LEASE_MS),
            [],
        )
        self.beat()
        self.run, grants = fleet.submit("a", "b", **BARE), []
        Coordinator(ledger, "", self.staff, grants.extend).adjudicate(self.run.run_id)
        self.ids = [grant.attempt for grant in grants]
        self.calls = [Progress(ticket=self.moves.claim(g.run, g.attempt, "w", "only").ticket) for g in grants]
        self.beat()

    def beat(self):
        return self.heart.beat(self.advert, self.calls, draining=False, whole=False)

    def leases(self):
        return self.server.zmscore(f"{PREFIX}leases", self.ids)

    def reads_in_a_beat(self):
        self.server.config_resetstat()
        self.beat()
        return self.server.info("commandstats")["cmdstat_hget"]["calls"]


@pytest.fixture
def worker(fleet, monkeypatch):
    monkeypatch.setattr(heartbeats, "REPORT_SECONDS", 3600)
    ledger = Ledger(fleet.url)
    with closing(ledger.database):
        yield QuietWorker(fleet, ledger)


def test_calls_without_news_are_renewed_and_cost_no_more_reads_than_none(worker):
    soon = worker.leases()[0] - LEASE_MS / 2
    worker.server.zadd(f"{PREFIX}leases", dict.fromkeys(worker.ids, soon))
    with_calls = worker.reads_in_a_beat()
    assert min(worker.leases()) >= soon + LEASE_MS / 2
    worker.calls = []
    assert worker.reads_in_a_beat() == with_calls


def test_the_next_beat_stops_a_call_without_news(worker, fleet):
    quiet = worker.reads_in_a_beat()
    fleet.client._operations.abandon(worker.ids[1], "Enough.")
    assert worker.beat().stop == [worker.ids[1]]
    assert worker.reads_in_a_beat() == quiet
    worker.run.cancel()
    assert sorted(worker.beat().stop) == sorted(worker.ids)


def test_a_call_without_news_that_was_reaped_is_taken_back(worker):
    worker.moves.leave("w")
    assert worker.run.summary().running == []
    assert worker.beat().stop == []
    assert {call.attempt_id for call in worker.run.summary().running} == set(worker.ids)


def test_a_lease_that_the_ledger_lost_is_not_renewed_blindly(worker):
    quiet = worker.reads_in_a_beat()
    worker.server.zrem(f"{PREFIX}leases", worker.ids[0])
    assert worker.reads_in_a_beat() > 2 * quiet
    assert all(worker.leases())


def test_new_usage_is_told_at_once(worker):
    worker.calls[0] = worker.calls[0].model_copy(update={"usage": Usage(input_tokens=7)})
    worker.beat()
    assert worker.run.summary().usage.input_tokens == 7


@pytest.mark.parametrize(
    ("progress_ago_ms", "told_ago", "workers", "expected"),
    [(100, 1, 3, True), (1500, 1, 3, False), (None, 1, 3, False), (100, 4, 500, False), (None, 5, 500, True)],
)
def test_mere_progress_is_told_less_often_in_a_large_fleet(progress_ago_ms, told_ago, workers, expected):
    told = Progress.model_construct()
    now = Progress.model_construct(progress_ago_ms=progress_ago_ms)
    assert is_news(now, told, told_ago, poll_seconds(workers, 10_000)) == expected


def test_a_large_fleet_still_sweeps_four_times_a_lease():
    assert poll_seconds(500, 3000) == 0.75


def test_more_workers_than_a_page_are_all_listed(worker, fleet):
    for number in range(45):
        worker.moves.heartbeat(advert_named(worker.staff, f"other-{number}"), [], draining=False)
    listed = fleet.client.workers()
    assert (len({each.name for each in listed}), sum(len(each.running) for each in listed)) == (46, 2)
