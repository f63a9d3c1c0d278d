"""Who may see and do what, and forms from elsewhere."""

import pytest

from okstra_workers.web.app import create_dashboard
from okstra_workers.web.form_bodies import SMALL_FORM
from tests.integration.web.visitor import field, words

OPEN = {"/static/{name}", "/sign-in", "/sign-out"}
SCOPES = {
    "GET /": "read",
    "GET /fleet": "read",
    "GET /spend": "read",
    "GET /runs/{run_id}": "read",
    "GET /runs/{run_id}/output": "read",
    "GET /runs/{run_id}/data": "read",
    "GET /runs/{run_id}/all/{part}": "read",
    "GET /runs/{run_id}/gates/{attempt_id}": "read",
    "GET /runs/{run_id}/patch": "read",
    "GET /runs/{run_id}/packets/{place}": "read",
    "GET /runs/{run_id}/attempts/{attempt_id}": "read",
    "GET /runs/{run_id}/attempts/{attempt_id}/stream": "read",
    "GET /runs/{run_id}/diff": "read",
    "POST /runs/{run_id}/tell": "control",
    "POST /runs/{run_id}/revise": "submit",
    "POST /runs/{run_id}/deliver": "submit",
    "POST /runs/{run_id}/deliver/approve": "control",
    "POST /fleet/resume": "admin",
    "GET /submit": "submit",
    "POST /submit": "submit",
    "POST /runs/{run_id}/cancel": "control",
    "POST /runs/{run_id}/resume": "control",
    "POST /runs/{run_id}/answer": "control",
    "POST /runs/{run_id}/approve": "control",
    "POST /runs/{run_id}/refuse": "control",
    "POST /fleet/drain": "admin",
}


@pytest.fixture(scope="module")
def ended(_served):
    _served.fleet.model.rules()
    run_id = _served.submit("a", task="Only for acme.")
    _served.await_status(run_id, "unverified")
    attempt = _served.http().get(f"/v1/runs/{run_id}/attempts").json()["items"][0]
    return {"run_id": run_id, "place": 1, "part": "asked", "attempt_id": attempt["attemptId"]}


def ask(someone, route, ended, form_key=""):
    method, path = route.format(**ended).split()
    return someone.request(method, path, data={"form_key": form_key} if method == "POST" else None)


def test_the_table_has_every_route():
    routes = [route for route in create_dashboard(None, None).routes if route.path not in OPEN]
    assert {f"{m} {route.path_format}" for route in routes for m in route.methods - {"HEAD"}} == set(SCOPES)


def test_a_stranger_is_sent_to_sign_in(visitor, ended):
    stranger = visitor()
    for route in SCOPES:
        reply = ask(stranger, route, ended)
        assert (reply.status_code, reply.headers["location"][:8]) == (303, "/sign-in"), route
    assert stranger.sign_in("wrong").status_code == 403
    assert "okstra_session" not in stranger.cookies


@pytest.mark.parametrize("scope", ["read", "submit", "control"])
def test_each_route_needs_its_scope(visitor, ended, scope):
    someone = visitor(f"acme-{scope}")
    key = someone.form_key
    for route, needed in SCOPES.items():
        reply = ask(someone, route, ended, key)
        leads_to_the_form = (route, scope) == ("GET /", "submit")
        assert (reply.status_code == 403) == (needed != scope and not leads_to_the_form), route
        assert reply.status_code < 500, route
        assert scope == "read" or "Only for acme" not in reply.text, route


def test_another_tenant_finds_nothing(visitor, ended):
    other = visitor("outsider")
    key = other.form_key
    for route in (route for route in SCOPES if "{run_id}" in route):
        reply = ask(other, route, ended, key)
        assert reply.status_code == 404 and "Only for acme" not in reply.text, route
    for address in ("/", "/?tenant=acme"):
        assert "Only for acme" not in other.get(address).text
        assert "Only for acme" in visitor("root").get(address).text
    assert "No calls" in words(other.get("/spend"))


def test_admin_reaches_drain(visitor):
    reply = visitor("root").send_form("/fleet/drain", name="nobody")
    assert reply.status_code == 404 and "Live workers: w1" in words(reply)


