"""The list of runs and the fleet's page, in a browser."""

import re
import shlex
import signal
import time

from playwright.sync_api import expect

from okstra_workers.client import Client
from okstra_workers.web.lists import RUNS_SHOWN
from tests.integration.deployment.parts import running
from tests.integration.operating.test_up import JOB, await_gone, up
from tests.support.fleet import COMMAND, PATIENCE

PHONE = {"width": 390, "height": 800}


def fits(page):
    """Nothing is cut off at the side, in the page or in a card that scrolls."""
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('#backlog, .scroll')]"
        ".every((box) => box.scrollWidth <= box.clientWidth)"
    )


def test_what_waits_for_a_person_stands_above_any_number_of_newer_runs(page, api):
    old = api.submit("a", task="An old plan.", approve="plan")
    foreign = api.submit("a", token="globex", approve="plan")
    for run_id in (old, foreign):
        api.await_status(run_id, "waiting")
    for _ in range(RUNS_SHOWN):
        api.http().post(f"/v1/runs/{api.submit('a', approve='plan')}/cancel")
    page.reload()
    first = page.locator("tbody tr").first
    expect(first).to_contain_text("An old plan. Approve the plan")
    expect(page.locator("#needs-person tbody tr")).to_have_count(1)
    with Client(api.url, token=api.token("acme")) as client:
        assert [run.run_id for run in client.runs(needs_person=True)] == [old]

    page.get_by_label("Status").select_option("needs a person")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.goto("/")
    api.http().post(f"/v1/runs/{old}/approve")
    expect(page.locator("#needs-person")).to_have_count(0)


def test_a_label_is_found_by_its_chip_and_by_typing(page, api):
    labels = {"to": "Ann, Bob", "a=b": ' Zürich, x="1" '}
    wanted, _ = api.submit("a", labels=labels), api.submit("a", labels={"to": "Ann"})
    page.reload()

    def finds_it_alone():
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(page.locator(f"#run-{wanted}")).to_be_visible()

    page.get_by_role("link", name="a=b=").click()
    finds_it_alone()
    clicked = page.get_by_label("Label").input_value()
    for typed in ("to=Ann, Bob", f"to=Ann, Bob, {clicked}"):
        page.goto("/")
        page.get_by_label("Label").fill(typed)
        page.keyboard.press("Enter")
        finds_it_alone()
    with Client(api.url, token=api.token("acme")) as client:
        assert [run.run_id for run in client.runs(labels=labels)] == [wanted]


def test_a_phone_keeps_failures_in_sight(page, api):
    api.fleet.model.rules({"holds": "<bad>", "error": "refusal"})
    each = {"items": [{"name": "good"}, {"name": "bad"}]}
    batch = api.submit("a", task="<{{name}}> " + "x" * 100, forEach=each, labels={"k" * 40: "v" * 60})
    api.await_status(batch, "failed")
    page.set_viewport_size(PHONE)
    page.reload()
    for words in ("1 failed", "Items failed: "):
        expect(page.locator(f"#run-{batch}").get_by_text(words).first).to_be_in_viewport(ratio=1)
    assert fits(page)


def pasted(command):
    return [*COMMAND, *shlex.split(command)[1:]]


def test_under_up_a_pause_is_lifted_and_the_worker_drained(browser, fleet, tmp_path):
    expect.set_options(timeout=PATIENCE * 1000)
    state = tmp_path / "with space"
    config = fleet.config(redis_url=None, state_dir=str(state))
    fleet.model.rules({"error": "usage_limit", "retryAt": time.time() + 3600, "message": "Out for today."})
    with up(fleet, config, state) as machine, browser.new_context(viewport=PHONE) as context:
        address, token = machine.said(r"dashboard +(\S+)"), machine.said(r"only once: (\S+)")
        page = context.new_page()
        page.goto(address)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        with machine.api(token) as api:
            paused = api.post("/v1/runs", json=JOB).json()["runId"]
            expect(page.locator("#paused-fast")).to_contain_text("Out for today.")
            page.goto(f"{address}/fleet")
            expect(page.locator("#backlog")).to_contain_text(
                re.compile(r"account 'fast', paused until 20\d\d")
            )
            assert fits(page)
            fleet.model.rules()
            page.goto(f"{address}/runs/{paused}")
            page.get_by_role("button", name="Lift this pause").click()
            expect(page.locator("#status")).to_contain_text("unverified")
            page.goto(f"{address}/fleet")
            expect(page.locator("#backlog, #paused-fast")).to_have_count(0)

            page.get_by_text("Drain", exact=True).click()
            page.get_by_role("button", name="Yes, drain").click()
            expect(page.get_by_text("No worker is live")).to_be_visible()
            run_id = api.post("/v1/runs", json=JOB).json()["runId"]
        command = page.locator("#start-worker").inner_text()
        with running(pasted(command), tmp_path / "second.log", env=fleet.environment()):
            page.goto(address)
            expect(page.locator(f"#run-{run_id} .badge")).to_have_text("unverified")
        assert f"To start another worker: {command}" in machine.log.read_text()
        family = machine.family()
        machine.process.send_signal(signal.SIGINT)
        assert machine.process.wait(PATIENCE) == 0
        await_gone(family)
        assert "Traceback" not in machine.log.read_text()
