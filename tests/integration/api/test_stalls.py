"""Clients that stall, trickle, never read, or come in crowds."""

import http.client
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx
import psutil
import pytest

from okstra_workers.api.server import DOWNLOADS_AT_ONCE
from okstra_workers.process.intake import LARGE_AT_ONCE, SMALL_BYTES
from tests.integration.api.replies import problem
from tests.integration.web.visitor import Visitor
from tests.support.api import Api, events_in, secret_of
from tests.support.fleet import PATIENCE, Fleet, until

MB = 2**20
SHORT_PATIENCE = 2
CONNECTIONS, BODIES = 128, 40
GO_ON = "Expect: 100-continue"
ACME = f"Authorization: Bearer {secret_of('acme')}"


def serving(patience, *more):
    """The real command, with limits that a test can reach."""
    lines = [
        "import resource",
        "from okstra_workers.api import connections",
        "from okstra_workers.cli import main",
        "from okstra_workers.process import intake",
        f"connections.PATIENCE_SECONDS, connections.TICK_SECONDS = {patience}, 0.1",
        f"connections.MOST_BUFFERED_BYTES, intake.PLACE_WAIT_SECONDS = {4 * MB}, 0.1",
        f"intake.BODIES_AT_ONCE = {BODIES}",
        f"resource.setrlimit(resource.RLIMIT_NOFILE, [{2 * CONNECTIONS}] * 2)",
    ]
    return [sys.executable, "-c", "\n".join([*lines, *more, "main()"])]


@pytest.fixture(scope="module")
def workerless(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("stalls"))) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def impatient(workerless):
    with Api(workerless, command=serving(SHORT_PATIENCE)) as api:
        yield api


@pytest.fixture(scope="module")
def patient(workerless):
    """It closes nothing for being slow."""
    with Api(workerless, command=serving(3600)) as api:
        yield api


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: x", *headers, "", ""]).encode()


@contextmanager
def connected(api, sent=b""):
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * 1024)
        client.settimeout(PATIENCE)
        client.connect(("127.0.0.1", httpx.URL(api.url).port))
        client.sendall(sent)
        yield client


def held(api, clients):
    """How many of them the server has open."""
    ports = {each.raddr.port for each in psutil.Process(api.process.pid).net_connections() if each.raddr}
    return sum(client.getsockname()[1] in ports for client in clients)


def reply_to(client):
    reply = http.client.HTTPResponse(client)
    reply.begin()
    return reply


