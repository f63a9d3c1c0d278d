"""The terminal, the report, the dashboard and MCP say the same about one run."""

import html
import re
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from okstra_workers.mcp import replies
from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.listings import Page
from okstra_workers.model.packet_lists import PacketPage
from okstra_workers.views.ending import ending
from okstra_workers.views.report import report_of
from okstra_workers.views.report_formats import as_html
from okstra_workers.views.run import Note, RunView
from okstra_workers.web.pages import PageRequest
from okstra_workers.web.runs import run_page
from tests.support.records import END, attempt, packet, receipt, summary

USAGES = [Usage(input_tokens=1200, output_tokens=50, cost_usd=0.0234), None]
CHECK = {"checkId": "c1", "status": "failed", "evidence": "No lock is taken."}
VERDICT = {
    "round": 1,
    "status": "failed",
    "failedPacketIds": ["locks"],
    "checks": [CHECK],
    "issues": ["Racy."],
}
FAILED = receipt(
    status="failed",
    failure={"code": "verification_failed", "message": "It was rejected twice.", "resumable": False},
    packets=[packet("locks", handoff="Done.", claimed_status="partial"), packet("queues", status="failed")],
    attempts=[attempt(packet_id="locks", usage=usage) for usage in USAGES],
    usage=total_usage(USAGES),
    verdicts=[VERDICT],
    gates=[{"name": "tests", "round": 1, "status": "failed", "sandboxed": True, "output": "1 test hung"}],
    changed_files=["lock.py", "test_lock.py"],
    changed_tests=["test_lock.py"],
    decisions=[{"id": "q", "question": "Which store?", "answer": "Valkey", "how": "assumed"}],
    notices=["Two files were <withheld>."],
)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def in_the_dashboard(run):
    return text_of(dashboard_html(run))


def dashboard_html(run):
    glance = summary(**run.model_dump(by_alias=False), packets_total=len(run.packets))
    operations = SimpleNamespace(
        overview=lambda _, brief: run.model_copy(update={"packets": [], "attempts": []}),
        packets=lambda *_, **__: PacketPage(items=run.packets),
        attempts=lambda *_: Page(items=run.attempts),
    )
    return page_from(operations, glance)


def page_from(operations, glance):
    session = SimpleNamespace(may=lambda _: True, form_key="", identity=SimpleNamespace(name="me"))
    http = {"type": "http", "method": "GET", "query_string": b"", "path_params": {"run_id": glance.run_id}}
    return run_page(PageRequest(Request(http), session, operations, {}), glance).body.decode()


FRONT_ENDS = {
    "terminal": lambda run: ending(RunView(run)),
    "report": lambda run: text_of(as_html(report_of(RunView(run), END))),
    "dashboard": in_the_dashboard,
    "mcp": lambda run: replies.page_of(run, "summary", None, 0, 40_000).text,
}


@pytest.fixture(params=FRONT_ENDS)
def show(request):
    return FRONT_ENDS[request.param]


def test_each_front_end_tells_the_same_facts(show):
    facts = [
        "Run r1 failed after 1m 15s.",
        "It was rejected twice.",
        "partial",
        "queues",
        "Racy.",
        "No lock is taken.",
        "on all patches",
        "timed out",
        "1 test hung",
        "test_lock.py",
        "Which store?",
        "Valkey",
        "Two files were <withheld>.",
        "$0.0234+",
    ]
    shown = show(FAILED)
    assert [fact for fact in facts if fact not in shown] == []


def test_a_note_that_is_added_to_the_view_reaches_each_front_end(show, monkeypatch):
    monkeypatch.setattr(RunView, "notes", [Note("Delivery", "It was pushed to:", ["fix/locks"])])
    shown = show(FAILED)
    assert "It was pushed to:" in shown and "fix/locks" in shown


def test_each_front_end_knows_a_batch(show):
    items = [packet(name, item={"file": name}, run_id=f"r1.{name}") for name in "12"]
    assert re.search("2 items|Items", show(receipt(packets=items)))


def test_an_overview_says_nothing_that_it_would_undercount():
    cited = {"path": "a.py", "line": 1, "endLine": 1, "madeBy": "synthesis", "state": "read"}
    run = receipt(evidence=[cited], reused=["plan"])
    assert [note.topic for note in RunView(run).notes] == ["Cost", "Evidence"]
    assert RunView(run, summary()).notes == []
