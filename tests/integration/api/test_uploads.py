"""A folder's snapshot through the API, from honest clients and from others, and what a tenant may store."""

import gc
import json
import os
import secrets
import weakref
from contextlib import closing

import pytest
import zstandard

from okstra_workers import Client, Conflict, Forbidden, InvalidInput, OverLimit, Unreachable
from okstra_workers.config.settings import Settings
from okstra_workers.ledger.database import PREFIX
from okstra_workers.model.base import digest_of
from okstra_workers.service import remote_requests
from tests.integration.api.replies import places, problem
from tests.support.api import Api
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, Fleet, Server, packets, until
from tests.support.ports import free_port
from tests.support.repositories import commit, git, write
from tests.support.seaweed import KEY_ID, SECRET, store_url

MB = 2**20
LIMIT_MB = 8
JOB = {"task": "Look.", "packets": packets("a"), **BARE}
TOKENS = {
    "small": {"max_stored_mb": 2},
    "slow": {"requests_per_minute": 2},
    "reader": {"max_access": "read"},
}


@pytest.fixture(scope="module")
def _api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploads")
    settings = {"store_url": (folder / "store").as_uri(), "limits": {"max_workspace_mb": LIMIT_MB}}
    with closing(Fleet(folder / "fleet")) as fleet:
        fleet.start_worker(**settings)
        with Api(fleet, TOKENS, **settings) as api:
            api.store = folder / "store"
            yield api
        assert breaches(fleet.url) == []
    fleet.check_logs()


@pytest.fixture
def submit(api, tmp_path):
    api.fleet.model.rules()

    def submit(token="acme", key=None, to=api, **job):
        settings = Settings(state_dir=tmp_path / f"state-{token}")
        clients.append(Client(to.url, to.token(token), settings=settings))
        return clients[-1].submit(JOB | job, idempotency_key=key)

    clients = []
    yield submit
    for client in clients:
        client.close()


class Wire:
    """The requests of every client. `after` is called with each that has been answered."""

    def __init__(self):
        self.requests, self.after = [], lambda request: None

    def take_chunks(self):
        chunks, self.requests = [each.content for each in self.requests if each.method == "PUT"], []
        return chunks


@pytest.fixture
def wire(monkeypatch):
    wire, real = Wire(), remote_requests.Requests._send_once

    def send_once(requests, request):
        wire.requests.append(request)
        reply = real(requests, request)
        wire.after(request)
        return reply

    monkeypatch.setattr(remote_requests.Requests, "_send_once", send_once)
    return wire


