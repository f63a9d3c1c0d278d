import json
from datetime import UTC, datetime

from okstra_workers.mcp import replies
from okstra_workers.model.receipt import Failure, RoundVerdict
from okstra_workers.views.ending import ending
from okstra_workers.views.report import report_of
from okstra_workers.views.report_formats import as_markdown
from okstra_workers.views.run import RunView
from tests.support.records import receipt
from tests.unit.views.test_front_ends import dashboard_html

VERDICT = RoundVerdict(round=0, status="failed", failed_packet_ids=["a"], checks=[], issues=["Too vague."])
FAILURE = Failure(code="plan_invalid", message="The verifier rejected the plan. Too vague.", resumable=False)
RUN = receipt(status="failed", failure=FAILURE, verdicts=[VERDICT], plan_verdicts=[VERDICT])
VIEW = RunView(RUN)


def test_a_verdict_that_ended_the_run_on_its_plan_is_shown_once():
    assert ending(VIEW).count("Too vague.") == 1
    assert "Last verdict: failed on the plan" in ending(VIEW)
    assert as_markdown(report_of(VIEW, datetime.now(UTC))).count("### Plan review") == 1
    assert len(json.loads(replies._text(RUN, "verdicts", None))) == 1
    assert dashboard_html(RUN).partition('id="verdicts"')[2].count("Too vague.") == 1
