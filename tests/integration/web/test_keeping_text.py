"""Whatever stops a form, what was typed comes back, and nothing is done."""

import html
import re

from playwright.sync_api import expect

from okstra_workers.process.intake import SMALL_BYTES
from okstra_workers.web.access import FEWEST_POLLS
from tests.integration.web.visitor import Visitor, button, field, sign_in, words
from tests.support.api import Api
from tests.support.fleet import until

TYPED = '\nKeep </textarea> "this" & <b>é</b>.\n\n  And this. '


def hidden_fields(reply):
    found = re.findall(r'type="hidden" name="([^"]*)" value="([^"]*)"', reply.text)
    return {html.unescape(name): html.unescape(value) for name, value in found}


def text_in(reply, name):
    return html.unescape(
        re.search(rf'(?s)<textarea[^>]* name="{name}"[^>]*>\n(.*?)</textarea>', reply.text)[1]
    )


def tasks(api):
    return [run["task"] for run in api.http().get("/v1/runs?limit=5").json()["items"]]


def test_a_long_job_outlasts_the_sign_in_without_javascript(api, new_page):
    job = "task: Outlast the sign-in.\n" + f'# é <b> & "{"x" * 2000}"\n' * 40 + "verify: false\n"
    page = new_page(api.url, java_script_enabled=False)
    page.goto("/submit?as=job")
    sign_in(page, api.token("acme"))
    page.get_by_label("Job, as YAML").fill(job)
    page.context.clear_cookies()
    button(page, "Submit the run").click()
    expect(page.get_by_role("status").last).to_contain_text("Your session has ended")
    for token, cause in (("wrong", "no such token"), (api.token("acme-read"), "lacks the scope 'submit'")):
        sign_in(page, token)
        expect(page.get_by_role("alert")).to_contain_text(cause)
    sign_in(page, api.token("acme"))
    assert page.get_by_label("Job, as YAML").input_value() == job
    assert "Outlast the sign-in." not in tasks(api)
    button(page, "Submit the run").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Outlast the sign-in.")


def test_an_instruction_outlasts_the_sign_in(page, api):
    api.fleet.model.rules({"wait": "never"})
    run_id = api.submit("a", "b")
    api.fleet.model.await_calls(2)
    page.goto(f"/runs/{run_id}#tell")
    page.get_by_label("Instruction").fill(TYPED)
    page.get_by_label("Only for packet").select_option("b")
    page.context.clear_cookies()
    expect(page.locator("#connection")).to_contain_text("Your session has ended")
    button(page, "Tell the run").click()
    sign_in(page, api.token("acme"))
    expect(page.locator("#notice")).to_contain_text("Nothing has been done yet")
    expect(page.get_by_label("Instruction")).to_have_value(TYPED)
    expect(page.get_by_label("Instruction")).to_be_in_viewport()
    button(page, "Tell the run").click()
    expect(page.locator("#notice")).to_contain_text("It goes to packet b.")


def test_signing_in_with_a_form_never_acts_and_cannot_be_played_again(visitor, api):
    someone = visitor()
    asked = someone.post("/submit", data={"form_key": visitor("acme").form_key, "task": "Unsent."})
    form = hidden_fields(asked) | {"token": api.token("acme")}
    assert someone.post("/submit", data=form, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    back = someone.post("/submit", data=form)
    assert text_in(back, "task") == "Unsent." and api.token("acme") not in back.text
    someone.send_form("/sign-out")
    again = someone.post("/submit", data=form)
    assert "out of date" in again.text and api.token("acme") not in again.text
    assert "okstra_session" not in someone.cookies and "Unsent." not in tasks(api)


def test_a_stranger_may_send_only_a_small_form(visitor):
    key, long = visitor("acme").form_key, "x" * SMALL_BYTES
    sent = [(key, long), (f"x{key}", long), ("", long), ("", "Short.")]
    replies = [visitor().post("/submit", data={"form_key": key, "task": task}) for key, task in sent]
    assert [reply.status_code for reply in replies] == [403, 413, 413, 403]
    assert (field(replies[0], "task"), field(replies[3], "task")) == (long, "Short.")


def test_a_form_from_an_earlier_sign_in_comes_back(visitor, api):
    acme = visitor("acme")
    old = acme.form_key
    acme.sign_in(api.token("acme"))
    reply = acme.post("/submit", data={"form_key": old, "task": TYPED})
    assert (reply.status_code, text_in(reply, "task")) == (403, TYPED)
    assert field(reply, "form_key") == acme.form_key


def test_a_form_over_the_rate_limit_comes_back(visitor, api):
    run_id, spent = api.submit("a"), visitor("spent")
    key = spent.form_key
    for address, name in (("/submit", "task"), (f"/runs/{run_id}/tell", "text")):
        reply = spent.post(address, data={"form_key": key, name: TYPED})
        assert (reply.status_code, text_in(reply, name)) == (429, TYPED)
        assert f'action="{address}"' in reply.text and "Test the API" not in reply.text


def test_answers_that_come_too_late_are_shown(visitor, api):
    run_id = api.submit("a")
    reply = visitor("acme").send_form(f"/runs/{run_id}/answer", **{"text:store": "My long answer."})
    assert (reply.status_code, text_in(reply, "text:store")) == (409, "My long answer.")


def test_a_form_outlasts_the_ledger(fleet):
    with Api(fleet, None) as api, Visitor(api.url) as admin:
        admin.sign_in(re.search(r"only once: (\S+)", api.log)[1])
        task = "x" * SMALL_BYTES + TYPED
        form = {"form_key": admin.form_key, "task": task}
        fleet.server.kill()
        # For a moment the server still knows the token. After that it cannot even tell who is signed in.
        first = admin.post("/submit", data=form)
        reply = until(lambda: "Sign out" not in (sent := admin.post("/submit", data=form)).text and sent)
        assert [(each.status_code, text_in(each, "task")) for each in (first, reply)] == [(503, task)] * 2
        assert "does not answer" in words(reply) and str(fleet.folder) not in reply.text
        fleet.server.start()
        assert admin.post("/submit", data=hidden_fields(reply) | {"task": task}).status_code == 303


def test_a_page_that_polls_leaves_the_allowance_to_the_person(api, new_page):
    api.fleet.model.rules({"wait": "never"})
    run_id, page = api.submit("a"), new_page(api.url)
    page.clock.install()
    page.goto(f"/runs/{run_id}")
    sign_in(page, api.token("slow"))
    for _ in range(4):
        with page.expect_response(f"**/runs/{run_id}") as polled:
            page.clock.fast_forward(1000)
        assert polled.value.ok
    assert api.http("slow").get(f"/v1/runs/{run_id}").status_code == 200
    page.get_by_text("Cancel run").click()
    button(page, "Yes, cancel it").click()
    expect(page.locator("#notice")).to_contain_text("The run was cancelled")
    expect(page.locator("#status")).to_have_text("cancelled")


def test_polling_has_a_limit_of_its_own(visitor):
    someone = visitor("polling")
    polls = [someone.get("/runs/none", headers={"X-Shown": "x"}) for _ in range(FEWEST_POLLS + 1)]
    assert [reply.status_code for reply in polls[-2:]] == [404, 429]
    assert someone.get("/").status_code == 200
    download = someone.get("/runs/none/patch", headers={"X-Shown": "x"})
    assert "may make 1 requests a minute" in words(download)
