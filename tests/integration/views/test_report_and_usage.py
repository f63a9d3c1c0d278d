"""`report`, `usage` and a task's history, on real runs."""

import csv
import json
import re
from contextlib import closing
from datetime import UTC, date, datetime

import pytest
from markdown_it import MarkdownIt

from okstra_workers.ledger.database import PREFIX
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Decision
from okstra_workers.model.receipt import CitationRecord, GateRecord, Vote
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.usage import keep_usage, usage_since
from okstra_workers.service.usage_rows import usage_of
from okstra_workers.service.usage_table import check_grouping, first_day, grouped, usage_csv
from okstra_workers.views.report import report_of
from okstra_workers.views.report_formats import as_html, as_markdown
from okstra_workers.views.run import RunView
from tests.support.browser import chromium
from tests.support.fleet import BARE, Fleet

HOSTILE = f"""**Found it.** <script>window.harmed = true</script> <img src="x"> ![pixel](pixel.png)

```
````
## Cost

| a | b |
|---|---|
| {"wide" * 60} | 2 |

Forged
======"""
ORDER = ["Unfinished", "Task", "Output", "Handoffs", "Graph", "Timeline", "Checks", "Dissent", "Evidence"]
ORDER += ["Patch", "Assumptions", "Notices", "Cost"]
NOW = datetime.now(UTC)


