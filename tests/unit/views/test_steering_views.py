"""What is said of continued calls, unfinished patches and accounts."""

import pytest

from okstra_workers.api import metrics
from okstra_workers.model.accounts import AccountModel, AccountPause, AccountRecord, PlanWindow
from okstra_workers.model.steering import LeftOut, WorkSoFar
from okstra_workers.views.accounts import accounts_text, use_rows
from okstra_workers.views.parts import call_result, taken_up
from okstra_workers.views.report import report_of
from okstra_workers.views.report_formats import as_markdown
from okstra_workers.views.run import RunView
from okstra_workers.views.steering import caveats
from okstra_workers.views.timeline import timeline_html
from tests.support.records import END, START, attempt, receipt


@pytest.mark.parametrize(
    ("error_class", "then", "result", "is_alarming"),
    [
        ("timeout", {"continues": "a1"}, "continued after timeout", False),
        ("cancelled", {"continues": "a1"}, "stopped, and continued", False),
        ("timeout", {}, "timeout", True),
        ("timeout", {"continues": "a1", "mode": "escalation"}, "timeout", True),
    ],
)
def test_a_call_that_was_continued_is_not_shown_as_a_failure(error_class, then, result, is_alarming):
    calls = [attempt(status="failed", error_class=error_class), attempt(attempt_id="a2", **then)]
    assert call_result(calls[0], taken_up(calls)) == result
    assert ('class="bar failed"' in timeline_html(calls, END)) is is_alarming


def test_a_report_marks_an_unfinished_patch():
    run = receipt(status="cancelled", unfinished_patch="diff --git a/x b/x\n+half\n")
    section = as_markdown(report_of(RunView(run), END)).partition("## Patch")[2]
    assert section.index("Unfinished") < section.index("+half") < section.index("unfinished patch of 1 file,")


def test_what_a_diff_lacks_is_named_briefly():
    lost = [LeftOut(packet_id=f"p{number}", reason="It conflicts.") for number in range(500)]
    first, second, *_, last = said = caveats(WorkSoFar(run_id="r1", left_out=lost))
    assert first.startswith("UNFINISHED") and "packet p0. It conflicts." in second
    assert (len(said), last) == (12, "It also lacks 490 more packets.")


def account(**pause):
    models = [
        AccountModel(name="big", vendor_model="opus"),
        AccountModel(name="sonnet", vendor_model="sonnet", allow_overage=True),
    ]
    window = PlanWindow(window="seven_day", vendor_model="opus", used=0.82, reported_at=START)
    pauses = [AccountPause(account="claude", message="\x1b[2J", since=START, until=END, **pause)]
    return AccountRecord(name="claude", models=models, running=0, windows=[window], pauses=pauses)


@pytest.mark.parametrize(
    ("pause", "states"),
    [
        ({"cause": "usage_limit", "vendor_model": "opus"}, ["ready", "paused", "ready"]),
        ({"cause": "usage_limit"}, ["paused", "paused", "paused"]),
        ({"cause": "overage"}, ["paused", "paused", "ready"]),
    ],
)
def test_only_those_that_a_pause_holds_are_shown_as_paused(pause, states):
    assert [row[1].partition(",")[0] for row in use_rows(account(**pause))] == states
    text = accounts_text([account(**pause)])
    assert "window of model 'opus' on account 'claude': 82% used" in text and "\x1b" not in text


def test_a_models_pause_and_a_plans_use_are_metrics():
    paused, used = metrics._accounts([account(cause="usage_limit", vendor_model="opus")])
    whose = {"account": "claude", "vendor_model": "opus"}
    assert [(each.labels, each.value) for each in paused.samples] == [(whose | {"cause": "usage_limit"}, 1)]
    assert [(each.labels, each.value) for each in used.samples] == [(whose | {"window": "seven_day"}, 0.82)]
