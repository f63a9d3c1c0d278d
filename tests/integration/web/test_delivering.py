"""Delivery by a fleet, in a real Chromium and on a real Gitea."""

from playwright.sync_api import expect

from okstra_workers import Client
from tests.integration.mcp import test_delivering as through_the_api
from tests.support.fleet import PATIENCE

api, repo = through_the_api.api, through_the_api.repo
JOB, WORKFLOW = through_the_api.JOB, through_the_api.WORKFLOW


def test_a_run_is_delivered_approved_and_watched_in_a_browser(page, api, repo, tmp_path):
    with Client(api.url, api.token("acme")) as client:
        run_id = client.submit(JOB | {"workspace": str(tmp_path / "clone")}).wait(PATIENCE).run_id
    assert api.http("acme-control").post(f"/v1/runs/{run_id}/deliver/approve").status_code == 409
    page.goto(f"/runs/{run_id}")
    page.get_by_text("Open a pull request").click()
    page.get_by_label("Branch").fill("no spaces")
    page.get_by_role("button", name="Deliver", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("is no branch name")
    page.get_by_label("Branch").fill("from-the-page")
    page.get_by_label("Follow it").check()
    page.get_by_role("button", name="Deliver", exact=True).click()
    expect(page.locator("#notice")).to_have_text("The delivery was asked for.")
    workflows = page.locator("form", has_text="Changes to CI workflows")
    expect(workflows.get_by_role("insertion")).to_contain_text("on: <push>")
    workflows.locator("[name=shown]").evaluate("""field => {
        field.form.addEventListener("submit", () => { field.value = "of other changes"; })
    }""")
    page.get_by_role("button", name="Approve and push").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since")
    page.get_by_role("button", name="Approve and push").click()
    expect(page.locator("#notice")).to_contain_text("were approved")
    expect(page.locator("#delivery-state")).to_have_text("open")
    [pull] = repo.pulls()
    expect(page.locator("#delivery").get_by_role("link")).to_have_attribute("href", pull["html_url"])
    repo.merge(pull["number"])
    expect(page.locator("#delivery-state")).to_have_text("merged")
