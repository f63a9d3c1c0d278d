"""Timers when Redis's clock is set. The real scripts run, with an offset added to what `TIME` gives."""

import hashlib
import time
from contextlib import closing

import pytest

from okstra_workers.config.loading import load_settings
from okstra_workers.ledger import database
from okstra_workers.ledger.accounts import read_accounts
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Report
from okstra_workers.model.calls import CallResult, PlanUse
from okstra_workers.service.staffing import staff_of
from okstra_workers.worker.coordinator import Coordinator
from tests.support.adverts import advert_of
from tests.support.fleet import BARE, until

HOUR_MS = 3_600_000
NOW = "local NOW = "


class Stage:
    """Plays the workers."""

    def __init__(self, fleet, ledger):
        self.fleet, self.moves, self.grants = fleet, ledger.moves(""), []
        self.database = ledger.database
        self.staff = staff_of(load_settings(fleet.config()))
        self.coordinator = Coordinator(ledger, "", self.staff, self.grants.extend)

    def set_clock(self, offset_ms):
        self.fleet.server.redis.set("offset", offset_ms)

    def beat(self, name, lease_ms=600_000):
        advert = advert_of(self.staff, name, name, slots=1, lease_ms=lease_ms)
        self.moves.heartbeat(advert, [], draining=False)

    def sweep(self, lease_ms=600_000):
        self.coordinator.follow_up(self.moves.sweep(lease_ms))

    def start(self, **job):
        run = self.fleet.submit("a", **BARE, **job)
        self.coordinator.adjudicate(run.run_id)
        grant = self.grants.pop()
        return run, self.moves.claim(grant.run, grant.attempt, grant.worker, "only")

    def fail(self, claim, **result):
        self.coordinator.commit(Report(ticket=claim.ticket, result=CallResult(**result)), claim.work)

    def timers(self):
        """How far off each is, in tens of minutes."""
        redis = self.fleet.server.redis
        now = time.time() * 1000 + int(redis.get("offset") or 0)
        names = ["pulses", "leases", "deadlines", "scope::delayed", "scope::webhooks"]
        found = {name: redis.zrange(PREFIX + name, 0, -1, withscores=True) for name in names}
        return {name: [round((due - now) / 600_000) for _, due in each] for name, each in found.items()}


@pytest.fixture
def stage(fleet, monkeypatch):
    real = database._script

    def with_offset(name):
        source = real(name)[1].replace(NOW, NOW + "tonumber(call('GET', 'offset') or 0) + ")
        return hashlib.sha1(source.encode()).hexdigest(), source

    monkeypatch.setattr(database, "_script", with_offset)
    with closing((ledger := Ledger(fleet.url)).database):
        yield Stage(fleet, ledger)


def test_a_dead_worker_is_recovered_after_the_clock_is_set_back(stage):
    stage.beat("dead", 1000)
    run, _ = stage.start()
    stage.set_clock(-HOUR_MS)

    def is_granted_again():
        stage.beat("live", 1000)
        stage.sweep(1000)
        return stage.grants

    assert [grant.worker for grant in until(is_granted_again)] == ["live"]
    [lost] = run.receipt().attempts
    assert (lost.error_class, lost.finished_at > lost.started_at) == ("worker_lost", True)


@pytest.mark.parametrize("offset", [-HOUR_MS, HOUR_MS])
def test_every_timer_keeps_what_it_had_left(stage, offset):
    for name in ("w1", "w2"):
        stage.beat(name)
    ended, _ = stage.start(callbackUrl="http://127.0.0.1:9/never-sent")
    run, _ = stage.start(deadlineSeconds=1800)
    ended.cancel()
    stage.beat("w3")
    stage.fail(stage.start()[1], error_class="crashed")
    before = stage.timers()
    assert all(before.values())
    stage.set_clock(offset)
    stage.beat("w1")
    assert stage.timers() == before
    stage.sweep()
    assert len(run.summary().running) == 1


@pytest.mark.parametrize("offset", [-HOUR_MS, HOUR_MS])
@pytest.mark.parametrize("model_only", [False, True])
def test_a_pause_lasts_as_long_as_the_vendor_said(stage, offset, model_only):
    def minutes_left():
        until_ = run.summary().waiting_until.timestamp()
        return round((until_ - time.time() - int(stage.fleet.server.redis.get("offset")) / 1000) / 60)

    stage.set_clock(offset)
    stage.beat("w")
    run, claim = stage.start()
    stage.fail(claim, error_class="usage_limit", retry_at=time.time() + 1200, model_only=model_only)
    assert minutes_left() == 20
    stage.set_clock(0)
    stage.beat("w")
    assert minutes_left() == 20


@pytest.mark.parametrize("offset", [-HOUR_MS, HOUR_MS])
def test_a_used_up_window_and_its_pause_keep_what_they_had_left(stage, offset):
    stage.set_clock(offset)
    stage.beat("w")
    window = PlanUse(window="five_hour", used=1, resets_at=time.time() + 1200)
    stage.fail(stage.start()[1], error_class="crashed", plan_use=[window])
    stage.set_clock(0)
    stage.beat("w")
    stored = read_accounts(stage.database)
    ends = [pause.until for pause in stored.pauses] + [window.resets_at for _, window in stored.windows]
    assert [round((end.timestamp() - time.time()) / 60) for end in ends] == [20, 20]


def test_a_deadline_that_begins_after_the_clock_was_set_back_is_left_alone(stage):
    stage.beat("w")
    stage.set_clock(-HOUR_MS)
    stage.fleet.submit("a", deadlineSeconds=1800, **BARE)
    stage.sweep()
    assert stage.timers()["deadlines"] == [3]
