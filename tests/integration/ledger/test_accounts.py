"""Pauses, plans and use of accounts. The real scripts run, and the test plays the workers."""

import json
import time
from contextlib import closing

import pytest

from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.audit import audit_of
from okstra_workers.diagnostics.doctor.server import server_findings
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Progress, Report
from okstra_workers.model.calls import CallResult, PlanUse, Usage
from okstra_workers.model.errors import NotFound
from okstra_workers.model.pins import Caller
from okstra_workers.service.accounts import accounts_of, resume_account
from okstra_workers.service.runs import request_of
from okstra_workers.service.staffing import staff_of
from okstra_workers.worker.coordinator import Coordinator
from tests.support.adverts import advert_of
from tests.support.fleet import BARE

HOUR = 3600
MODELS = {
    "fast": {"model_id": "sonnet"},
    "strong": {"model_id": "opus"},
    "deep": {"model_id": "opus", "effort": "high"},
    "careful": {"model_id": "opus", "fallback": "fast"},
}
HANDOFF = "Done."


class Plan:
    """Models on one account, `plan`."""

    def __init__(self, fleet, ledger):
        self.fleet, self.ledger, self.moves, self.grants = fleet, ledger, ledger.moves(""), []
        models = {name: fleet.model.settings(account="plan", **own) for name, own in MODELS.items()}
        self.settings = load_settings(fleet.config(models=models, accounts={"plan": {"max_parallel": 7}}))
        self.staff = staff_of(self.settings)
        self.coordinator = Coordinator(ledger, "", self.staff, self.grants.extend)
        self.adverts, self.claims = {}, []
        self.join("w")

    def join(self, name, *overage):
        allowed = {self.staff.models[model].capability: True for model in overage}
        advert = advert_of(self.staff, name, name, slots=8, lease_ms=600_000)
        self.adverts[name] = advert.model_copy(update={"allow_overage": allowed})
        self.moves.heartbeat(self.adverts[name], [], draining=False)

    def submit(self, model):
        run = self.fleet.submit("a", roles={"worker": model}, **BARE)
        self.coordinator.adjudicate(run.run_id)
        return run

    def admitted(self):
        """The calls that begin now."""
        self.coordinator.follow_up(self.moves.sweep(600_000))
        claims = [self.moves.claim(grant.run, grant.attempt, grant.worker, "only") for grant in self.grants]
        self.grants.clear()
        return claims

    def begun(self):
        self.claims = self.admitted()
        return sorted(claim.ticket.model for claim in self.claims)

    def call(self, model):
        self.run = self.submit(model)
        [claim] = self.admitted()
        return claim

    def end(self, claim, **result):
        result = CallResult(**result) if "error_class" in result else CallResult(text=HANDOFF, **result)
        moved = self.coordinator.commit(Report(ticket=claim.ticket, result=result), claim.work)
        self.coordinator.follow_up(moved)

    def limit(self, claim, hours=1, **more):
        resets = time.time() + hours * HOUR
        self.end(claim, error_class="usage_limit", message="Used up.", retry_at=resets, **more)

    def report(self, claim, *windows):
        progress = Progress(ticket=claim.ticket, plan_use=list(windows))
        self.moves.heartbeat(self.adverts[claim.ticket.worker], [progress], draining=False)

    def record(self, caller=None):
        [account] = accounts_of(self.ledger, self.settings, caller or Caller())
        return account

    def pauses(self):
        return [(pause.vendor_model, pause.cause) for pause in self.record().pauses]

    def resume(self, name):
        lifted = resume_account(self.ledger, self.settings, Caller(), name)
        return [(pause.vendor_model, pause.cause) for pause in lifted]

    def pass_hours(self, hours, name="accounts", *times):
        redis = self.fleet.server.redis
        for field, stored in redis.hgetall(PREFIX + name).items():
            record = json.loads(stored)
            earlier = {
                key: record[key] - round(hours * HOUR * 1000) for key in times or ["ends"] if key in record
            }
            redis.hset(PREFIX + name, field, json.dumps(record | earlier))

    def paused_events(self, run):
        return [
            event.message
            for event in self.ledger.reads.events({run.run_id: None}, 0)[run.run_id]
            if event.type == "paused"
        ]


