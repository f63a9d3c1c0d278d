"""What the pages say."""

import re
from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest

from okstra_workers.model.accounts import AccountPause, AccountRecord
from okstra_workers.model.calls import Usage
from okstra_workers.model.checks import Verdict
from okstra_workers.model.listings import Backlog, BacklogCause, FleetStatus, Page, SpendRow
from okstra_workers.model.receipt import GateRecord, RoundVerdict, Vote
from okstra_workers.views.accounts import HEADINGS
from okstra_workers.web.rendering import render
from okstra_workers.web.spending import chart_of, total_of
from okstra_workers.web.work import ATTEMPTS_SHOWN, attempts_page
from tests.integration.web.visitor import field, words
from tests.support.fleet import BARE
from tests.support.records import receipt
from tests.unit.views.test_front_ends import in_the_dashboard


def test_runs_are_filtered(visitor, api):
    for team in ("red", "blue"):
        api.await_status(api.submit("a", task=f"For {team}.", labels={"team": team}), "unverified")
    acme = visitor("acme")

    def listed(query):
        return re.findall(r"For (red|blue)\.", acme.get(f"/?{query}").text)

    assert listed("status=unverified&hours=1") == ["blue", "red"]
    assert listed("label=team%3Dred") == ["red"]
    assert listed("status=failed") == []


def test_a_wrong_address_is_explained(visitor, api):
    acme, run = visitor("acme"), f"/runs/{api.submit('a')}"
    wrong = ["/?label=x", "/?status=x", "/?hours=x", "/?cursor=x", "/spend?days=8", f"{run}?packets=-1"]
    missing = ["/nowhere", "/runs/none", f"{run}/packets/0", f"{run}/packets/{10**20}", "/static/app.py"]
    for address in [*wrong, f"{run}?attempts={10**20}", *missing]:
        reply = acme.get(address)
        assert reply.status_code == (404 if address in missing else 422), address
        assert (
            'role="alert"' in reply.text and "default-src 'none'" in reply.headers["content-security-policy"]
        )
    assert acme.get(f"{run}?packets=999&attempts=999").status_code == 200


def test_a_refused_task_comes_back_as_typed(visitor):
    reply = visitor("acme").send_form("/submit", task="Keep </textarea> this.", budget="nan")
    assert reply.status_code == 422 and "must be a number" in reply.text
    assert "Keep &lt;/textarea&gt; this." in reply.text and field(reply, "budget") == "nan"


def test_a_second_click_gives_the_same_run(visitor):
    acme = visitor("acme")
    form = {"job": "{task: Twice., approve: plan, packets: [{packetId: a, objective: A.}]}", "once": "1"}
    first, second, other = (acme.send_form("/submit", **form | more) for more in ({}, {}, {"once": "2"}))
    assert first.headers["location"] == second.headers["location"] != other.headers["location"]


def test_unknown_cost_is_not_zero(visitor, api):
    api.fleet.model.rules({"packet": "mute", "usage": None})
    run_id = api.submit("mute", token="spender")
    api.await_status(run_id, "unverified")
    spender = visitor("spender")
    for address in (f"/runs/{run_id}", "/spend"):
        text = words(spender.get(address))
        assert "Cost unknown" in text and "Tokens unknown" in text, address
    api.await_status(api.submit("a", token="spender"), "unverified")
    assert "Cost $0.01+" in words(spender.get("/spend"))


def test_an_unchanged_run_is_not_sent_again(visitor, api):
    run_id = api.submit("a")
    api.await_status(run_id, "unverified")
    acme = visitor("acme")
    stamp = re.search(r'data-shown="(\w+)"', acme.get(f"/runs/{run_id}").text)[1]
    assert acme.get(f"/runs/{run_id}", headers={"X-Shown": stamp}).status_code == 204
    assert acme.get(f"/runs/{run_id}/output").text.count("Work on a by fast") == 1


def rendered(template, **context):
    return words(SimpleNamespace(text=render(template, **context).body.decode()))


def test_dissent_and_gates_are_shown():
    lost = Vote(model="strict", verdict=Verdict(status="failed", issues=["It leaks."]))
    verdict = RoundVerdict(
        status="passed", round=1, votes=[lost, Vote(model="down", verdict=None)], dissent=[lost]
    )
    gate = GateRecord(name="tests", round=1, status="failed", sandboxed=False, output="Timed out.")
    run = receipt(verdicts=[verdict], gates=[gate])
    text = in_the_dashboard(run)
    assert "strict: failed down: no verdict Dissent from strict It leaks." in text
    assert "Gate tests no sandbox round 1 · on all patches · timed out Timed out." in text


