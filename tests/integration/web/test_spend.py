"""Costs as people see them: lower bounds, and the day on which a call counts."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from okstra_workers.ledger.database import run_key
from okstra_workers.ledger.records import Report
from okstra_workers.mcp.replies import state_of
from okstra_workers.model.calls import CallResult, Usage
from okstra_workers.views.pull_request.accounts import cost_of
from okstra_workers.views.run import RunView, SummaryView
from tests.support import shifted_clock
from tests.support.api import Api
from tests.support.fleet import BARE, until
from tests.support.played_worker import HANDOFF, PlayedWorker

PRICED = Usage(input_tokens=100, output_tokens=10, cost_usd=0.25)
UNPRICED = Usage(input_tokens=100, output_tokens=10)
KILLED = Usage(input_tokens=7, cost_usd=0.05, complete=False)


@pytest.fixture
def worker(fleet, monkeypatch):
    shifted_clock.install(monkeypatch.setattr)
    with closing(PlayedWorker(fleet)) as played:
        yield played


@pytest.fixture
def api(fleet):
    with Api(fleet, command=shifted_clock.COMMAND) as served:
        yield served


def finish(worker, claim, usage, error=None):
    result = CallResult(text="" if error else HANDOFF, usage=usage, error_class=error)
    report = Report(ticket=claim.ticket, result=result)
    worker.coordinator.follow_up(worker.coordinator.commit(report, claim.work))


def cells(page, table):
    rows = page.locator(f"{table} tbody tr").all()
    return [row.locator("td").all_text_contents() for row in rows]


def test_one_rule_says_whether_a_cost_is_whole(fleet, worker):
    cases = {
        "priced": (PRICED, "$0.50", "220"),
        "nothing used": (Usage(), "$0.25", "110"),
        "no price": (UNPRICED, "$0.25+", "220"),
        "no report": (None, "$0.25+", "110+"),
        "killed": (KILLED, "$0.30+", "117+"),
        "running": (None, "$0.25+", "110+"),
    }
    for name, (usage, cost, tokens) in cases.items():
        run = fleet.submit("a", "b", **BARE)
        first, second = worker.calls()
        finish(worker, first, PRICED)
        if name != "running":
            finish(worker, second, usage, "refused" if name == "killed" else None)
        summary, receipt = run.summary(), run.receipt()
        assert summary.usage == receipt.usage, name
        for view in SummaryView(summary), RunView(receipt):
            assert (view.spend.cost, view.spend.tokens) == (cost, tokens), name
        assert cost_of([receipt]).startswith(f"Cost: {cost} "), name
        assert state_of(summary).cost_complete == ("+" not in cost), name
        run.cancel()


def test_a_call_with_no_price_marks_every_total_that_holds_it(fleet, worker, api, page):
    run_id = api.submit("a", "b")
    for claim, usage in zip(worker.calls(), (PRICED, UNPRICED), strict=True):
        finish(worker, claim, usage)
    worker.sweep()
    for address in "/", f"/runs/{run_id}", "/spend":
        page.goto(address)
        expect(page.locator("main").get_by_text("$0.25+", exact=True).first).to_be_visible()
    assert [row[-1] for row in cells(page, "main")] == ["$0.25+"] * 2
    for command in ["status", run_id], ["status"], ["usage"], ["accounts"]:
        assert "$0.25+" in fleet.cli(*command).stdout, command
    fleet.cli("report", run_id, "--out", "report.md")
    assert "$0.25+" in (fleet.folder / "report.md").read_text()

    # As the first release stored it.
    head = json.loads(fleet.server.redis.hget(run_key(run_id, "head"), "run"))
    del head["usage"]["unpriced"]
    fleet.server.redis.hset(run_key(run_id, "head"), "run", json.dumps(head))
    assert SummaryView(fleet.client.run(run_id).summary()).spend.cost == "$0.25+"

    revision = fleet.client.run(run_id).revise("Again.")
    finish(worker, worker.calls()[0], PRICED, "refused")
    assert "The 2 runs cost $0.50+ in all" in RunView(revision.receipt()).notes[0].text


def test_a_batch_is_a_lower_bound_where_one_item_is_and_its_budget_says_so(fleet, worker):
    job = {"task": "Do {{n}}.", "forEach": {"items": [{"n": n} for n in "abc"]}, "maxParallel": 1}
    batch = fleet.submitter(limits={"default_budget_usd": 0.2}).submit(
        job | {"packets": [{"packetId": "a", "objective": "Do it."}], **BARE}
    )
    for usage in UNPRICED, PRICED:
        (claim,) = worker.calls()
        finish(worker, claim, usage)
    until(lambda: worker.calls() or batch.summary().failure)
    view = RunView(batch.receipt())
    assert SummaryView(batch.summary()).spend.cost == view.spend.cost == "$0.25+"
    assert [item.spend.cost for item in view.packets[:2]] == ["unknown", "$0.25"]
    assert "At least $0.25 of $0.2 is spent." in batch.summary().failure.message


def test_spend_across_midnight(fleet, worker, api, page):
    # Days from now, so that the web server's own date is neither of the two.
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0) + timedelta(days=3)
    eve, day = (midnight - timedelta(days=1)).date(), midnight.date()
    shifted_clock.set_clock(fleet.server.redis, midnight - timedelta(minutes=5))
    worker.come_back()
    api.submit("early", "late")
    early, late = worker.calls()
    stopped_id = api.submit("stopped")
    (stopped,) = worker.calls()
    finish(worker, early, PRICED)
    fleet.client.run(stopped_id).cancel()
    page.goto("/spend")
    expect(page.locator("#today")).to_have_text(f"Today, {eve} in UTC: $0.25+")

    shifted_clock.set_clock(fleet.server.redis, midnight)
    page.reload()
    expect(page.locator("#today")).to_have_text(f"Today, {day} in UTC: no call yet")
    finish(worker, late, PRICED.model_copy(update={"cost_usd": 2}))
    finish(worker, stopped, PRICED)  # It ended yesterday, and only its report is late.
    page.reload()
    expect(page.locator("#today")).to_have_text(f"Today, {day} in UTC: $2.00")
    assert cells(page, "#daily") == [[str(day), "1", "110", "$2.00"], [str(eve), "2", "220", "$0.50"]]
    assert page.locator(".chart rect title").all_text_contents() == [
        f"{eve}, fast: $0.50",
        f"{day}, fast: $2.00",
    ]
    (account,) = (each for each in fleet.client.accounts() if each.week.calls)
    assert (account.today.calls, account.today.usage.cost_usd, account.week.usage.cost_usd) == (1, 2, 2.5)
    assert account.week.usage.cost_is_complete
