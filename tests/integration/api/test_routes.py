import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from okstra_workers.ledger.ledger import Ledger
from okstra_workers.service.runs import for_the_rules
from tests.acceptance.pages import blocks_in
from tests.integration.api.replies import places, problem
from tests.support.fleet import BARE, PATIENCE, ROOT, packets, until

PAGE = ROOT / "docs/reference/api.md"


def pages_of(client, path, **query):
    while True:
        page = client.get(path, params=query).raise_for_status().json()
        yield from page["items"]
        if not page["nextCursor"]:
            return
        query["cursor"] = page["nextCursor"]


def test_the_curl_examples_work(api, tmp_path):
    script = "\n".join(block.text for block in blocks_in(PAGE.read_text()) if "curl " in block.text)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/app.py").write_text("print(1)\n")
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
        "OKSTRA_WORKERS_URL": api.url,
        "OKSTRA_WORKERS_TOKEN": api.token("acme"),
    }
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"type":"ended"' in done.stdout and '"status":"passed"' in done.stdout
    uploaded = json.loads(done.stdout.splitlines()[-1])["runId"]
    api.await_status(uploaded, "passed")
    assert api.http().get(f"/v1/runs/{uploaded}/receipt").json()["workspace"]["digest"]


def test_a_run_is_read_in_parts(api):
    http, run_id = api.http("acme"), api.submit("a", "b<a", "c<b")
    api.await_status(run_id, "unverified")
    run = f"/v1/runs/{run_id}"
    receipt, overview = http.get(f"{run}/receipt").json(), http.get(f"{run}/overview").json()
    assert [packet["packetId"] for packet in receipt["packets"]] == ["a", "b", "c"]
    for part in ("packets", "attempts"):
        assert list(pages_of(http, f"{run}/{part}", limit=2)) == receipt[part]
        assert overview[part] == []
    assert "Do a." in http.get(f"{run}/attempts/{receipt['attempts'][0]['attemptId']}/log").json()["prompt"]
    assert http.get(f"{run}/webhooks").status_code == 200


def test_runs_are_filtered_and_paged(api):
    http = api.http("acme")
    made = [api.submit(name, labels={"list": "a=b", "is": name}) for name in ("a", "refused", "c")]
    api.await_status(made[1], "failed")

    def found(**query):
        return [summary["runId"] for summary in pages_of(http, "/v1/runs", limit=2, **query)]

    assert found(label="list=a=b") == made[::-1]
    assert found(label=["list=a=b", "is=c"]) == [made[2]]
    assert found(label="list=a=b", status="failed") == [made[1]]
    assert found(since="2999-01-01T00:00:00Z") == []
    assert found(label=["is=a", "is=c"]) == []
    refusal = problem(http.get("/v1/runs?label=x&limit=0&status=done"), 422, "invalid")
    assert places(refusal) == {"label[0]", "limit", "status"}


def test_one_idempotency_key_gives_one_run_under_a_race(api):
    job = {"task": "Once.", "packets": packets("a"), **BARE}

    def post(token="acme", **changes):
        return api.http(token).post("/v1/runs", json=job | changes, headers={"Idempotency-Key": "once"})

    api.http("acme")
    with ThreadPoolExecutor(12) as pool:
        (run_id,) = {reply.json()["runId"] for reply in pool.map(lambda _: post(), range(12))}
    assert post().headers["location"] == f"/v1/runs/{run_id}"
    problem(post(task="Another."), 409, "conflict")
    assert post("globex").json()["runId"] != run_id


def test_an_invalid_job_gets_every_problem(api):
    job = "tsak: x\npriority: now\npackets: [{packetId: a, objective: x, needs: b}]"
    reply = api.http().post("/v1/runs", content=job, headers={"Content-Type": "application/yaml"})
    assert {"tsak", "priority"} < places(problem(reply, 422, "invalid"))


@pytest.mark.parametrize("path", ["/v1/runs", "/v1/workers/drain"])
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"\\ud800": 1}', b"[" * 5000], ids=range(6))
def test_a_broken_body_is_a_problem(api, path, body):
    assert problem(api.http().post(path, content=body), 422, "invalid")["problems"]


def test_a_chunked_body_is_limited_too(api):
    chunks = (b" " * 2**20 for _ in range(9))
    problem(api.http().post("/v1/runs", content=chunks), 413, "too_large")


def test_a_file_may_be_larger_than_a_job(api):
    data = bytes(9 * 2**20)
    record = api.http().post("/v1/files", content=data).json()
    assert record == {"digest": f"sha256:{hashlib.sha256(data).hexdigest()}", "size": len(data)}