def window(used, name="five_hour", hours=1, **more):
    return PlanUse(window=name, used=used, resets_at=hours and round(time.time() + hours * HOUR), **more)


@pytest.fixture
def plan(fleet):
    with closing((ledger := Ledger(fleet.url)).database):
        yield Plan(fleet, ledger)
        assert audit_of(ledger).breaches == []


def test_a_limit_on_one_model_pauses_its_names_alone_until_it_has_been_probed(plan):
    plan.limit(plan.call("strong"), model_only=True)
    waiting = plan.submit("deep")
    assert "model 'opus' on account 'plan', paused until" in waiting.summary().waiting_for
    assert plan.paused_events(plan.run) == ["Model 'opus' on account 'plan' is paused for 3600 s."]
    assert plan.ledger.totals.status([], None).paused_accounts == []
    plan.end(plan.call("fast"))
    assert (plan.begun(), plan.pauses()) == ([], [("opus", "usage_limit")])

    plan.pass_hours(1)
    [probe] = plan.admitted()
    plan.end(plan.call("fast"))
    assert (plan.begun(), plan.record().pauses[0].probing) == ([], True)
    plan.end(probe)
    assert (len(plan.admitted()), plan.pauses()) == (1, [])


def test_a_model_that_names_no_reset_backs_off_by_itself(plan):
    claim = plan.call("strong")
    for _ in range(3):
        plan.end(claim, error_class="rate_limit", model_only=True)
        plan.pass_hours(1)
        [claim] = plan.admitted()
    assert [message.split()[-2] for message in plan.paused_events(plan.run)] == ["2", "4", "8"]


def test_a_fallback_on_the_same_account_serves_unless_all_of_that_is_paused(plan):
    plan.limit(plan.call("careful"), 100, model_only=True)
    assert plan.begun() == ["fast"]
    plan.limit(plan.claims[0])
    assert plan.begun() == []
    assert plan.run.summary().waiting_for.startswith("account 'plan', paused")
    plan.pass_hours(1)
    assert plan.begun() == ["fast"]


def test_a_run_with_no_worker_names_its_pause_too_but_promises_no_time(plan):
    plan.limit(plan.call("strong"), model_only=True)
    has_fallback = plan.submit("careful")
    plan.moves.leave("w")
    summary = plan.run.summary()
    assert summary.waiting_for.startswith("a worker with") and "'opus' on account" in summary.waiting_for
    assert (summary.waiting_reason, summary.waiting_until) == ("worker", None)
    assert "paused" not in has_fallback.summary().waiting_for


def test_a_pause_stored_in_format_1_holds_every_model(plan):
    now = round(time.time() * 1000)
    stored = {"name": "plan", "since": now, "at": now, "ends": now + HOUR * 1000, "strikes": 1}
    stored |= {"errorClass": "usage_limit", "message": "Used up."}
    plan.fleet.server.redis.hset(f"{PREFIX}accounts", "plan", json.dumps(stored))
    plan.join("spender", "fast")
    plan.submit("fast"), plan.submit("strong")
    assert (plan.begun(), plan.resume("plan")) == ([], [(None, "usage_limit")])
    assert plan.begun() == ["fast", "strong"]


@pytest.mark.parametrize("name", ["deep", "opus"])
def test_resume_lifts_a_model_by_either_name_and_leaves_its_account(plan, name):
    calls = [plan.call("strong"), plan.call("fast")]
    plan.limit(calls[0], model_only=True)
    plan.limit(calls[1])
    assert (plan.resume(name), plan.resume(name)) == ([("opus", "usage_limit")], [])
    assert (plan.begun(), plan.pauses()) == ([], [(None, "usage_limit")])


