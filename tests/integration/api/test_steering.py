"""`tell`, `revise` and `accounts` over HTTP."""

from tests.integration.api.replies import places, problem


def test_a_revision_is_submitted_once_and_within_the_tokens_limits(api):
    run_id = api.submit("a", token="thrifty", roles={"worker": "fast", "lead": "fast"})
    api.await_status(run_id, "unverified")

    def revise(key="k", **body):
        return api.http("thrifty").post(
            f"/v1/runs/{run_id}/revise", json=body, headers={"Idempotency-Key": key}
        )

    first, second = revise(text="Shorter."), revise(text="Shorter.")
    assert (first.status_code, first.json()) == (202, second.json())
    problem(revise(text="Longer."), 409, "conflict")
    assert places(problem(revise("blank", text=" "), 422, "invalid")) == {"text"}
    assert places(problem(revise("dear", text="Dear.", budgetUsd=2), 403, "forbidden")) == {"budget.usd"}
    api.await_status(first.json()["runId"], "unverified")
    receipt, overview = (
        api.http().get(f"{first.headers['location']}/{p}").json() for p in ("receipt", "overview")
    )
    assert (receipt["revises"], receipt["instruction"]) == (run_id, "Shorter.")
    assert overview["chainUsage"]["inputTokens"] == receipt["chainUsage"]["inputTokens"] > 100


def test_an_instruction_that_cannot_be_given_is_refused_and_not_stored(api, held):
    def tell(**body):
        return api.http("acme").post(f"/v1/runs/{held}/tell", json=body)

    for wrong in ({}, {"text": " "}, {"text": "a\0b"}, {"text": "x", "packetId": "none"}):
        problem(tell(**wrong), 422, "invalid")
    problem(tell(text="x" * 10_001), 413, "too_large")
    assert tell(text="Hurry.").json()["runningCalls"] == 1
    api.http("acme").post(f"/v1/runs/{held}/cancel")
    assert "revise" in problem(tell(text="Late."), 409, "conflict")["detail"]
    assert [each["text"] for each in api.http().get(f"/v1/runs/{held}/overview").json()["told"]] == ["Hurry."]


def test_only_a_token_of_every_tenant_sees_an_accounts_use(api):
    api.await_status(api.submit("a"), "unverified")
    own, whole = (
        {a["name"]: a for a in api.http(name).get("/v1/accounts").json()} for name in ("acme", "root")
    )
    assert own["fast"]["today"] is None and whole["fast"]["today"]["calls"] > 0
    assert api.http().post("/v1/accounts/resume", json={"name": "fast"}).json() == []
