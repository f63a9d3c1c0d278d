"""Every route, with no token, a wrong scope and another tenant."""

import http.client
import json
import os
from unittest.mock import patch

import pytest

from okstra_workers.config.loading import parse_settings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.service.tokens import Authenticator
from tests.integration.api.replies import places, problem
from tests.support.api import secret_of

OPEN = {"GET /healthz", "GET /readyz"}
RUN = "/v1/runs/{runId}"
UPLOAD = "/v1/uploads/{uploadId}"
SCOPES = {
    "POST /v1/runs": "submit",
    "POST /v1/files": "submit",
    "GET /v1/webhook-secret": "submit",
    "POST /v1/uploads": "submit",
    **{f"POST {UPLOAD}/{part}": "submit" for part in ("missing", "runs")},
    f"PUT {UPLOAD}/chunks/{{digest}}": "submit",
    f"DELETE {UPLOAD}": "submit",
    **{
        f"GET {path}": "read"
        for path in ("/v1/runs", "/v1/workers", "/v1/fleet", "/v1/spend", "/metrics", RUN)
    },
    **{f"GET {RUN}/{part}": "read" for part in ("receipt", "overview", "packets", "attempts", "events")},
    f"GET {RUN}/webhooks": "read",
    f"GET {RUN}/diff": "read",
    f"GET {RUN}/evaluation": "read",
    "GET /v1/accounts": "read",
    "POST /v1/accounts/resume": "admin",
    f"POST {RUN}/revise": "submit",
    f"POST {RUN}/deliver": "submit",
    f"POST {RUN}/deliver/approve": "control",
    f"POST {RUN}/tell": "control",
    f"GET {RUN}/snapshot": "read",
    f"GET {RUN}/attempts/{{attemptId}}/log": "read",
    f"GET {RUN}/attempts/{{attemptId}}/transcript": "read",
    f"GET {RUN}/attempts/{{attemptId}}/stream": "read",
    **{f"POST {RUN}/{part}": "control" for part in ("cancel", "resume", "answer", "approve", "refuse")},
    "POST /v1/attempts/{attemptId}/abandon": "control",
    "POST /v1/workers/drain": "admin",
}


def call(client, route, run="none", attempt="none", **headers):
    method, path = route.split()
    body = {"reason": "Stuck."} if path.endswith("abandon") else None
    body = {"text": "Change it."} if path.endswith(("tell", "revise")) else body
    path = path.format(runId=run, attemptId=attempt, uploadId="0" * 32, digest="none")
    return client.request(method, path, json=body, headers=headers)


