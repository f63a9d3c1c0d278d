"""What the front ends say about a delivery, how long they wait for it, and how a command then exits."""

import pytest

from okstra_workers.cli.delivering import exit_code_of
from okstra_workers.mcp.replies import state_of
from okstra_workers.model.delivery import DeliveryRecord
from okstra_workers.views.delivery import changes_to, link_of
from okstra_workers.views.ending import ending
from okstra_workers.views.follower import Follower, Stop
from okstra_workers.views.report import report_of
from okstra_workers.views.report_formats import as_html, as_markdown
from okstra_workers.views.run import RunView
from okstra_workers.views.text import runs_table, status_text
from tests.support.records import END, packet, receipt, summary
from tests.unit.views.test_follower import Source
from tests.unit.views.test_front_ends import in_the_dashboard, text_of

URL = "https://forge.test/acme/shop/pulls/7"
OPEN = {"state": "open", "number": 7, "url": URL, "branch": "okstra/fix"}
WORKFLOW = ".github/workflows/ci.yml"


def everywhere(run):
    report = report_of(RunView(run), END)
    status = status_text(summary(**run.model_dump(by_alias=False)), None)
    return [ending(RunView(run)), text_of(as_html(report)), in_the_dashboard(run), status]


@pytest.mark.parametrize(
    ("delivery", "said", "code"),
    [
        (OPEN, "Pull request #7 is open.", 0),
        (OPEN | {"state": "green", "following": True}, "Pull request #7 is green, and is followed.", 0),
        (OPEN | {"state": "closed"}, "Pull request #7 is closed.", 0),
        (OPEN | {"passedOver": True}, "This run added nothing to it.", 5),
        (OPEN | {"number": None}, "The branch is pushed.", 0),
        (OPEN | {"branch": None}, "The review is posted.", 0),
        (OPEN | {"branch": None, "note": "It found nothing new."}, "An earlier review stands.", 0),
        ({"state": "failed", "note": "It is <archived>."}, "It is <archived>.", 5),
        ({"pending": True, "note": "The forge is away."}, "The forge is away.", 3),
        ({"needsApproval": [WORKFLOW]}, WORKFLOW, 3),
        ({"note": "It was cancelled."}, "Nothing was delivered.", 5),
    ],
)
def test_each_front_end_says_how_it_stands(delivery, said, code):
    run = receipt(patch="diff --git a/a b/a\n", delivery=delivery)
    assert [said in text for text in everywhere(run)] == [True] * 4
    assert exit_code_of(RunView(run)) == code


def test_to_have_nothing_to_deliver_is_no_failure():
    assert exit_code_of(RunView(receipt(no_change=True, delivery={"passedOver": True}))) == 0


def test_a_batch_is_counted_and_its_failures_are_named():
    items = [
        packet("1", item={"repo": "shop"}, run_id="r1.1", delivery=OPEN),
        packet("2", item={"repo": "old"}, run_id="r1.2", delivery={"state": "failed", "note": "Archived."}),
    ]
    run = receipt(packets=items, deliveries={"open": 1, "failed": 1})
    *whole, status = everywhere(run)
    assert all("1 open, 0 green, 0 merged, 0 closed, 1 failed" in text for text in [*whole, status])
    assert all("Archived." in text for text in whole)
    assert (exit_code_of(RunView(run)), RunView(run).delivered_to) == (5, [URL])
    assert "1 open, 1 failed" in runs_table([summary(deliveries=run.deliveries), summary()])
    assert "Delivery" not in runs_table([summary()])


@pytest.mark.parametrize(
    "url",
    ["javascript:alert(1)", "git@host:a/b.git", " https://a.test", 'https://a.test/"><b>', "https://a\x1b"],
)
def test_only_an_address_on_the_web_is_a_link(url):
    assert link_of(DeliveryRecord(url=url)) is None
    report = report_of(RunView(receipt(delivery=OPEN | {"url": url})), END)
    assert "href=" not in as_html(report)
    assert "<" not in as_markdown(report)


def test_a_report_links_to_the_pull_request():
    report = report_of(RunView(receipt(delivery=OPEN)), END)
    assert f'href="{URL}"' in as_html(report)
    assert f"<{URL}>" in as_markdown(report)


def test_a_workflow_that_is_not_found_in_the_patch_is_never_left_out_of_what_is_approved():
    code, workflow = (f"diff --git a/{path} b/{path}\n+x\n" for path in ("a.py", WORKFLOW))
    moved = "diff --git a/x.yml b/.github/workflows/x.yml\n"
    assert changes_to([WORKFLOW], code + workflow) == workflow
    assert changes_to([WORKFLOW, ".github/workflows/x.yml"], workflow + moved) == workflow + moved


@pytest.mark.parametrize(
    ("delivery", "carries", "stop"),
    [
        ({"pending": True, "byFleet": True}, False, None),
        ({"pending": True}, True, None),
        ({"pending": True}, False, Stop.ENDED),
        ({"following": True, "byFleet": True}, False, Stop.ENDED),
        ({"needsApproval": [WORKFLOW]}, True, Stop.ENDED),
    ],
)
def test_a_pending_delivery_is_awaited_only_if_someone_carries_it(delivery, carries, stop):
    for look in ("status", "events"):
        source = Source(summary(status="passed", delivery=delivery))
        follower = Follower(source, "r1", after="2", carries=lambda: carries)
        follower.step(getattr(follower, look), 0)
        assert follower.stop is stop


def test_a_wait_for_a_delivery_times_out():
    follower = Follower(
        Source(summary(status="passed", delivery={"pending": True, "byFleet": True})), "r1", 0
    )
    with pytest.raises(TimeoutError, match="still being delivered"):
        follower.end(0)


def test_an_agent_is_sent_to_its_user_for_the_patch_that_changes_workflows():
    waiting = summary(status="passed", delivery={"needsApproval": [WORKFLOW], "approvalFor": ["r1.r2"]})
    assert "Only your user can approve" in state_of(waiting).next_step
    assert "deliver r1.r2" in state_of(waiting).next_step