def noise(folder, megabytes):
    return write(folder, {f"data/{n}": os.urandom(MB // 2) for n in range(2 * megabytes)})


def stored(api):
    """The chunks that Redis knows, the uploads that are open, and the store's large objects."""
    redis = api.fleet.server.redis
    objects = {path.name for path in api.store.glob("*/*/*") if path.stat().st_size > MB // 8}
    return set(redis.hkeys(f"{PREFIX}chunk-sizes")), set(redis.keys(f"{PREFIX}upload:*")), objects


class ByHand:
    def __init__(self, api, token):
        self.http, self.path = api.http(token), f"/v1/uploads/{secrets.token_hex(16)}"

    def put(self, chunk, digest=None):
        path = f"{self.path}/chunks/{digest or digest_of(chunk)}"
        return self.http.put(path, content=zstandard.compress(chunk), headers={"Content-Encoding": "zstd"})

    def missing(self, digests):
        return self.http.post(f"{self.path}/missing", json={"digests": digests})

    def submit(self, digest="sha256:" + "0" * 64, **snapshot):
        job = json.dumps(JOB | {"workspace": {"digest": digest}})
        return self.http.post(f"{self.path}/runs", json={"job": job, "snapshot": snapshot})


def test_a_folder_is_pinned_as_through_redis_and_no_secret_leaves_it(api, submit, wire, tmp_path):
    project = tmp_path / "project"
    first = commit(project, {".gitignore": "*.log", "kept.log": "tracked", "x.csv": "sesame"})
    commit(project, {"app.py": "pass"})
    write(project, {".env": "sesame", "new.log": "sesame"})
    (project / "out").symlink_to("../sesame")
    write(tmp_path, {"crash.log": "first line\nsecond line\n"})
    work = "git log --format=%H > commits; cd .okstra-attachments; grep second crash.log > ../new; touch more"
    api.fleet.model.rules({"shell": work})
    job = {
        "workspace": {"path": str(project), "exclude": ["*.csv"], "base": first},
        "attachments": [str(tmp_path / "crash.log")],
        "access": "write",
    }
    remote = submit(**job).wait(PATIENCE)
    local = api.fleet.client.submit(JOB | job).wait(PATIENCE)
    assert (remote.workspace.digest, remote.notices) == (local.workspace.digest, local.notices)
    assert remote.workspace.commit == git(project, "rev-parse", "HEAD")
    assert ".env" in "".join(remote.notices)
    assert remote.patch == local.patch and "+second line" in remote.patch
    assert ".okstra-attachments" not in remote.patch
    sent = b"".join(map(zstandard.decompress, wire.take_chunks()))
    assert b"tracked" in sent and b"sesame" not in sent


def test_only_what_the_tenant_lacks_is_sent(api, submit, wire, tmp_path):
    project = write(noise(tmp_path / "project", 6), {"main.py": "one"})
    uploads = stored(api)[1]
    submit(workspace=project)
    whole = sum(map(len, wire.take_chunks()))
    submit(workspace=project)
    assert wire.take_chunks() == []
    run = submit(workspace=write(project, {"main.py": "two"}))
    assert 0 < sum(map(len, wire.take_chunks())) < whole / 4
    assert run.wait(PATIENCE).status == "unverified"
    submit("slow", workspace=project)  # Another tenant, whose rate allows fewer requests than it has chunks.
    assert sum(map(len, wire.take_chunks())) > 6 * MB
    assert stored(api)[1] == uploads


def test_a_client_keeps_no_chunk_that_it_has_sent(submit, wire, tmp_path):
    gc.disable()
    try:
        submit(workspace=noise(tmp_path / "project", 1))
        sent = [weakref.ref(request) for request in wire.requests if request.method == "PUT"]
        wire.requests.clear()
        assert sent and not any(request() for request in sent)
    finally:
        gc.enable()


def test_a_repeat_finds_its_run_though_replies_are_lost_or_the_room_is_gone(api, submit, wire, tmp_path):
    project, key, answered = noise(tmp_path / "project", 1), secrets.token_hex(), set()

    def lose_first_reply(request):
        if (kind := (request.method, request.url.path.endswith("runs"))) not in answered:
            answered.add(kind)
            raise Unreachable("Lost.")

    wire.after = lose_first_reply
    run = submit("small", key, workspace=project, labels={"key": key})
    assert len(api.http("small").get("/v1/runs", params={"label": f"key={key}"}).json()["items"]) == 1
    until(lambda: api.http("small").post("/v1/files", content=os.urandom(MB)).status_code == 429)
    assert submit("small", key, workspace=project, labels={"key": key}).run_id == run.run_id
    submit("acme", key, workspace=project)
    with pytest.raises(Conflict):
        submit("acme", key, workspace=write(project, {"new": "other files"}))


def test_a_snapshot_that_is_refused_or_given_up_leaves_nothing(api, submit, wire, tmp_path):
    project, before = noise(tmp_path / "project", 4), stored(api)
    with pytest.raises(Forbidden, match="max_access"):
        submit("reader", workspace=project, access="write")
    with pytest.raises(InvalidInput, match=rf"limit of {LIMIT_MB} MB. Its largest parts are data/"):
        submit(workspace=noise(tmp_path / "large", LIMIT_MB + 1))
    assert wire.take_chunks() == []
    with pytest.raises(InvalidInput, match="none"):
        submit(workspace=project, inputsFrom=["none"])
    assert wire.take_chunks() and stored(api) == before

    def interrupt(request):
        if request.method == "PUT":
            raise KeyboardInterrupt

    wire.after = interrupt
    with pytest.raises(KeyboardInterrupt):
        submit(workspace=project)
    assert wire.take_chunks() and stored(api) == before


def test_a_digest_gives_no_tenant_the_files_of_another(api, submit, wire, tmp_path):
    seen = tmp_path / "seen"
    api.fleet.model.rules({"shell": f"cat note >> {seen}"})

    def sent_by(token, note):
        receipt = submit(token, workspace=write(tmp_path / token, {"note": note})).wait(PATIENCE)
        body = next(each for each in reversed(wire.requests) if each.url.path.endswith("/runs")).content
        return receipt.workspace.digest, json.loads(body)["snapshot"]["chunks"]

    (digest, theirs), (_, own) = sent_by("acme", "Secret."), sent_by("globex", "Own.")
    stranger = ByHand(api, "globex")
    assert stranger.missing([*own, *theirs]).json() == {"digests": theirs}
    for snapshot in ({"chunks": theirs}, {"chunks": own, "extraChunks": theirs}):
        assert (
            "were not sent" in problem(stranger.submit(**snapshot), 422, "invalid")["problems"][0]["message"]
        )
    problem(stranger.put(b"Poison.", theirs[0]), 422, "invalid")
    claims = {"extras": digest, "repo": str(tmp_path), "allowedRepos": None, "notices": ["\x1b" * 9999] * 99}
    run_id = stranger.submit(digest, chunks=own, **claims).json()["runId"]
    receipt = api.fleet.client.run(run_id).wait(PATIENCE)
    assert seen.read_text() == "Secret.Own.Own."
    assert receipt.workspace.digest != digest
    assert "\x1b" not in (notices := "".join(receipt.notices)) and len(notices) < 50_000


def test_small_chunks_cannot_unpack_past_the_limit(api):
    before, client, zeros = stored(api), ByHand(api, "acme"), digest_of(bytes(MB))
    problem(client.put(bytes(100 * MB)), 413, "too_large")
    garbage = client.http.put(
        f"{client.path}/chunks/{zeros}", content=b"no", headers={"Content-Encoding": "zstd"}
    )
    problem(garbage, 422, "invalid")
    many = [zeros] * 3 * LIMIT_MB
    for snapshot in ({"chunks": many}, {"chunks": [zeros], "extraChunks": many}):
        assert client.put(bytes(MB)).status_code == 204
        assert "max_workspace_mb" in client.submit(**snapshot).text
        assert stored(api) == before
    assert places(problem(client.submit(chunks=[zeros], commit="--x"), 422, "invalid")) == {"snapshot.commit"}


def test_chunks_that_are_no_snapshot_fail_only_their_own_run(api):
    client = ByHand(api, "acme")
    client.put(b"Not a snapshot.")
    run_id = client.submit(chunks=[digest_of(b"Not a snapshot.")]).json()["runId"]
    receipt = api.fleet.client.run(run_id).wait(PATIENCE)
    assert {attempt.error_class for attempt in receipt.attempts} == {"workspace_unavailable"}
    assert client.http.get(f"/v1/runs/{run_id}/snapshot").status_code == 404


def test_one_tenant_cannot_fill_a_small_redis(submit, wire, tmp_path):
    server = Server(tmp_path / "server", "--maxmemory", "40mb", "--appendonly", "no")
    with closing(Fleet(tmp_path / "fleet", server)) as fleet:
        worker = fleet.start_worker(wait=False)
        with Api(fleet) as api:
            with pytest.raises(OverLimit, match="max_stored_mb") as refused:
                submit(to=api, workspace=noise(tmp_path / "large", 20))
            assert refused.value.retry_after > PATIENCE
            assert len(chunks := wire.take_chunks()) == len(set(chunks)), "a refused chunk was sent again"
            assert not server.redis.keys(f"{PREFIX}object*") and not server.redis.keys(f"{PREFIX}upload*")

            small = [secrets.token_bytes() for _ in range(200)]
            first, others = ByHand(api, "acme"), (ByHand(api, "acme") for _ in range(1000))
            assert all(first.put(chunk).is_success for chunk in small)
            replies = (other.missing(list(map(digest_of, small))) for other in others)
            assert "too many snapshots" in next(reply for reply in replies if reply.is_error).text

            replies = (api.http("acme").post("/v1/files", content=os.urandom(2 * MB)) for _ in range(20))
            refusal = next(reply for reply in replies if reply.is_error)
            assert "api.tokens.acme.max_stored_mb" in problem(refusal, 429, "over_limit")["detail"]
            fleet.await_worker(worker)
            run = submit("globex", to=api, workspace=noise(tmp_path / "project", 2))
            assert run.wait(PATIENCE).status == "unverified"

            assert fleet.cli("prune", "--older-than", "0s").returncode == 0
            assert not server.redis.keys(f"{PREFIX}object*") and not server.redis.keys(f"{PREFIX}upload*")
            assert submit(to=api, workspace=tmp_path / "project").wait(PATIENCE).status == "unverified"
    fleet.check_logs()


def test_a_store_that_is_away_gives_503_and_shows_nothing_of_itself(fleet):
    port = free_port()
    with Api(fleet, store_url=store_url(port)) as api:
        for reply in (api.http().post("/v1/files", content=bytes(MB)), ByHand(api, "acme").put(bytes(MB))):
            assert "store" in problem(reply, 503, "unreachable")["detail"]
            assert not any(word in reply.text for word in (SECRET, KEY_ID, str(port)))
        assert str(port) in api.log and SECRET not in api.log
