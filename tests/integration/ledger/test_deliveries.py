"""Deliveries against the real scripts, with a worker and a courier that the test plays."""

from dataclasses import replace

import pytest

from okstra_workers.jobs.reading import parse_job
from okstra_workers.ledger.deliveries import LeaseLost
from okstra_workers.ledger.delivery_records import Asking, Put
from okstra_workers.model.calls import Usage
from okstra_workers.model.delivery import Carriers, Order, Progress, Target
from okstra_workers.model.job import Deliver, Job
from okstra_workers.model.offers import Offer
from okstra_workers.model.pins import Caller, EarlierRun, Request, Revision
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.usage import prune_runs

FORGE = "forge.example"
LEASE_MS = 600_000
PACKET = {"packetId": "p", "objective": "o"}
OPENED = {"base": "main", "branch": "fix", "head": "c" * 40, "number": 1, "url": "u", "state": "open"}


class Desk:
    def __init__(self, played):
        self.played, self.ledger, self.deliveries = played, played.ledger, played.ledger.deliveries
        self.operations = DirectOperations(played.fleet.url)

    def asking(self, repo="acme/app", *, by_fleet=True, follow=False, **fields):
        terms, target = Deliver(pull_request=True, follow=follow), Target(url=f"https://{FORGE}/{repo}")
        order = Order(run_id="", tenant="local", terms=terms, target=target, by_fleet=by_fleet, wanted=[])
        return Asking(order, FORGE, **fields)

    def submit(self, run_id, *repo, job=None, tenant="*", **fields):
        job = Job.model_validate({"task": "t", "packets": [PACKET], "verify": False} | (job or {}))
        request = Request(job=job, caller=Caller(tenant=tenant))
        return self.ledger.controls.submit(run_id, "", request, asking=self.asking(*repo, **fields))

    def claim(self, permits=lambda *_: True, room=10, lease_ms=LEASE_MS):
        return self.deliveries.claim([FORGE], permits, room=room, lease_ms=lease_ms)

    def turn(self, after=None, **changes):
        (leased,) = self.claim()
        self.deliveries.settle(leased, leased.progress.model_copy(update=changes), after)
        return leased

    def end(self, run_id):
        while not self.operations.summary(run_id).finished_at:
            for claim in self.played.calls():
                self.played.finish(claim)

    def opened(self, run_id, after=None, **fields):
        self.end(self.submit(run_id, **fields))
        self.turn(after, delivered=[run_id], **OPENED)
        return run_id

    def shown(self, run_id):
        return self.operations.summary(run_id).delivery


@pytest.fixture
def desk(played):
    desk = Desk(played)
    yield desk
    desk.operations.close()


def test_a_held_run_makes_no_call_until_it_is_released(desk):
    desk.submit("r", hold=True)
    summary = desk.operations.summary("r")
    assert (summary.status, summary.waiting_reason) == ("waiting", "forge")
    assert desk.operations.receipt("r").waiting_reason == "forge"
    assert desk.played.calls() == []

    (leased,) = desk.claim()
    assert (leased.held, leased.ended, leased.order.wanted) == (["r"], [], ["r"])
    desk.deliveries.release(leased)
    desk.deliveries.settle(leased, Progress(base="main"), None)
    assert desk.claim() == []
    desk.end("r")

    assert desk.shown("r").pending
    assert desk.turn(delivered=["r"], **OPENED).ended == ["r"]
    assert (desk.shown("r").state, desk.shown("r").pending) == ("open", False)
    assert desk.operations.receipt("r").delivery == desk.shown("r")


def test_a_refused_run_is_held_and_checked_again_when_it_is_resumed(desk):
    desk.submit("r", hold=True)
    (leased,) = desk.claim()
    desk.deliveries.refuse(leased, "It is archived.")
    desk.deliveries.settle(leased, Progress(state="failed", note="It is archived."), None)
    summary = desk.operations.summary("r")
    assert (summary.failure.code, summary.failure.message) == ("delivery_refused", "It is archived.")
    assert (summary.delivery.state, summary.delivery.pending, desk.claim()) == ("failed", False, [])

    desk.operations.resume("r")
    assert desk.played.calls() == []
    (leased,) = desk.claim()
    assert (leased.held, leased.progress.state, leased.progress.note) == (["r"], None, None)


def test_a_held_run_can_be_cancelled_and_can_miss_its_deadline(desk):
    desk.submit("cancelled", hold=True)
    (leased,) = desk.claim()
    desk.operations.cancel("cancelled")
    desk.deliveries.refuse(leased, "Too late.")
    assert desk.operations.summary("cancelled").status == "cancelled"

    desk.end(desk.submit("late", hold=True, job={"deadlineSeconds": 0.001}))
    assert desk.operations.summary("late").failure.code == "deadline_exceeded"


def test_news_during_a_turn_makes_it_due_again(desk):
    desk.submit("r")
    (leased,) = desk.claim()
    desk.end("r")
    assert desk.claim() == []
    desk.deliveries.settle(leased, Progress(base="main"), None)

    (leased,) = desk.claim()
    desk.deliveries.put(Put("r", desk.asking(force=True)))
    desk.deliveries.settle(leased, Progress(base="main", passed_over=["r"]), 3600)
    assert desk.shown("r").pending

    (leased,) = desk.claim()
    assert (leased.ended, leased.order.forced, leased.progress.passed_over) == (["r"], ["r"], [])


def test_a_base_that_is_named_after_the_push_is_checked_anew(desk):
    desk.end(desk.submit("r"))
    desk.turn(base="gone", branch="fix", head="c" * 40, state="failed", note="No such base.")
    asking = desk.asking()
    order = asking.order.model_copy(update={"terms": Deliver(base="main")})
    desk.deliveries.put(Put("r", replace(asking, order=order)))
    assert desk.turn().progress == Progress(branch="fix", head="c" * 40)


