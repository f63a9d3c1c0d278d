"""The real API, behind a proxy that misbehaves on request."""

import secrets
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.sdk.trace import TracerProvider

from okstra_workers import Client, Forbidden, InvalidInput, NotFound, OkstraError, OverLimit, Unreachable
from okstra_workers.service.remote import RemoteOperations
from tests.integration.client.test_clients import JOB
from tests.support.fleet import PATIENCE
from tests.support.ports import free_port


class Relay(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, tuple):
            self.reply(*fault, b"<html>")
            return
        real = self.server.api.request(self.command, self.path, content=body, headers=dict(self.headers))
        if fault != "lose the reply":
            self.reply(real.status_code, {}, real.content)

    do_POST = do_PUT = do_DELETE = do_GET

    def reply(self, status, headers, body):
        self.send_response(status)
        for header in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def proxy(api, standing_fleet):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.api, server.faults, server.seen = api.http(None), [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with Client(server.url, api.token("acme")) as server.client:
            yield server
        server.shutdown()


def test_a_lost_reply_starts_one_run_and_repeats_no_other_change(proxy):
    proxy.faults = ["lose the reply"]
    run = proxy.client.submit(JOB | {"labels": {"reply": "lost"}})
    assert len(proxy.seen) == 2
    assert [found.run_id for found in proxy.client.runs(labels={"reply": "lost"})] == [run.run_id]
    run.wait(PATIENCE)
    proxy.faults, proxy.seen = ["lose the reply"], []
    with pytest.raises(Unreachable):
        run.resume()
    assert len(proxy.seen) == 1


def test_events_outlast_an_outage_without_a_gap(proxy, connect, api, standing_fleet):
    gate = secrets.token_hex()
    standing_fleet.model.rules({"wait": gate})
    run = connect(proxy.url, api.token("acme")).submit(JOB)
    events = run.events()
    first = next(events)
    proxy.faults = ["lose the reply", (502, {}), (503, {}), "lose the reply"]
    standing_fleet.model.release(gate)
    assert [first, *events] == standing_fleet.client.run(run.run_id).read_events()
    assert not proxy.faults


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        ((307, {"Location": "/v1/workers"}), InvalidInput, "Redirects are not followed"),
        ((200, {}), OkstraError, "not one of this API"),
        ((404, {}), InvalidInput, "Check the URL"),
        ((429, {"Retry-After": "30"}), OverLimit, "Try again later"),
    ],
)
def test_a_reply_from_something_else_is_explained(proxy, reply, error, words):
    proxy.faults = [reply]
    with pytest.raises(error, match=words):
        proxy.client.workers()
    assert len(proxy.seen) == 1


def test_a_submission_continues_the_span_or_else_the_variable(proxy, monkeypatch):
    inherited = f"00-{'a' * 32}-{'b' * 16}-01"
    monkeypatch.setenv("TRACEPARENT", inherited)
    runs = [proxy.client.submit(JOB)]
    with TracerProvider().get_tracer("test").start_as_current_span("submit") as span:
        runs.append(proxy.client.submit(JOB))
    assert proxy.seen[0]["traceparent"] == inherited
    assert f"-{span.context.trace_id:032x}-{span.context.span_id:016x}-" in proxy.seen[1]["traceparent"]
    assert {run.wait(PATIENCE).status for run in runs} == {"unverified"}


def test_the_token_decides_what_is_seen(api, proxy):
    run_id = proxy.client.submit(JOB).wait(PATIENCE).run_id
    with Client(api.url, "wrong") as client, pytest.raises(Forbidden, match="OKSTRA_WORKERS_TOKEN"):
        client.run(run_id)
    with Client(api.url, api.token("globex")) as client, pytest.raises(NotFound):
        client.run(run_id)


def test_the_other_operations_agree_with_those_over_redis(api, standing_fleet):
    run_id = standing_fleet.run("a", "b", synthesize=False, verify=False).run_id
    direct = standing_fleet.client._operations
    with closing(RemoteOperations(api.url, api.token("root"))) as remote:
        assert remote.overview(run_id) == direct.overview(run_id)
        assert remote.packets(run_id, "1", 1).items == direct.packets(run_id, "1", 1).items != []
        found = remote.packets(run_id, status="completed", search="B", failures_first=True)
        assert ([packet.packet_id for packet in found.items], found.counts) == (["b"], {"completed": 1})
        assert remote.packets(run_id, status="failed").items == []
        assert remote.attempts(run_id).items == direct.attempts(run_id).items != []
        assert remote.spend(1) == direct.spend(1) != []
        assert remote.fleet().slots == 8
        with pytest.raises(InvalidInput, match="up to 50 MB"):
            remote.upload(bytes(51 * 2**20))
        with pytest.raises(NotFound, match="nope"):
            remote.abandon("nope", "It hangs.")


def test_addresses(api, monkeypatch):
    dead = f"http://127.0.0.1:{free_port()}"
    with Client(dead) as client, pytest.raises(Unreachable, match=dead):
        client.workers()
    monkeypatch.setenv("HTTP_PROXY", dead)
    with Client(f"{api.url}/", api.token("root")) as client:
        assert client.workers()
    with pytest.warns(UserWarning, match="unencrypted"):
        RemoteOperations("http://fleet.invalid").close()  # Nothing is sent.
    with_passwords = ("https://me:secret@127.0.0.1:1", "redis://:secret@127.0.0.1:1/first")
    for url in ("localhost:8000", "http://", "http://[", "http://a:port", *with_passwords):
        with pytest.raises(InvalidInput) as refused:
            Client(url).workers()
        assert "secret" not in str(refused.value)
