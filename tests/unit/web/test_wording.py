"""What a run's page makes of handoffs and of our own messages."""

import json
from types import SimpleNamespace

import pytest

from okstra_workers.model.errors import NotFound
from okstra_workers.model.listings import Page
from okstra_workers.model.packet_lists import PacketPage
from okstra_workers.views.markup import markdown_html, message_html
from okstra_workers.web.handoffs import handoff_html
from okstra_workers.web.pages import error_page
from tests.support.records import packet, receipt, summary
from tests.unit.views.test_front_ends import FRONT_ENDS, dashboard_html, in_the_dashboard, page_from


@pytest.mark.parametrize("front_end", ["dashboard", "report"])
@pytest.mark.parametrize(
    ("closing", "kept"),
    [
        ("LIMITATIONS: none\nSTATUS: COMPLETED\n", ""),
        ("**Limitations:** None.\n\n**STATUS: NO_CHANGE**", ""),
        ("LIMITATIONS: none of it ran.\nSTATUS: COMPLETED", "LIMITATIONS: none of it ran."),
        ("STATUS: PARTIAL", "STATUS: PARTIAL"),
    ],
)
def test_a_handoff_closes_only_with_what_is_news(front_end, closing, kept):
    text = f"It adds now.\n\n{closing}"
    shown = FRONT_ENDS[front_end](receipt(output=text, packets=[packet("fix", handoff=f"So. {text}")]))
    assert shown.count(f"It adds now. {kept}") == 2
    assert shown.upper().count("STATUS:") + shown.upper().count("LIMITATIONS:") == 2 * bool(kept)


def test_a_handoff_that_is_the_output_is_shown_once():
    run = receipt(output="It adds now.", packets=[packet("fix", handoff="It adds now.")])
    assert in_the_dashboard(run).count("It adds now.") == 1


def test_a_typed_handoff_is_a_table_that_keeps_to_its_room():
    data = {"findings": [{"severity": "high", "summary": f"<b>No. {n}"} for n in range(200)]}
    typed = packet("review", number=1, handoff=json.dumps(data), data=data)
    assert handoff_html(typed, None, "/own").count("&lt;b&gt;No. ") == 200
    page = dashboard_html(receipt(packets=[typed]))
    assert '<table class="findings">' in page and "severity" not in page
    assert 'of 200 are not shown. <a href="/runs/r1/packets/1">' in page


@pytest.mark.parametrize(
    ("message", "html"),
    [
        ("Use `tell <b>` or `x`.", "Use <code>tell &lt;b&gt;</code> or <code>x</code>."),
        ("No rule for `a', needed by `b'", "No rule for `a&#39;, needed by `b&#39;"),
        ("```sh\nls\n```", "```sh\nls\n```"),
    ],
)
def test_only_a_pair_of_backticks_in_a_message_is_code(message, html):
    assert message_html(message) == html


def test_a_short_text_cannot_make_a_large_table():
    assert "<table" not in markdown_html("|a" * 100 + "\n" + "|-" * 100 + "\n" + "a\n" * 100)


def test_a_refusal_and_a_failure_show_their_commands_as_code():
    failure = {"code": "packet_failed", "message": "Try `doctor`.", "resumable": False}
    refused = error_page(NotFound(failure["message"])).body.decode()
    for page in (refused, dashboard_html(receipt(status="failed", failure=failure))):
        assert "Try <code>doctor</code>." in page


def test_a_verdict_says_which_criterion_a_check_is():
    checks = [{"checkId": "c2", "status": "passed", "evidence": "Seen."}]
    verdict = {"round": 1, "status": "passed", "checks": checks}
    run = receipt(asked={"criteria": ["It is short", "It is true"]}, verdicts=[verdict])
    assert "c2 It is true Seen." in in_the_dashboard(run)


def test_a_runs_page_tells_of_a_webhook_that_was_given_up():
    operations = SimpleNamespace(
        overview=lambda *_, **__: receipt(),
        packets=lambda *_, **__: PacketPage(items=[]),
        attempts=lambda *_: Page(items=[]),
    )
    page = page_from(operations, summary(webhook_failure="It got <400>."))
    assert "It got &lt;400&gt;." in page.partition('id="outcome"')[2].partition("</section>")[0]