def test_resume_lifts_an_account_with_its_models_and_wakes_a_worker(plan):
    calls = [plan.call("strong"), plan.call("fast")]
    plan.limit(calls[0], model_only=True)
    plan.limit(calls[1])
    with pytest.raises(NotFound, match=r"Accounts: plan\. Models: careful, deep, fast, opus, strong"):
        plan.resume("plam")
    plan.fleet.server.redis.delete(f"{PREFIX}scope::wake")
    assert plan.resume("plan") == [(None, "usage_limit"), ("opus", "usage_limit")]
    assert plan.moves.await_wake(1)
    assert plan.begun() == ["fast", "strong"]


@pytest.mark.parametrize("full", [{"used": 1.0}, {"used": None, "in_overage": True}])
def test_a_call_that_used_the_plan_up_keeps_others_from_starting_until_the_reset(plan, full):
    plan.end(plan.call("fast"), plan_use=[window(**full), window(0.4, "seven_day", 100)])
    summary = plan.submit("strong").summary()
    assert "five_hour window is used up" in summary.waiting_for and "allow_overage" in summary.waiting_for
    assert summary.waiting_until.timestamp() == pytest.approx(time.time() + HOUR, abs=60)
    assert plan.begun() == []
    plan.pass_hours(1.01)
    assert len(plan.admitted()) == 1


def test_only_the_full_window_is_blamed_for_overage(plan):
    windows = [window(1.0, in_overage=True), window(0.4, "seven_day", 100, in_overage=True)]
    plan.report(plan.call("fast"), *windows)
    assert plan.record().pauses[0].until.timestamp() == windows[0].resets_at


def test_a_running_call_pauses_what_its_window_limits_and_a_repeat_is_no_news(plan):
    claim, full = plan.call("strong"), window(1.0, "seven_day_opus", model_only=True)
    plan.report(claim, full)
    plan.submit("deep"), plan.submit("fast")
    assert (plan.begun(), plan.pauses()) == (["fast"], [("opus", "overage")])
    plan.resume("deep")
    plan.report(claim, full)
    assert plan.begun() == ["deep"]


def test_overage_goes_on_only_where_the_worker_allows_it_and_until_the_vendor_refuses(plan):
    plan.limit(plan.call("fast"), avoided_overage=True)
    plan.submit("strong")
    assert (plan.begun(), plan.pauses()) == ([], [(None, "overage")])
    assert "allow_overage" in plan.paused_events(plan.run)[0]
    plan.join("spender", "fast")
    plan.submit("fast"), plan.submit("fast")
    assert plan.begun() == ["fast"] * 3
    assert {claim.ticket.worker for claim in plan.claims} == {"spender"}

    first, second, _ = plan.claims
    plan.limit(first, 2)
    assert (plan.begun(), plan.pauses()) == ([], [(None, "usage_limit")])
    plan.end(second)
    assert plan.begun() == []


def test_an_account_whose_models_all_allow_overage_is_not_called_paused(plan):
    plan.moves.leave("w")
    plan.join("spender", *MODELS)
    plan.report(plan.call("fast"), window(1.0, in_overage=True))
    assert (plan.record().in_overage, plan.paused_events(plan.run)) == (True, [])
    assert plan.ledger.totals.status([], None).paused_accounts == []
    plan.join("w")
    assert [account.name for account in plan.ledger.totals.status([], None).paused_accounts] == ["plan"]


def test_a_submitter_cannot_allow_overage(plan):
    plan.report(plan.call("fast"), window(1.0))
    models = {"fast": plan.fleet.model.settings(account="plan", model_id="sonnet", allow_overage=True)}
    with plan.fleet.submitter(models=models) as client:
        run = plan.fleet.submit("a", client=client, **BARE)
        plan.coordinator.adjudicate(run.run_id)
        assert (plan.begun(), run.summary().waiting_reason) == ([], "account")