def test_a_wrong_path_or_method_is_a_problem(api):
    problem(api.http().get("/v1/nothing"), 404, "not_found")
    problem(api.http().get("/v1/files"), 405, "method_not_allowed")
    assert "text/html" in api.http(None).get("/sign-in").headers["content-type"]


def test_abandon_cancel_and_resume(api, held):
    http, run = api.http("acme"), f"/v1/runs/{held}"
    attempt = http.get(run).json()["running"][0]["attemptId"]
    assert http.post(f"/v1/attempts/{attempt}/abandon", json={"reason": "Stuck."}).json() == {"runId": held}
    api.fleet.model.await_calls(2, run=held)
    problem(http.post(f"{run}/answer", json={"assume": True}), 409, "conflict")
    assert http.post(f"{run}/cancel").json()["status"] == "cancelled"
    assert (
        "budgetUsd"
        in problem(http.post(f"{run}/resume", json={"budget": 1}), 422, "invalid")["problems"][0]["message"]
    )
    assert http.post(f"{run}/resume", json={"budgetUsd": 5}).json()["epoch"] == 2
    api.fleet.model.await_calls(3, run=held)


def test_an_edited_plan_is_approved(api):
    run_id = api.submit(approve="plan")
    api.await_status(run_id, "waiting")
    approve = f"/v1/runs/{run_id}/approve"
    problem(api.http("acme").post(approve, json={"plan": {"packets": packets("a<b")}}), 422, "invalid")
    plan = {"packets": [{"packetId": "mine", "objective": "Do it.", "doneWhen": ["Done"]}]}
    api.http("acme").post(approve, json={"plan": plan}).raise_for_status()
    api.await_status(run_id, "unverified")
    assert api.fleet.model.calls(run=run_id, packet="mine")


def test_a_question_is_answered(api):
    run_id = api.submit(clarifications="ask", roles={"planner": "fast"})
    api.await_status(run_id, "waiting")
    api.http("acme").post(f"/v1/runs/{run_id}/answer", json={"answers": {"port": 8080}}).raise_for_status()
    api.await_status(run_id, "unverified")
    assert api.http().get(f"/v1/runs/{run_id}/overview").json()["decisions"][0]["answer"] == "8080"


def test_the_callers_trace_is_kept_with_the_run(api):
    parent = f"00-{'1' * 32}-{'2' * 16}-01"
    job = {"task": "Trace it.", "packets": packets("a"), **BARE}
    run_id = api.http().post("/v1/runs", json=job, headers={"traceparent": parent}).json()["runId"]
    api.await_status(run_id, "unverified")
    ledger = Ledger(api.fleet.url)
    assert for_the_rules(ledger.reads.whole(run_id), ledger.texts.read).request.traceparent == parent
    ledger.database.close()


def test_metrics_follow_the_fleet(api):
    def scrape():
        families = text_string_to_metric_families(api.http("acme-read").get("/metrics").text)
        return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}

    api.await_status(api.submit("a"), "unverified")
    until(lambda: scrape()["okstra_open_runs",] == 0 and scrape()["okstra_busy_slots",] == 0, "a quiet fleet")
    before = scrape()
    assert (
        before["okstra_backlog_steps", "strong"] == before["okstra_backlog_oldest_wait_seconds", "fast"] == 0
    )
    assert (before["okstra_workers",], before["okstra_slots",]) == (1, 8)
    api.await_status(api.submit("a", "refused<a"), "failed")
    rise = {key: value - before.get(key, 0) for key, value in scrape().items()}
    assert (
        rise["okstra_attempts_total", "fast", "none"] == rise["okstra_attempts_total", "fast", "refusal"] == 1
    )
    assert rise["okstra_tokens_total", "fast", "input"] >= 100
    assert rise["okstra_cost_usd_total", "fast"] > 0
    for _ in range(10):
        api.submit("held")
    until(
        lambda: scrape()["okstra_backlog_steps", "fast"] == 2 and scrape()["okstra_busy_slots",] == 8,
        "a backlog",
    )
    assert scrape()["okstra_backlog_oldest_wait_seconds", "fast"] > 0


def test_alerts_and_docs_name_real_metrics(api):
    exposed = set(re.findall(r"# TYPE (\w+)", api.http().get("/metrics").text))
    rules = yaml.safe_load((ROOT / "config/alerts.yml").read_text())["groups"][0]["rules"]
    for rule in rules:
        named = set(re.findall(r"okstra_\w+", rule["expr"]))
        assert named and named <= exposed, rule["alert"]
    assert set(re.findall(r"`(okstra_\w+)`", PAGE.read_text())) == exposed