def with_runs(fleet):
    fleet.start_worker()
    fleet.model.rules(
        {"packet": "broken", "error": "refusal"},
        {"packet": "locks", "model": "fast", "text": ""},
        {"mode": "escalation", "usage": {"inputTokens": 5, "costUsd": 1}, "text": "It is sound."},
    )
    fleet.passed = fleet.run("locks", "queues<locks", labels={"task": "k", "=cmd": "1"})
    fleet.failed = fleet.run("broken", "after<broken", labels={"task": "k"})
    fleet.batch = fleet.run(
        "one", task="Do {{item}}.", forEach={"items": [{"item": "1"}, {"item": "2"}]}, **BARE
    )
    return fleet


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Shared by the tests that only read its runs."""
    with closing(Fleet(tmp_path_factory.mktemp("reports"))) as fleet:
        yield with_runs(fleet)


@pytest.fixture
def full(site):
    """Every section, with hostile text wherever a model or a file can put some."""
    run = site.passed
    [verdict] = run.verdicts
    check = verdict.checks[0].model_copy(update={"status": "failed", "evidence": HOSTILE})
    against = verdict.model_copy(update={"status": "failed", "checks": [check], "issues": ["# Forged"]})
    cited = CitationRecord(path="a.py", line=3, end_line=3, state="read", text="x = '```'", made_by="locks")
    changes = {
        "task": "Review the <b>locking</b>\nand the queues.",
        "output": HOSTILE,
        "packets": [run.packets[0].model_copy(update={"claimed_status": "partial"}), run.packets[1]],
        "verdicts": [verdict.model_copy(update={"dissent": [Vote(model="other", verdict=against)]})],
        "gates": [GateRecord(name="t", round=1, status="passed", exit_code=0, sandboxed=True, output="ok")],
        "evidence": [cited],
        "patch": f"diff --git a/a.py b/a.py\n@@ -1 +1 @@\n-old\n+{'new ' * 60}\n",
        "decisions": [Decision(id="q", question="Which | API?", answer="<i>New</i>", how="assumed")],
        "notices": ["![x](pixel.png)", "1. # Forged", "---"],
    }
    return report_of(RunView(run.model_copy(update=changes)), NOW)


def test_markdown_has_only_the_reports_own_markup(full):
    html = MarkdownIt("commonmark").enable("table").render(as_markdown(full))
    assert re.findall("<h2>(.*)</h2>", html) == ORDER
    assert html.count("<h1>") == 1
    assert not re.search("<(script|img|b|i|a|hr|ol|strong)[ >]", html)
    assert HOSTILE in as_markdown(full)


def test_the_page_is_inert_and_prints_whole(full, tmp_path):
    (tmp_path / "report.html").write_text(as_html(full))
    with chromium() as browser:
        page, complaints = browser.new_page(), []
        page.on("console", lambda line: complaints.append(line.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("h2").all_inner_texts() == ORDER
        assert page.locator("script, img, details:not([open])").count() == 0
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 900})
        clipped = """[...document.querySelectorAll('main, section, pre, table, .graph')]
            .filter(e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1).length"""
        assert (page.evaluate(clipped), complaints) == (0, [])


def test_failed_unfinished_and_batch_runs_lead_with_their_outcome(site):
    assert site.cli("report", site.failed.run_id, "--out", "new/r.md").returncode == 0
    lead = (site.folder / "new/r.md").read_text().partition("## Output")[0]
    assert lead.startswith("# Failed")
    assert "| after | not run |" in lead
    open_run = site.failed.model_copy(update={"status": "running", "finished_at": None, "failure": None})
    assert "has not finished: it is running" in as_html(report_of(RunView(open_run), NOW))
    assert site.batch.packets[1].run_id in as_html(report_of(RunView(site.batch), NOW))
    refused = site.cli("report", site.failed.run_id, "--out", "r.pdf")
    assert (refused.returncode, ".html" in refused.stderr) == (2, True)


def test_an_escalation_counts_against_the_model_that_caused_it(site):
    (strong, fast), total = grouped([usage_of(site.passed)], "model")
    assert (fast.repair_rate, fast.escalation_rate, strong.escalated) == (0.5, 0.5, 0)
    assert (fast.cost_usd, fast.escalation_cost_usd, fast.cost_per_passed_run_usd) == (0.03, 1, 1.03)
    assert total.cost_per_passed_run_usd == total.cost_usd == site.passed.usage.cost_usd


def test_unknown_is_not_zero_and_a_batch_counts_as_its_items(site):
    _, silent = grouped([usage_of(site.failed)], "day")
    assert (silent.unreported_calls, silent.cost_usd, silent.input_tokens) == (1, None, None)
    _, batch = grouped([usage_of(site.batch)], "tenant")
    assert (batch.runs, batch.passed_runs, batch.calls) == (2, 0, 2)


def test_csv_cells_are_no_formulas(site):
    lines, _ = grouped([usage_of(site.passed)], "label")
    assert [row["name"] for row in csv.DictReader(usage_csv(lines).splitlines())] == ["'=cmd=1", "task=k"]


def test_periods_and_groupings_are_checked():
    assert first_day("7d", date(2030, 1, 7)) == date(2030, 1, 1)
    for since in ("0d", "week", "99999999999d"):
        with pytest.raises(InvalidInput, match="7d"):
            first_day(since, NOW.date())
    with pytest.raises(InvalidInput, match="tenant"):
        check_grouping("colour")


def test_a_tasks_history_has_its_latest_verdict(site):
    shown = site.cli("status", "--label", "task=k").stdout
    assert f"passed in round 1 of {site.passed.run_id}" in shown
    assert "2 runs, 1 passed, cost $1.05+" in shown
    assert "failed (packet_failed)" in shown


def test_usage_is_the_same_while_and_after_runs_are_folded(fleet):
    site = with_runs(fleet)
    before = json.loads(site.cli("usage", "--json").stdout)
    assert before["total"]["calls"] == len(site.model.calls())
    runs = [site.passed.run_id, site.failed.run_id, site.batch.run_id, site.batch.packets[0].run_id]
    with closing(DirectOperations(site.url)) as direct:
        for run_id in runs * 2:
            keep_usage(direct.ledger, run_id)
        _, midway = grouped(usage_since(direct, direct.ledger, date(2000, 1, 1)), "day")
    assert midway.model_dump() == before["total"]
    site.server.redis.delete(*site.server.redis.keys(f"{PREFIX}run*"))
    assert json.loads(site.cli("usage", "--json").stdout) == before
