"""A batch's failures and findings, in each front end."""

from okstra_workers.views.ending import ending
from okstra_workers.views.run import RunView
from tests.support.records import packet, receipt
from tests.unit.views.test_front_ends import dashboard_html, text_of
from tests.unit.views.test_outcome import findings, markdown


def item(number, name, **fields):
    return packet(str(number), number=number, item={"name": name}, required=False, **fields)


def test_a_report_names_the_failed_items_first():
    items = [item(1, "a b", status="cancelled"), item(2, "c d", status="failed", error="No.")]
    shown = markdown(receipt(status="cancelled", packets=items))
    assert "c d | failed | No. |\n| 1" in shown
    assert "optional" not in shown


def test_a_finding_is_shown_with_its_item():
    items = [item(1, "clean", data=findings()), item(2, "leaky", data=findings("low", "high"))]
    run = receipt(packets=items, data=[{"item": each.item, "data": each.data} for each in items])
    assert "clean completed no findings 2. leaky completed 2 findings (1 high, 1 low)" in text_of(
        dashboard_html(run)
    )
    assert "high: leaky: No. 1" in ending(RunView(run))
