"""A batch's table and a cancelled packet, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.integration.web.visitor import words
from tests.support.fleet import PATIENCE, packets, until

PHONE = {"width": 390, "height": 844}
SCRIPT = "<script>alert(1)</script>"


def names(page):
    return page.locator("#items .name > a")


def choose(page, status):
    page.get_by_role("navigation", name="by status").get_by_role("link", name=status).click()


def cancel(page):
    page.get_by_text("Cancel run").click()
    page.get_by_role("button", name="Yes, cancel it").click()


@pytest.fixture
def batch(api):
    """Of 130 items, three have passed, three have failed, and the seventh is held in its call."""
    api.fleet.model.rules(
        {"holds": "<bad", "error": "refusal", "message": f"\x1b[31mNo\x1b[0m *way* {SCRIPT}"},
        {"holds": "<held>", "wait": "held"},
        {"holds": "<later", "wait": "never"},
    )
    first = ["ok1", "bad1", "ok2", "ok3", "bad2", "bad3", "held"]
    items = [{"name": name} for name in [*first, *(f"later{number}" for number in range(123))]]
    run_id = api.submit("a", task="Do <{{name}}>.", forEach={"items": items}, maxParallel=1)
    run = api.fleet.client.run(run_id)
    until(lambda: [item.packet_id for item in run.packets(status="running")] == ["held"], "the seventh item")
    return run


def test_a_batchs_failures_come_first_and_lead_to_their_runs_and_its_table_stays_live(page, api, batch):
    page.set_viewport_size(PHONE)
    page.goto(f"/runs/{batch.run_id}")
    assert names(page).all_inner_texts()[:5] == ["bad1", "bad2", "bad3", "held", "later0"]
    expect(page.locator("#item-6")).to_be_in_viewport(ratio=1)
    expect(page.locator("#item-2")).to_contain_text(f"No *way* {SCRIPT}")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    names(page).first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Do <bad1>.")
    expect(page.locator("#batch")).to_contain_text("Item bad1 of")
    page.get_by_role("link", name=f"batch {batch.run_id}").click()

    choose(page, "Completed 3")
    expect(names(page)).to_have_text(["ok1", "ok2", "ok3"])
    expect(page.locator("#item-1")).to_contain_text("$0.01")
    api.fleet.model.release("held")
    expect(names(page)).to_have_text(["ok1", "ok2", "ok3", "held"])

    api.fleet.model.await_calls(8)
    cancel(page)
    choose(page, "Cancelled 1")
    expect(names(page)).to_have_text(["later0"])
    expect(page.locator("#items-not_run")).to_have_text("Not run 122")


def test_paging_keeps_the_filter_and_the_search(page, batch):
    page.goto(f"/runs/{batch.run_id}")
    choose(page, "Pending 123")
    page.locator("#items-next").click()
    expect(names(page)).to_have_text([f"later{number}" for number in range(50, 100)])
    page.locator("#items-last").click()
    expect(page.get_by_role("navigation", name="More items")).to_contain_text("101 to 123 of 123")
    names(page).last.click()  # It has no step yet, and so no run.
    expect(page.get_by_role("heading", level=1)).to_have_text("later122")
    page.go_back()

    page.get_by_role("searchbox").fill("LATER 1")
    page.keyboard.press("Enter")
    expect(names(page)).to_have_text([f"later{number}" for number in range(123) if "1" in str(number)])
    page.get_by_role("searchbox").fill("e")
    page.keyboard.press("Enter")
    expect(page.locator("#items-all")).to_have_text("All 124")
    choose(page, "All")
    page.locator("#items-last").click()
    expect(page.get_by_role("navigation", name="More items")).to_contain_text("101 to 124 of 124")

    page.goto(f"/runs/{batch.run_id}?status=failed&packets=9999")
    expect(names(page)).to_have_text(["bad1", "bad2", "bad3"])
    page.get_by_role("searchbox").fill("nothing")
    page.keyboard.press("Enter")
    expect(page.locator("#items")).to_contain_text("No items match.")
    assert page.goto(f"/runs/{batch.run_id}?status=broken").status == 422


def test_a_cancel_marks_the_packet_that_ran_and_not_the_one_after_it(page, api):
    api.fleet.model.rules({"packet": "busy", "wait": "never"})
    run_id = api.submit("busy", "after<busy")
    api.fleet.model.await_calls(packet="busy")
    page.goto(f"/runs/{run_id}")
    cancel(page)
    expect(page.locator("#packets summary > .badge")).to_have_text(["cancelled", "not run"])
    expect(page.locator("#graph .note")).to_have_text(["cancelled", "not run"])
    report = api.fleet.cli("report", run_id, "--out", f"{run_id}.md")
    assert report.returncode == 0
    assert "| busy | cancelled |" in (api.fleet.folder / f"{run_id}.md").read_text()


def test_a_large_runs_failed_packet_is_first_wherever_it_is_in_the_plan(visitor, api):
    api.fleet.model.rules({"packet": "gate", "error": "refusal"})
    run_id = api.submit(*packets(*(f"p{number}<gate" for number in range(60))), "gate", token="bulk")
    api.await_status(run_id, "failed")
    bulk = visitor("bulk")
    assert "Failed 1 Not run 60 Packet Status Reason or objective gate failed" in words(
        bulk.get(f"/runs/{run_id}")
    )
    assert "Do gate." in words(bulk.get(f"/runs/{run_id}/packets/61"))


def test_an_ended_batch_shows_its_summary_and_offers_its_results_without_repeating_them(visitor, api):
    api.fleet.model.rules({"stage": "synthesis", "text": "All is well."}, {"text": "A long result."})
    each = {"items": [{"name": "x"}, {"name": "y"}], "summarize": True}
    run_id = api.submit("a", task="Do {{name}}.", forEach=each, token="bulk")
    api.fleet.client.run(run_id).wait(PATIENCE)
    bulk = visitor("bulk")
    text = words(bulk.get(f"/runs/{run_id}"))
    assert ("All is well." in text, "Download the results" in text, "A long result." in text) == (
        True,
        True,
        False,
    )
    assert "A long result." in bulk.get(f"/runs/{run_id}/output").text