def test_a_report_of_a_window_that_has_reset_or_of_nonsense_pauses_nothing(plan):
    nonsense = PlanUse(window="odd", used=float("nan"), resets_at=1e30)
    plan.end(plan.call("fast"), plan_use=[window(1.0, hours=-0.001), nonsense])
    account = plan.record()
    assert (account.pauses, [(w.window, w.used, w.resets_at) for w in account.windows]) == (
        [],
        [("odd", None, None)],
    )


def test_windows_show_the_newest_report_and_go_when_stale(plan):
    slow, quick = plan.call("fast"), plan.call("strong")
    plan.report(quick, window(0.6), window(0.2, "undated", None), window(0.9, "opus", 5, model_only=True))
    plan.pass_hours(-0.001, "plan-windows", "reportedAt")  # so that it is not the calls' own millisecond
    plan.end(slow, plan_use=[window(0.5)])
    shown = [(each.window, each.vendor_model, each.used) for each in plan.record().windows]
    assert shown == [("five_hour", None, 0.6), ("undated", None, 0.2), ("opus", "opus", 0.9)]
    plan.pass_hours(2, "plan-windows", "reportedAt", "resetsAt")
    assert [each.window for each in plan.record().windows] == ["opus"]


def test_use_is_shown_with_no_worker_and_hidden_from_a_tenant(plan):
    plan.end(plan.call("fast"), usage=Usage(input_tokens=10, output_tokens=2, cost_usd=0.5))
    plan.limit(plan.call("strong"), model_only=True, usage=Usage(input_tokens=5, cost_usd=0.25))
    plan.call("fast")
    account = plan.record()
    assert (account.today.calls, account.week.usage) == (
        2,
        Usage(input_tokens=15, output_tokens=2, cost_usd=0.75),
    )
    assert [(m.name, m.workers, m.today.calls) for m in account.models if m.week.calls] == [
        ("fast", 1, 1),
        ("strong", 1, 1),
    ]
    assert (account.running, account.max_parallel) == (1, None)

    seen = plan.record(Caller(tenant="other"))
    assert (seen.today, seen.week, seen.pauses[0].message) == (None, None, "")
    assert {(model.today, model.week) for model in seen.models} == {(None, None)}

    plan.moves.leave("w")
    assert (plan.record().running, plan.record().max_parallel) == (0, 7)
    [bare] = accounts_of(plan.ledger, Settings(), Caller())
    assert ([(m.name, m.workers) for m in bare.models], bare.today.calls) == ([("fast", 0), ("strong", 0)], 3)


def test_doctor_names_a_pause(plan):
    plan.limit(plan.call("strong"), model_only=True)
    [finding] = [each for each in server_findings(plan.settings) if each.subject == "account plan"]
    assert (finding.status, "model 'opus'" in finding.message) == ("warning", True)
    assert "accounts --resume opus" in finding.remedy


def test_a_real_worker_states_its_vendors_models_and_which_may_run_into_overage(fleet):
    own = {"account": "plan", "model_id": "opus"}
    fleet.start_worker(models={"fast": own, "strong": own | {"allow_overage": True}})
    with closing((ledger := Ledger(fleet.url)).database):
        [account] = accounts_of(ledger, Settings(), Caller())
    stated = [(model.name, model.vendor_model, model.allow_overage) for model in account.models]
    assert stated == [("fast", "opus", False), ("strong", "opus", True)]


def test_the_vendors_words_to_one_tenant_reach_no_other(plan):
    plan.limit(plan.call("fast"))
    ledger, own = plan.ledger, plan.run
    request = request_of(ledger.reads.whole(own.run_id).state, ledger.texts.read)
    ledger.controls.submit("other", "", request.model_copy(update={"caller": Caller(tenant="other")}))
    assert plan.begun() == []
    other = plan.fleet.client.run("other")
    assert ["Used up." in run.summary().waiting_for for run in (own, other)] == [True, False]
    shown = [ledger.totals.status([], tenant).paused_accounts[0].message for tenant in (None, "other")]
    assert shown == ["Used up.", "Another tenant's call met the limit."]