def test_paused_accounts_and_the_backlog_are_shown():
    until = datetime(2030, 1, 1, tzinfo=UTC)
    paused = AccountPause(account="api", since=until, until=until, cause="usage_limit", message="Used up.")
    account = AccountRecord(name="api", models=[], running=0, windows=[], pauses=[paused])
    admin = SimpleNamespace(may=lambda _: True, form_key="", identity=SimpleNamespace(name="root"))
    causes = [BacklogCause(steps=1000, waiting_for="a worker"), BacklogCause(steps=200)]
    backlog = Backlog(model="fast", steps=1200, oldest_wait_seconds=75, causes=causes)
    fleet = FleetStatus(workers=0, slots=0, busy=0, open_runs=1, backlog=[backlog], paused_accounts=[])
    empty = {"workers": [], "headings": HEADINGS, "refusal": None, "own_command": None}
    text = rendered("fleet.html", fleet=fleet, accounts=[account], session=admin, **empty)
    assert "'api' is paused (a usage limit), until 2030-01-01 00:00:00 UTC. Used up. Lift this pause" in text
    assert "fast a worker (1,000 steps) nothing: about to start (200 steps) 1,200 1m 15s No worker" in text


def test_the_fleets_page_names_the_calls_that_run(visitor, api):
    api.fleet.model.rules({"packet": "gate", "wait": "never"})
    api.submit("gate", token="bulk")
    api.fleet.model.await_calls(packet="gate")
    assert re.search(r"w1 \d of 8 slots busy .* gate fast", words(visitor("bulk").get("/fleet")))


@pytest.mark.parametrize("total", [0, 1, ATTEMPTS_SHOWN, ATTEMPTS_SHOWN + 1, 396, 397, 398, 30_000])
def test_the_latest_attempts_are_found_in_few_reads(total):
    reads = []

    def attempts(_, cursor, limit):
        reads.append(limit)
        end = int(cursor) + limit
        return Page(
            items=list(range(total)[int(cursor) : end]), next_cursor=str(end) if end < total else None
        )

    _, page = attempts_page(SimpleNamespace(attempts=attempts), "run", None)
    assert page.items == list(range(total)[-ATTEMPTS_SHOWN:])
    assert sum(reads) < ATTEMPTS_SHOWN + 30


def test_a_model_with_no_price_makes_spend_a_lower_bound():
    today = date(2030, 1, 7)
    rows = [
        SpendRow(day=today, tenant="t", model=model, calls=1, usage=Usage(output_tokens=1, cost_usd=usd))
        for model, usd in {"cheap": 1, "dear": 3, "unpriced": None}.items()
    ]
    assert total_of("", rows).spend.cost == "$4.00+"
    *earlier, last = chart_of(rows, today, 7).columns
    assert [(p.total.name, p.top, p.height) for p in last.pieces] == [("dear", 25, 75), ("cheap", 0, 25)]
    assert last.unknown and not any(column.pieces or column.unknown for column in earlier)


def test_an_attempt_shows_its_transcript_and_gives_its_stream(visitor, api):
    api.fleet.model.rules({"shell": "echo '<b>loud</b>'"})
    run_id = api.submit("a")
    api.await_status(run_id, "unverified")
    [attempt] = api.http().get(f"/v1/runs/{run_id}/attempts").json()["items"]
    reader, address = visitor("acme"), f"/runs/{run_id}/attempts/{attempt['attemptId']}"

    page = reader.get(address).text
    assert "<pre>\n&lt;b&gt;loud" in page and f'href="{address}/stream"' in page
    stream = reader.get(f"{address}/stream")
    assert stream.text.endswith("--- stderr ---\n<b>loud</b>\n")
    assert stream.headers["content-type"].startswith("text/plain")


def test_a_run_is_told_and_revised_and_its_unfinished_patch_is_marked(visitor, api, tmp_path):
    (tmp_path / "app.py").write_text("old\n")
    turns = [{"write": {"app.py": "<b>new</b>\n"}}, {"wait": "never", "talk": True}]
    api.fleet.model.rules({"packet": "edit", "turns": turns})
    run = api.fleet.submit(
        "edit", workspace={"path": str(tmp_path)}, access="write", reviewPlan=False, **BARE
    )
    root, address, typed = visitor("root"), f"/runs/{run.run_id}", "Use </textarea><i>tabs"
    api.fleet.model.await_calls(event="held")

    refused = root.send_form(f"{address}/tell", text=typed, packet="none")
    assert refused.status_code == 422 and typed in words(refused) and "<i>" not in refused.text
    assert root.send_form(f"{address}/tell", text=typed).status_code == 303
    api.fleet.model.await_calls(2, event="held")
    so_far = root.get(f"{address}/diff")
    assert "The work so far" in so_far.text and "&lt;b&gt;new" in so_far.text
    run.cancel()
    page = root.get(address)
    assert f"It was told {typed}" in words(page) and "<i>" not in page.text
    assert "&lt;b&gt;new" in page.text.partition('id="patch"')[2]
    download = root.get(f"{address}/patch")
    assert download.text == run.diff().patch and "unfinished.patch" in download.headers["content-disposition"]

    assert "blank" in words(root.send_form(f"{address}/revise", text=" "))
    first, second = (root.send_form(f"{address}/revise", text="Go on.", once="1") for _ in range(2))
    assert first.headers["location"] == second.headers["location"] != address
    assert f"It revises {run.run_id}" in words(root.get(first.headers["location"]))
