import re
import socket
from urllib.parse import urlsplit

from benchmarks.api import measure
from tests.integration.api.replies import problem
from tests.support.api import Api, events_in
from tests.support.fleet import until


def status_with(api, secret):
    return api.http(None).get("/v1/runs", headers={"Authorization": f"Bearer {secret}"}).status_code


def printed_token(api):
    return re.search(r"shown only once: (\S+)", api.log)[1]


def test_a_token_is_made_once_shared_and_can_be_replaced(fleet):
    with Api(fleet, None) as first, Api(fleet, None) as second:
        secret = printed_token(first)
        assert "shown only once" not in second.log
        assert [status_with(first, secret), status_with(second, secret), status_with(first, "x")] == [
            200,
            200,
            401,
        ]
        assert not any(secret.encode() in file.read_bytes() for file in fleet.server.folder.rglob("*.aof"))
        with Api(fleet, None, arguments=["--new-token"]) as third:
            until(lambda: status_with(first, printed_token(third)) == 200, "the new token")
            assert status_with(first, secret) == 401


def test_an_outage_gives_503_and_a_stream_outlives_it_and_ends_with_the_server(fleet):
    with Api(fleet) as api:
        run_id, endless = api.submit("a"), api.submit("a")
        with api.http().stream("GET", f"/v1/runs/{run_id}/events") as stream:
            fleet.server.kill()
            for reply in (api.http(None).get("/readyz"), api.http().post("/v1/runs", json={"task": "x"})):
                assert str(fleet.server.port) not in problem(reply, 503, "unreachable")["detail"]
            assert api.http(None).get("/healthz").status_code == 200
            fleet.server.start()
            api.http().post(f"/v1/runs/{run_id}/cancel").raise_for_status()
            assert [event["type"] for event in events_in(stream.iter_lines())] == ["submitted", "ended"]
        with api.http().stream("GET", f"/v1/runs/{endless}/events") as stream:
            with socket.create_connection(("127.0.0.1", urlsplit(api.url).port)) as stalled:
                head = f"POST /v1/files HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.token('acme')}\r\n"
                stalled.sendall(f"{head}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode())
                assert b"100 Continue" in stalled.recv(100)
                assert api.stop() == 0
            assert [event["type"] for event in events_in(stream.iter_lines())] == ["submitted"]


def test_a_start_that_cannot_work_names_the_fix(api):
    port = api.url.rpartition(":")[2]
    for arguments, config, expected in (
        ([], api.fleet.config(redis_url=None), "okstra-workers up"),
        (["--port", port], api.config, "Choose another --host or --port"),
    ):
        done = api.fleet.cli("serve", *arguments, config=config)
        assert done.returncode == 2 and expected in done.stderr, done.stderr


def test_a_drained_worker_exits(api):
    worker = api.fleet.start_worker("spare", models={"fast": {"model_id": "x"}, "strong": {"model_id": "x"}})
    assert [each["name"] for each in api.http().post("/v1/workers/drain", json={"name": "spare"}).json()] == [
        "spare"
    ]
    assert worker.process.wait(60) == 0


def test_the_benchmark_loses_nothing_at_a_small_size(fleet):
    """With no worker, as in the benchmark: a call that outruns its cancellation adds events after the end."""
    with Api(fleet) as api:
        result = measure(api, rate=10, seconds=0.5, streams=3)
    assert (result.accepted, result.stored, result.whole_streams) == (5, 5, 3)
