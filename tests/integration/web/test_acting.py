"""Steering a run from its page, in a real Chromium."""

import json

from playwright.sync_api import expect

from tests.integration.operating.test_up import up
from tests.integration.web.visitor import button, sign_in
from tests.support.repositories import commit

TERMS = {"rationale": "Why.", "scopeEffect": "None.", "addedWork": "None.", "changesDirection": False}


def test_one_packet_is_told_and_the_run_is_then_revised(page, api):
    model = api.fleet.model
    model.rules({"stage": "packet", "wait": "web-told"})
    run_id = api.submit("locks", "queues")
    model.await_calls(2)
    page.goto(f"/runs/{run_id}")
    page.get_by_role("link", name="Tell…").click()
    expect(page.get_by_label("Instruction")).to_be_focused()
    page.keyboard.type("Use <b>tabs</b>.")
    page.get_by_label("Only for packet").select_option("queues")
    page.evaluate("document.querySelector('main').dataset.shown = 'stale'")
    expect(page.locator("main")).not_to_have_attribute("data-shown", "stale")
    button(page, "Tell the run").click()
    expect(page.locator("#notice")).to_contain_text("The run was told. It goes to packet queues")
    model.await_calls(2, packet="queues")
    page.reload()
    expect(page.locator("#notice")).to_have_count(0)

    # The run ends under a second instruction, which then becomes a revision.
    page.get_by_role("link", name="Tell…").click()
    typed = page.locator("#tell").get_by_label("Instruction")
    typed.fill("And sort them.")
    model.release("web-told")
    expect(page.locator("#status")).to_have_text("unverified")
    expect(page.locator("#tell")).to_contain_text("The run has moved on")
    expect(typed).to_be_focused()
    button(page, "Tell the run").click()
    expect(page.get_by_role("alert")).to_contain_text("has ended")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.get_by_label("Instruction")).to_have_value("And sort them.")
    page.get_by_label("Budget in USD").fill("$5")
    button(page, "Start the revision").click()
    expect(page.locator("#notice")).to_contain_text("The revision was submitted")
    expect(page.get_by_role("link", name=f"Revises {run_id}")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_contain_text("And sort them.")


def test_a_refusal_goes_on_a_reload_and_when_it_no_longer_holds(page, api):
    api.fleet.model.rules({"wait": "never"})
    run_id = api.submit("a")
    api.fleet.model.await_calls()
    api.http().post(f"/v1/runs/{run_id}/cancel")
    api.await_status(run_id, "cancelled")
    page.goto(f"/runs/{run_id}")

    def be_refused():
        page.get_by_label("New budget").fill("1,000")
        button(page, "Resume").click()
        expect(page.get_by_role("alert")).to_contain_text("could mean 1000 or 1")
        expect(page).to_have_url(f"/runs/{run_id}")

    be_refused()
    assert page.reload().status == 200
    expect(page.get_by_role("alert")).to_have_count(0)

    page.clock.install()
    be_refused()
    api.http().post(f"/v1/runs/{run_id}/resume")
    page.clock.fast_forward(10_000)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_label("New budget")).to_have_value("1,000")


def test_a_number_in_ones_own_words_is_that_number(page, api):
    options = [
        TERMS | {"answer": "2", "recommended": True},
        TERMS | {"answer": "1"},
        TERMS | {"answer": "Many"},
    ]
    questions = [
        {"id": name, "question": f"How many {name}?", "options": options} for name in ("nodes", "disks")
    ]
    plan = {"packets": [{"packetId": "a", "objective": "A.", "doneWhen": ["A"]}], "clarifications": questions}
    api.fleet.model.rules({"stage": "plan", "nth": [1], "text": json.dumps(plan)})
    run_id = api.submit(clarifications="ask")
    page.goto(f"/runs/{run_id}")
    page.locator("#question-nodes").get_by_label("own words").fill("3")
    page.locator("#question-disks").get_by_role("radio").nth(1).check()
    button(page, "Send answers").click()
    expect(page.locator("#notice")).to_have_text("The planner has your answers.")
    decisions = api.http().get(f"/v1/runs/{run_id}/receipt").json()["decisions"]
    assert [decision["answer"] for decision in decisions] == ["3", "1"]


def test_a_form_that_one_goes_back_to_starts_another_run(page, api):
    page.goto("/submit")
    runs = set()
    for _ in range(2):
        page.get_by_label("Task").fill("The same again.")
        button(page, "Submit the run").click()
        expect(page.locator("#notice")).to_contain_text("The task was submitted")
        runs.add(page.url)
        page.go_back()
    assert len(runs) == 2


def test_under_up_a_folder_and_a_check_give_a_tested_patch(fleet, new_page, tmp_path):
    folder, state = tmp_path / "my app", tmp_path / "state"
    commit(folder, {"app.txt": "broken\n"})
    plan = {"packets": [{"packetId": "mend", "objective": "Mend it.", "doneWhen": ["Mended"]}]}
    fleet.model.rules(
        {"stage": "plan", "text": json.dumps(plan)}, {"stage": "packet", "shell": "echo mended > app.txt"}
    )
    with up(fleet, fleet.config(redis_url=None, state_dir=str(state)), state) as machine:
        page, token = new_page(machine.said(r"API and dashboard +(\S+)")), machine.said(r"only once: (\S+)")
        page.goto("/submit")
        sign_in(page, token)
        page.get_by_label("Task").fill("Mend the app.")
        page.get_by_label("Repository").fill(str(folder))
        page.get_by_label("Check, one command").fill("grep -q mended app.txt\n\ntest -s app.txt\n")
        page.get_by_label("Budget").fill(" $2.50 ")
        button(page, "Submit the run").click()
        expect(page.get_by_role("alert")).to_contain_text("may not name the server's folders")
        other = page.context.new_page()
        other.goto(machine.said(r"Submit a folder +(\S+)"))
        expect(other.locator("#repo-hint")).to_contain_text("A folder on this machine")
        other.close()
        button(page, "Submit the run").click()
        expect(page.locator("#notice")).to_contain_text("The task was submitted")
        expect(page.locator("#status")).to_have_text("passed")
        expect(page.locator("#patch")).to_contain_text("mended")
        with machine.api(token) as api:
            receipt = api.get(f"/v1/runs/{page.url.rpartition('/')[2]}/receipt").json()
            remote = api.post("/v1/runs", json={"task": "Read it.", "workspace": str(folder)})
        assert sorted(receipt["proof"]) == ["check", "check-2"]
        assert remote.status_code == 422
        page.goto("/submit?as=job")
        page.get_by_label("Job, as YAML").fill(
            json.dumps({"task": "t", "attachments": [f"{folder}/app.txt"]})
        )
        button(page, "Submit the run").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot name a path")
    assert (folder / "app.txt").read_text() == "broken\n"
