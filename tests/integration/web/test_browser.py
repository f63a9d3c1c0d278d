"""The dashboard in a real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from okstra_workers.client import Client
from tests.integration.web.visitor import button
from tests.support.fleet import until
from tests.support.gates import write

JOB = """\
task: Review the service.
packets:
  - {packetId: locks, objective: Review the locking.}
  - {packetId: queues, objective: Review the queues.}
"""
HOSTILE = """\
**Found it.** <script>window.harmed = true</script> <img src="/x" onerror="window.harmed = true">

![pixel](http://127.0.0.1:PORT/healthz) [click](javascript:window.harmed=true)

| a | b |
|--:|:-:|
| 1 | 2 |

LIMITATIONS: none
STATUS: COMPLETED"""


def test_a_job_is_submitted_and_followed_through_an_escalation(page, api):
    model = api.fleet.model
    model.rules(
        {"packet": "queues", "text": HOSTILE.replace("PORT", api.url.rpartition(":")[2])},
        {"stage": "verify", "round": [1, 2], "fail": ["locks"]},
        {"mode": "escalation", "wait": "web-escalation"},
    )
    page.get_by_role("link", name="New run").click()
    page.get_by_role("link", name="A whole job").click()
    wrong = JOB.replace("packets:", "pakets:")
    page.get_by_label("Job, as YAML").fill(wrong)
    button(page, "Submit the run").click()
    expect(page.get_by_role("alert")).to_contain_text("pakets")
    expect(page.get_by_label("Job, as YAML")).to_have_value(wrong)
    page.get_by_label("Job, as YAML").fill(JOB)
    button(page, "Submit the run").click()

    expect(page.locator("#now")).to_contain_text(re.compile(r"locks\s+escalation\s+strong on w1"))
    page.locator("#graph a", has_text="queues").click()
    handoff = page.locator("#packet-2")
    expect(handoff.locator(".prose strong")).to_be_visible()
    expect(handoff).to_contain_text("<script>window.harmed = true</script>")
    expect(handoff.locator("script, img, a")).to_have_count(0)
    handoff.locator("summary").focus()
    top = handoff.bounding_box()["y"]
    page.evaluate("window.sameDocument = true")

    model.release("web-escalation")
    expect(page.locator("#status")).to_have_text("passed")
    expect(page.locator("#output")).to_contain_text("The synthesis by strong in call 3.")
    expect(page.locator("#verdicts summary .badge")).to_have_text(["passed", "failed", "failed"])
    expect(page.locator("#graph .escalated")).to_contain_text("locks")
    expect(page.locator("#timeline .bar")).to_have_count(9)
    expect(page.locator("#timeline .bar.escalation")).to_have_count(1)
    expect(page.locator("#stats")).to_contain_text("$0.09")
    expect(handoff.locator("summary")).to_be_focused()
    expect(handoff.locator(".prose")).to_be_visible()
    assert abs(handoff.bounding_box()["y"] - top) < 2
    assert page.evaluate("[window.sameDocument, window.harmed]") == [True, None]

    page.set_viewport_size({"width": 360, "height": 700})
    for address in (page.url, "/", "/fleet", "/spend", "/submit"):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address

    # The watch on violations does see one.
    page.evaluate("document.body.setAttribute('style', 'color: red')")
    until(lambda: page.title() and page.faults, "the planted violation")
    assert "style" in page.faults.pop()


def test_a_run_is_cancelled_and_resumed_by_keyboard(page, api):
    api.fleet.model.rules({"packet": "slow", "wait": "web-slow"})
    run_id = api.submit("slow", task="Cancel me.")
    page.get_by_role("link", name="Cancel me.").press("Enter")
    expect(page.locator("#now")).to_contain_text("slow")
    page.get_by_text("Cancel run").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("cancelled")
    expect(page.locator("#notice")).to_contain_text("The run was cancelled")
    api.await_status(run_id, "cancelled")

    api.fleet.model.release("web-slow")
    button(page, "Resume").press("Enter")
    expect(page.locator("#notice")).to_have_text("The run was resumed.")
    expect(page.locator("#status")).to_have_text("unverified")


@pytest.mark.parametrize(
    ("choice", "status"), [("Accept them", "passed"), ("Refuse, and redo the work", "failed")]
)
def test_changes_to_tests_are_shown_and_settled(page, api, tmp_path, choice, status):
    write(tmp_path / "files", {"tests/it.sh": "false\n"})
    api.fleet.model.rules({"packet": "a", "shell": "echo 'true # <b>' > tests/it.sh"})
    with Client(api.url, token=api.token("acme")) as client:
        job = {"workspace": str(tmp_path / "files"), "access": "write", "check": "sh tests/it.sh"}
        run_id = api.fleet.submit("a", client=client, **job).run_id
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#test-changes")).to_contain_text("failed before the patch, and passed with it")
    expect(page.locator("#test-changes").get_by_role("insertion")).to_contain_text("true # <b>")
    button(page, choice).click()
    expect(page.locator("#notice")).to_contain_text("accepted" if status == "passed" else "refused")
    api.await_status(run_id, status)


def test_questions_are_answered_and_the_plan_approved(page, api):
    option = {"rationale": "Why.", "scopeEffect": "None.", "addedWork": "None.", "changesDirection": False}
    options = [option | {"answer": "Redis", "recommended": True}, option | {"answer": "Postgres"}]
    questions = [
        {"id": "store", "question": "Which store?", "options": options},
        {"id": "region", "question": "Which region?"},
    ]
    plan = {"packets": [{"packetId": "a", "objective": "A.", "doneWhen": ["A"]}], "clarifications": questions}
    api.fleet.model.rules({"stage": "plan", "nth": [1], "text": json.dumps(plan)})
    page.goto("/submit")
    page.get_by_label("Task").fill("Choose a store.")
    page.get_by_label("Wait for the plan").check()
    page.get_by_label("Let the planner ask").check()
    button(page, "Submit the run").click()

    page.get_by_label("Postgres").check()
    page.get_by_label("Your answer").fill("Europe")
    page.evaluate("document.querySelector('main').dataset.shown = 'stale'")
    expect(page.locator("main")).not_to_have_attribute("data-shown", "stale")
    expect(page.get_by_label("Your answer")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#plan")).to_contain_text("Done when: Summed up")
    expect(page.locator("#asked")).to_contain_text("Which store? Postgres")
    expect(page.locator("#asked")).to_contain_text("Which region? Europe")
    button(page, "Approve the plan").click()
    expect(page.locator("#graph .completed", has_text="two")).to_be_visible()

    page.goto("/fleet")
    page.context.clear_cookies()
    expect(page.locator("#connection")).to_contain_text("Your session has ended")