def test_what_a_person_allowed_does_not_outlast_a_cancel_or_a_resume(desk):
    desk.submit("r", force=True, approved=["r"])
    desk.operations.cancel("r")
    assert desk.turn(passed_over=["r"]).order.forced == []
    desk.operations.resume("r")
    leased = desk.turn()
    assert (leased.order.approved, leased.progress.passed_over) == ([], [])


def test_a_resume_ends_the_turn_that_would_push_the_next_patch_as_approved(desk):
    desk.submit("r", approved=["r"])
    desk.operations.cancel("r")
    (leased,) = desk.claim()
    desk.operations.resume("r")
    with pytest.raises(LeaseLost):
        desk.deliveries.save(leased, Progress())
    leased = desk.turn()
    assert (leased.ended, leased.order.approved) == ([], [])


def test_a_turn_whose_lease_another_took_changes_nothing(desk):
    desk.submit("r")
    (first,) = desk.claim(lease_ms=0)
    (second,) = desk.claim()
    for act, argument in ((desk.deliveries.save, Progress(branch="old")), (desk.deliveries.renew, 1)):
        with pytest.raises(LeaseLost):
            act(first, argument)

    mark = desk.operations.await_change("r", None, 0)
    desk.deliveries.save(second, Progress(branch="new", head="c" * 40), "Pushed.")
    assert desk.shown("r").branch == "new"
    assert desk.operations.events("r")[-1].message == "Pushed."
    assert desk.operations.await_change("r", mark, 0) != mark


def test_a_courier_gets_only_what_it_may_carry_and_work_before_polls(desk):
    desk.opened("idle", after=0)
    for number in range(205):
        desk.submit(f"other-{number}", "other/app", hold=True)
    desk.submit("theirs", tenant="them", hold=True)
    desk.submit("mine", by_fleet=False, hold=True)
    desk.submit("work", hold=True)

    def permits(url, tenant):
        return "/acme/" in url and tenant == "local"

    taken = [[each.order.run_id for each in desk.claim(permits, room=1)] for _ in range(3)]
    assert taken == [["work"], ["idle"], []]
    assert desk.deliveries.claim_own("work", room=1, lease_ms=LEASE_MS) == []
    assert [each.held for each in desk.deliveries.claim_own("mine", room=9, lease_ms=LEASE_MS)] == [["mine"]]


def test_a_forge_is_paused_and_paced_for_every_courier(desk):
    desk.submit("a")
    desk.submit("b")
    first, second = desk.claim()
    limits = [(2, 3600), (80, 60)]
    assert [desk.deliveries.pace(leased, limits) for leased in (first, second)] == [0, 0]
    assert 3000 < desk.deliveries.pace(first, limits) <= 3600

    desk.deliveries.pause(first, 7200)
    assert desk.deliveries.pace(second, []) > 3600
    desk.deliveries.settle(second, Progress(), 0)
    assert desk.claim() == []


def test_cancelling_an_ended_run_calls_its_delivery_off(desk):
    desk.end(desk.submit("unsent"))
    (leased,) = desk.claim()
    desk.operations.cancel("unsent")
    with pytest.raises(LeaseLost):
        desk.deliveries.save(leased, Progress())
    assert (desk.shown("unsent").pending, desk.claim()) == (False, [])

    desk.opened("followed", after=3600, follow=True)
    assert desk.shown("followed").following
    desk.operations.cancel("followed")
    assert not desk.shown("followed").following
    assert not desk.turn().order.terms.follow


def test_no_one_waits_for_a_revision_that_following_started_and_cancel_ends_it(desk):
    desk.opened("r", after=3600, follow=True)
    link = EarlierRun(run_id="r", status="unverified", usage=Usage())
    revision = Revision(instruction="Mend it.", chain=[link], work="")
    request = Request(job=Job(task="t"), revision=revision)
    desk.ledger.controls.submit("r.r1", "", request, asking=Asking(by_following=True))
    assert desk.deliveries.of_run("r.r1").order.wanted == ["r.r1"]
    assert (desk.shown("r").pending, desk.shown("r.r1").pending, desk.claim()) == (False, True, [])
    assert list(prune_runs(desk.ledger, 0)) == [("r", False)]

    desk.operations.cancel("r")
    assert (desk.operations.summary("r.r1").status, desk.shown("r.r1").pending) == ("cancelled", False)
    assert sorted(prune_runs(desk.ledger, 0)) == [("r", True), ("r.r1", True)]
    assert desk.claim() == []


def test_a_cancelled_batch_opens_nothing_more_until_it_is_resumed(desk):
    job = {"task": "t", "packets": [PACKET], "access": "write", "deliver": True}
    job |= {
        "workspace": {"repo": f"https://{FORGE}/acme/{{{{n}}}}"},
        "forEach": {"items": [{"n": "a"}, {"n": "b"}]},
    }
    carriers = Carriers(fleet=[Offer(url=f"https://{FORGE}", repos=["acme/*"], tenants=[])])
    request = Request(job=parse_job(job), carriers=carriers)
    desk.ledger.controls.submit("b", "", request, delivers_by="fleet")
    assert desk.played.calls() == []
    summary = desk.operations.summary("b")
    assert (summary.status, summary.waiting_reason, summary.deliveries.pending) == ("waiting", "forge", 2)

    desk.operations.cancel("b")
    assert (desk.operations.summary("b").deliveries.pending, desk.claim()) == (0, [])
    desk.operations.resume("b")
    assert desk.played.calls() == []
    assert sorted(leased.held for leased in desk.claim()) == [["b.1"], ["b.2"]]
    assert desk.operations.summary("b").deliveries.pending == 2
