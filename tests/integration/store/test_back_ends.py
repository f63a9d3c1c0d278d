"""Each back end, alone and under a whole run."""

import json
import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from okstra_workers.config.store_urls import without_keys
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.stores import MARKER, StoreChoice
from okstra_workers.model.errors import StoreUnavailable
from okstra_workers.store.s3 import S3Store
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE
from tests.support.seaweed import SECRET, Seaweed, store_url

REPLY = " ".join(str(number * number) for number in range(30_000))


@pytest.fixture(params=["redis", "folder", "s3"])
def address(request, tmp_path):
    if request.param == "s3":
        with closing(Seaweed(tmp_path / "seaweed")) as request.node.seaweed:
            yield request.node.seaweed.url
    else:
        yield (tmp_path / "the store").as_uri() if request.param == "folder" else None


def test_a_run_lives_in_the_store_until_it_is_pruned(fleet, address, tmp_path, request):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/data.bin").write_bytes(data := os.urandom(2**20))
    fleet.model.rules({"packet": "a", "shell": f"cat data.bin > {tmp_path}/seen", "text": REPLY})
    worker = fleet.start_worker(store_url=address)
    with fleet.submitter(store_url=address) as client:
        run = fleet.submit("a", client=client, workspace=str(tmp_path / "project"), access="write", **BARE)
        run.wait(PATIENCE)
        assert REPLY in run.attempt_log(run.receipt().attempts[0].attempt_id).output
    assert (tmp_path / "seen").read_bytes() == data
    redis = fleet.server.redis
    in_redis = sum(map(redis.strlen, [*redis.keys("okstra:1:blob:*"), *redis.keys("okstra:1:object:*")]))
    assert in_redis < 20_000 if address else in_redis > len(data)
    assert redis.hget("okstra:1:store", "url") == (address and without_keys(address).encode())
    assert breaches(fleet.url, address) == []

    config = fleet.config(store_url=address)
    found = json.loads(fleet.cli("doctor", "--json", config=config).stdout)["checks"]
    assert [each["status"] for each in found if each["subject"] == "store"] == ["ok"]

    store = Ledger(fleet.url, StoreChoice(address)).database.stores.all()[-1]
    stray = f"{'ab' if address else 'redis'}/{'ab' * 32}.0123"
    store.put(stray, b"forgotten")
    assert (store.get(stray), store.get("ab/absent")) == (b"forgotten", None)
    assert ["stray_object" in breach for breach in breaches(fleet.url, address)] == [True]
    assert fleet.cli("prune", "--older-than", "0s", config=config).returncode == 0
    assert set(store.names()) <= {MARKER}
    assert [
        key for name in ("blob*", "object*", "stored*", "tenant:*") for key in redis.keys(f"okstra:1:{name}")
    ] == []
    assert SECRET not in worker.log

    if seaweed := getattr(request.node, "seaweed", None):
        wrong = fleet.cli(
            "audit", config=fleet.config(store_url=store_url(seaweed.port, secret="hunter2wrong"))
        )
        assert (wrong.returncode, "SignatureDoesNotMatch" in wrong.stderr) == (4, True)
        assert "hunter2" not in wrong.stderr
        seaweed.kill()
        with pytest.raises(StoreUnavailable, match="Connection refused"):
            store.get(stray)


def test_a_url_with_keys_and_an_endpoint_takes_neither_from_the_environment(monkeypatch):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, str(self.headers)))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"):
            monkeypatch.setenv(f"AWS_{name}", "the-models")
        for name in ("ENDPOINT_URL", "ENDPOINT_URL_S3"):
            monkeypatch.setenv(f"AWS_{name}", f"{endpoint}/another")
        assert S3Store(f"s3://own:dummy@bucket?endpoint={endpoint}", "fleet").get("name") is None
    [(path, headers)] = seen
    assert (path, "Credential=own/" in headers, "the-models" in headers) == (
        "/bucket/fleet/name",
        True,
        False,
    )