def large_receipt(api):
    run_id = api.submit("a", task="word " * (MB // 5))
    return head(f"GET /v1/runs/{run_id}/receipt", ACME)


def test_whoever_keeps_the_server_waiting_is_cut_off(impatient):
    visitor, long = Visitor(impatient.url), "Content-Length: 9999"
    visitor.sign_in(secret_of("acme"))
    cookie = f"Cookie: okstra_session={visitor.cookies['okstra_session']}"
    starts = {
        "head": b"GET /healthz HTTP/1.1\r\nX: ",
        "body": head("POST /v1/files", ACME, long),
        "chunked body": head("POST /v1/runs", ACME, "Transfer-Encoding: chunked") + b"ffff\r\n",
        "refused body": head("POST /v1/files", long),
        "needless body": head("GET /healthz", long),
        "sign-in": head("POST /sign-in", long),
        "form": head("POST /submit", cookie, long),
    }
    silent = starts | {
        "nothing": b"",
        "fast at first": head("POST /v1/files", ACME, f"Content-Length: {2 * MB}") + bytes(MB),
        "asked to go on": head("POST /v1/files", ACME, long, GO_ON),
        "unread reply": large_receipt(impatient),
        "unread replies": head("GET /openapi.json") * 50,
    }
    starts["second head"] = head("GET /healthz") + b"GET /"
    with ExitStack() as stack:
        trickling = {name: stack.enter_context(connected(impatient, sent)) for name, sent in starts.items()}
        stalled = {name: stack.enter_context(connected(impatient, sent)) for name, sent in silent.items()}
        flooding = stack.enter_context(
            connected(impatient, head("POST /v1/files", f"Content-Length: {2**40}"))
        )
        assert impatient.http(None).get("/healthz").status_code == 200

        def all_closed():
            for client, data in [(flooding, bytes(9999)), *((each, b"x") for each in trickling.values())]:
                with suppress(OSError):
                    client.send(data)
            return not held(impatient, [flooding, *trickling.values(), *stalled.values()])

        until(all_closed, "every one to be closed")
        for name in ("body", "fast at first", "form"):
            assert json.load(reply_to(stalled[name]))["code"] == "request_timeout"


def test_slow_clients_that_get_on_and_quiet_streams_are_kept(impatient):
    pieces, pause = 30, SHORT_PATIENCE / 20

    def upload():
        def body():
            for _ in range(pieces):
                time.sleep(pause)
                yield bytes(1024)

        return impatient.http("acme").post("/v1/files", content=body()).json()["size"]

    def download(client):
        reply, start = reply_to(client), b""
        for _ in range(pieces):
            time.sleep(pause)
            start += reply.read(16 * 1024)
        return json.loads(start + reply.read())["task"]

    run_id = impatient.submit("a")
    with (
        impatient.http().stream("GET", f"/v1/runs/{run_id}/events") as stream,
        connected(impatient, head("GET /healthz")) as idle,
        connected(impatient, large_receipt(impatient)) as reader,
        ThreadPoolExecutor() as pool,
    ):
        assert reply_to(idle).read()
        task = pool.submit(download, reader)
        assert upload() == pieces * 1024
        assert task.result().count("word") == MB // 5
        impatient.http("acme").post(f"/v1/runs/{run_id}/cancel").raise_for_status()
        assert [event["type"] for event in events_in(stream.iter_lines())] == ["submitted", "ended"]
        idle.sendall(head("GET /healthz"))
        assert reply_to(idle).status == 200


def test_one_tokens_uploads_wait_on_disk_and_take_only_its_own_places(patient):
    start = head("POST /v1/files", ACME, f"Content-Length: {MB}") + bytes(2 * SMALL_BYTES)
    server, large = psutil.Process(patient.process.pid), bytes(MB)
    patient.submit("a")
    with ExitStack() as stack:
        for _ in range(LARGE_AT_ONCE):
            stack.enter_context(connected(patient, start))
        until(lambda: server.num_fds() > 2 * LARGE_AT_ONCE, "a socket and a file for each")
        refusal = until(lambda: (r := patient.http("acme").post("/v1/files", content=large)).is_error and r)
        assert "Send fewer at once" in problem(refusal, 429, "over_limit")["detail"]
        assert patient.http("globex").post("/v1/files", content=large).status_code == 201
        patient.submit("a")
    until(lambda: patient.http("acme").post("/v1/files", content=large).is_success, "a free place")


def test_small_bodies_are_counted_for_a_token_and_cannot_block_signing_in(patient):
    with ExitStack() as stack:
        for start in [("POST /v1/runs", ACME), ("POST /sign-in",)] * BODIES:
            client = stack.enter_context(connected(patient, head(*start, "Content-Length: 9", GO_ON)))
            assert b"100 Continue" in client.recv(100)
        problem(patient.http("acme").post("/v1/files"), 429, "over_limit")
        patient.submit("a", token="globex")
        assert stack.enter_context(Visitor(patient.url)).sign_in(secret_of("globex")).is_redirect
    until(lambda: patient.http("acme").post("/v1/files").is_success, "the stalled ones to be gone")


@pytest.mark.parametrize("has_token", [False, True])
def test_a_crowd_displaces_only_its_own_connections(patient, has_token):
    own, other = patient.submit("a"), patient.submit("a", token="globex")
    with patient.http("globex").stream("GET", f"/v1/runs/{other}/events") as stream, ExitStack() as stack:
        crowd = []
        for _ in range(2 * CONNECTIONS):
            crowd.append(stack.enter_context(connected(patient)))
            if has_token:
                crowd[-1].sendall(head(f"GET /v1/runs/{own}/events", ACME))
                assert crowd[-1].recv(12) == b"HTTP/1.1 200"
        with connected(patient, head("GET /readyz")) as newcomer:
            assert reply_to(newcomer).status == 200
        assert CONNECTIONS / 2 < held(patient, crowd) < CONNECTIONS
        cancel = head(f"POST /v1/runs/{other}/cancel", f"Authorization: Bearer {secret_of('globex')}")
        with connected(patient, cancel) as newcomer:
            assert reply_to(newcomer).status == 200
        assert [event["type"] for event in events_in(stream.iter_lines())] == ["submitted", "ended"]


def test_unread_replies_cannot_fill_the_memory(patient):
    request = large_receipt(patient)
    with ExitStack() as stack:
        readers = [stack.enter_context(connected(patient, request)) for _ in range(12)]
        assert all(reader.recv(1) for reader in readers)
        until(lambda: 0 < held(patient, readers) <= 5, "most of them to be closed")


def test_unread_streams_of_calls_take_only_their_tokens_places(fleet):
    fleet.model.rules({"text": "word\n" * (MB // 10)})
    worker = fleet.start_worker(wait=False)
    with Api(fleet, command=serving(3600)) as api:
        fleet.await_worker(worker)
        run = fleet.client.run(api.submit("a"))
        path = f"/v1/runs/{run.run_id}/attempts/{run.wait(PATIENCE).attempts[0].attempt_id}/stream"
        with ExitStack() as stack:
            for _ in range(DOWNLOADS_AT_ONCE):
                assert (
                    stack.enter_context(connected(api, head(f"GET {path}", ACME))).recv(12) == b"HTTP/1.1 200"
                )
            problem(api.http("acme").get(path), 429, "over_limit")
            assert api.http("acme-read").get(path).text.count("word") >= MB // 10
        until(lambda: api.http("acme").get(path).is_success, "a free place")


def test_a_body_that_the_disk_cannot_take_gets_503(workerless):
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, [{MB}] * 2)"
    with Api(workerless, command=serving(PATIENCE, limit)) as api:
        problem(api.http().post("/v1/files", content=bytes(2 * MB)), 503, "unreachable")
        assert "TMPDIR" in api.log
        assert api.http().post("/v1/files", content=bytes(MB // 2)).status_code == 201