def test_the_table_holds_every_route(api):
    paths = api.http(None).get("/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == OPEN | SCOPES.keys()
    for route in OPEN:
        assert call(api.http(None), route).json() == {"status": "ok"}


@pytest.mark.parametrize("route", SCOPES)
def test_a_route_needs_a_token_with_its_scope(api, route):
    wrong = ("Bearer wrong", "Bearer", f"Basic {secret_of('root')}", b"Bearer \xe9")
    for headers in ({}, *({"Authorization": value} for value in wrong)):
        reply = call(api.http(None), route, **headers)
        problem(reply, 401, "unauthorized")
        assert reply.headers["www-authenticate"] == "Bearer"
    scope = SCOPES[route]
    assert scope in problem(call(api.http(f"acme-not-{scope}"), route), 403, "forbidden")["detail"]
    for enough in (f"acme-{scope}", "root"):
        assert call(api.http(enough), route).status_code in (200, 201, 204, 404, 422)


def test_another_tenants_run_is_like_one_that_does_not_exist(api, held):
    attempt = api.http("acme").get(f"/v1/runs/{held}/attempts").json()["items"][0]["attemptId"]
    own = api.submit("a", token="globex")
    for stranger in (api.http("globex"), api.http("globex-admin")):
        for route in (route for route in SCOPES if "{" in route and UPLOAD not in route):
            for accept in ("*/*", "application/json"):
                theirs = problem(call(stranger, route, held, attempt, Accept=accept), 404, "not_found")
                nothing = call(stranger, route, Accept=accept).json()
                assert theirs["detail"].replace(held, "none").replace(attempt, "none") == nothing["detail"]
        problem(stranger.get(f"/v1/runs/{own}/attempts/{attempt}/log"), 404, "not_found")
    for owner in ("acme-read", "root"):
        assert api.http(owner).get(f"/v1/runs/{held}").json()["running"][0]["attemptId"] == attempt


def test_lists_hold_nothing_of_another_tenant(api, held):
    api.await_status(api.submit("a"), "unverified")
    for path, trace in (("runs", held), ("runs?tenant=acme", held), ("workers", held), ("spend", "acme")):
        assert trace in api.http("acme").get(f"/v1/{path}").text
        assert trace not in api.http("globex").get(f"/v1/{path}").text
    for path in ("/v1/fleet", "/metrics"):
        text = api.http("globex").get(path).raise_for_status().text
        assert held not in text and "acme" not in text
    assert (
        len({api.http(name).get("/v1/webhook-secret").json()["secret"] for name in ("acme", "globex")}) == 2
    )


def test_a_file_is_its_tenants_alone(api):
    digest = api.http("acme").post("/v1/files", content=b"Ours.").json()["digest"]
    attachments = [{"name": "note.txt", "digest": digest}]
    refusal = api.http("globex").post("/v1/runs", json={"task": "Read it.", "attachments": attachments})
    assert refusal.status_code in (404, 422)
    api.await_status(api.submit("a", attachments=attachments), "unverified")


def test_a_remote_job_names_no_path_and_no_unlisted_url(api):
    for job, place in (
        ({"workspace": {"path": str(api.fleet.folder)}}, "workspace.path"),
        ({"attachments": [{"path": str(api.config)}]}, "attachments[0].path"),
        ({"workspace": {"repo": f"{api.url}/x.git"}}, "workspace.repo"),
        ({"callbackUrl": f"{api.url}/hook"}, "callbackUrl"),
    ):
        assert place in places(
            problem(api.http().post("/v1/runs", json={"task": "x", **job}), 422, "invalid")
        )


def test_a_tokens_limits_reach_its_jobs(api):
    job = {"task": "x", "budget": {"usd": 2}, "roles": {"worker": "strong"}}
    refusal = problem(api.http("thrifty").post("/v1/runs", json=job), 403, "forbidden")
    assert places(refusal) == {"budget.usd", "roles.worker"}


def test_a_flood_is_refused_for_that_token_alone(api):
    replies = [api.http("slow").get("/v1/fleet") for _ in range(8)]
    refused = [reply for reply in replies if reply.status_code != 200]
    assert replies[0].status_code == 200
    problem(refused[0], 429, "over_limit")
    assert 1 <= int(refused[0].headers["retry-after"]) <= 60
    assert api.http("acme").get("/v1/fleet").status_code == 200


@pytest.mark.parametrize(
    ("token", "path", "status"),
    [
        ("unknown", "/v1/runs", 401),
        ("acme-read", "/v1/files", 403),
        ("acme", "/v1/files", 413),
        ("acme", "/v1/runs/x/resume", 413),
    ],
)
def test_a_refusal_does_not_wait_for_the_body(api, token, path, status):
    connection = http.client.HTTPConnection(api.url.removeprefix("http://"), timeout=30)
    headers = {"Authorization": f"Bearer {secret_of(token)}", "Content-Length": str(50 * 2**20 + 1)}
    connection.request("POST", path, headers=headers)
    assert json.load(connection.getresponse())["status"] == status
    connection.close()


def authenticator(text, **environment):
    with patch.dict(os.environ, environment, clear=True):
        return Authenticator(parse_settings(text, None, {}))


def test_a_token_from_a_variable_gives_a_guarded_caller():
    known = authenticator("[api.tokens.ci]\ntoken_env = 'T'", T="abc\n")
    identity = known.identify("abc")
    assert identity == known.by_name("ci")
    assert [known.identify(wrong) for wrong in ("", "ab", identity.digest, "\ud800")] == [None] * 4
    caller = identity.caller
    assert (caller.tenant, caller.allowed_repos, caller.allowed_callbacks) == ("ci", [], [])
    assert caller.needs_gate_sandbox
    waived = authenticator("api.allow_unsandboxed_gates = true\napi.tokens.ci.token_env = 'T'", T="abc")
    assert not waived.identify("abc").caller.needs_gate_sandbox


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"A": "x"}, "B is unset or empty"),
        ({"A": "x", "B": " "}, "B is unset or empty"),
        ({"A": "x", "B": "two words"}, "B holds a space"),
        ({"A": "x", "B": "x"}, "api.tokens.b: is the same as a"),
    ],
)
def test_an_unusable_token_is_an_error_at_the_start(environment, expected):
    with pytest.raises(InvalidInput, match=expected):
        authenticator("[api.tokens]\na.token_env = 'A'\nb.token_env = 'B'", **environment)