def test_a_form_needs_its_own_sessions_key(visitor, ended):
    root, keys = visitor("root"), ["", "é", visitor("root").form_key]
    for route in [*(route for route in SCOPES if route.startswith("POST")), "POST /sign-out"]:
        assert [ask(root, route, ended, key).status_code for key in keys] == [403] * 3, route
    assert root.send_form("/sign-out").status_code == 303
    assert root.get("/").status_code == 303


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": "//["},
    ],
)
def test_a_form_from_another_origin_is_refused(visitor, api, headers):
    assert visitor("acme").send_form("/submit", headers, task="Forged.").status_code == 403
    assert visitor().sign_in(api.token("acme"), headers).status_code == 403


def test_signing_in_needs_the_key_of_its_own_page(visitor, api):
    for key in ("", field(visitor().get("/sign-in"), "form_key")):
        reply = visitor().post("/sign-in", data={"token": api.token("acme"), "form_key": key})
        assert reply.status_code == 403


def test_the_cookie_is_guarded(visitor, api):
    plain = visitor().sign_in(api.token("acme"), {"Origin": api.url}).headers["set-cookie"]
    assert "HttpOnly" in plain and "SameSite=strict" in plain and "Secure" not in plain
    assert api.token("acme") not in plain
    proxied = visitor().sign_in(api.token("acme"), {"X-Forwarded-Proto": "https"})
    assert "Secure" in proxied.headers["set-cookie"]


def test_signing_in_leads_only_to_our_own_pages(visitor, api):
    someone = visitor()
    page = someone.get("/spend?days=7", follow_redirects=True)
    assert field(page, "next") == "/spend?days=7"
    targets = ["/spend?days=7", "//example.com", "/\\example.com", "https://example.com", "/\t/example.com"]
    places = [someone.sign_in(api.token("acme"), next=target).headers["location"] for target in targets]
    assert places == ["/spend?days=7", "/", "/", "/", "/"]
    linked = someone.get("/sign-in?next=/fleet", headers={"Sec-Fetch-Site": "cross-site"})
    assert 'content="0; url=/fleet"' in linked.text


def test_bodies_are_bounded(visitor):
    assert visitor().post("/sign-in", content=iter([b"x" * SMALL_FORM, b"x"])).status_code == 413
    assert visitor().post("/sign-in", content=b"\xff").status_code == 422


def test_a_tokens_limits_hold(visitor):
    hasty = visitor("hasty")
    refusal = next(reply for reply in (hasty.get("/fleet") for _ in range(8)) if reply.status_code != 200)
    assert refusal.status_code == 429 and int(refusal.headers["retry-after"]) > 0
    reply = visitor("thrifty").send_form("/submit", task="Spend a lot.", budget="5")
    assert reply.status_code == 403 and "Spend a lot." in reply.text


def test_an_actions_address_leads_to_its_page(visitor, ended):
    root = visitor("root")
    for route in (route for route in SCOPES if route.startswith("POST") and route != "POST /submit"):
        reply = root.get(route.format(**ended).split()[1], follow_redirects=True)
        page = "/fleet" if "/fleet" in route else f"/runs/{ended['run_id']}"
        assert (reply.status_code, reply.url.path) == (200, page), route


def test_a_token_that_only_submits_gets_the_form(visitor, api):
    someone = visitor()
    for target in ("", "/", "/fleet", "/runs/none", "/submit?as=job"):
        place = someone.sign_in(api.token("acme-submit"), next=target).headers["location"]
        assert place == (target if "job" in target else "/submit")
    assert someone.get("/").headers["location"] == "/submit"
    assert "Go to the submit form" in someone.get("/fleet").text
    assert someone.send_form("/submit", task="Blind.").headers["location"] == "/submit"
    assert ["was submitted as run" in someone.get("/submit").text for _ in range(2)] == [True, False]


def test_a_token_with_no_page_is_told_so(visitor):
    text = words(visitor("acme-control").get("/"))
    assert (
        "neither 'read' nor 'submit'" in text and "Sign in with another token" in text and "Go to" not in text
    )


def test_an_old_pages_approval_is_not_taken_for_another(visitor, api):
    acme, (other, run_id) = visitor("acme"), (api.submit(name, approve="plan") for name in "ab")
    for each in (other, run_id):
        api.await_status(each, "waiting")
    address, old = f"/runs/{run_id}", field(acme.get(f"/runs/{other}"), "shown")
    refused = acme.send_form(f"{address}/approve", shown=old)
    assert refused.status_code == 409 and "has changed since" in words(refused)
    assert acme.send_form(f"{address}/approve", shown=field(refused, "shown")).status_code == 303
    assert "The plan was approved." in acme.get(address).text
