"""Whole runs over TLS, as an ACL user, through Sentinel, with RabbitMQ, and in a full Redis."""

import re
from collections import Counter
from contextlib import suppress

import pytest
import redis

from okstra_workers.config.settings import Settings
from okstra_workers.ledger.connection import connect
from okstra_workers.ledger.database import Database
from okstra_workers.model.errors import LedgerFull, Unreachable
from okstra_workers.worker.celery.app import check_broker, create_app
from tests.integration.deployment.parts import (
    CELERY,
    PASSWORD,
    SENTINEL_PASSWORD,
    Valkey,
    answers,
    celery,
    fleet_at,
    flower_of,
    make_certificate,
    start_rabbitmq,
)
from tests.support.fleet import PATIENCE, ROOT, until


def repeated_calls(fleet):
    counts = Counter((call["run"], call["stage"], call["packet"]) for call in fleet.model.calls())
    return [call for call, count in counts.items() if count > 1]


def completed(run):
    return {packet.packet_id for packet in run.receipt().packets if packet.status == "completed"}


def test_the_documented_acl_user_does_everything_over_tls(tmp_path, stack, tls):
    (acl,) = re.findall(r"(?m)^user okstra .*$", (ROOT / "docs/guides/redis.md").read_text())
    settings = acl.replace("PASSWORD", PASSWORD), "maxmemory-policy allkeys-lru", "tls-auth-clients yes"
    server = Valkey(stack, tmp_path / "server", tls, *settings, password="another")
    files = f"ssl_ca_certs={tls[0]}&ssl_certfile={tls[0]}&ssl_keyfile={tls[1]}"
    url = f"rediss://okstra:{PASSWORD}@localhost:{server.port}/0?{files}"
    fleet = stack.enter_context(fleet_at(tmp_path, url))
    worker = fleet.start_worker(command=[*CELERY, "worker", "-c", "2", "-n", "celery@w1"])
    flower = stack.enter_context(flower_of(fleet))
    flower.await_worker()
    (tmp_path / "project").mkdir()
    (tmp_path / "project/app.py").write_text("pass\n")

    fleet.model.rules({"packet": "a", "wait": "go"})
    run = fleet.submit("a", "b<a", workspace={"path": str(tmp_path / "project")})
    fleet.model.await_calls()
    run.cancel()
    fleet.model.rules()
    run.resume()
    assert run.wait(PATIENCE).status == "passed"
    flower.await_callback(run.run_id)
    assert "hunter2" not in flower.everything()

    report = fleet.cli("doctor").stdout
    assert "eviction policy is allkeys-lru" in report
    assert "append-only file is off" in report
    assert "workers: w1 (2 slots: fast, strong)" in report
    assert worker.stop() == 0
    assert server.redis.acl_log() == []
    with connect(url) as user:
        for command in ("CONFIG GET save", "FLUSHALL", "KEYS *", "GET other", "PUBLISH other x"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                user.execute_command(*command.split())


def test_ledger_broker_and_backend_all_refuse_a_certificate_that_does_not_verify(tmp_path, stack, tls):
    port = Valkey(stack, tmp_path / "server", tls).port
    other, _ = make_certificate(tmp_path, "other")
    for host, query in [
        ("localhost", f"?ssl_ca_certs={other}"),
        ("localhost", ""),
        ("127.0.0.1", f"?ssl_ca_certs={tls[0]}"),
    ]:
        url = f"rediss://:{PASSWORD}@{host}:{port}/0{query}"
        app = create_app(Settings(redis_url=url))
        with pytest.raises(Unreachable, match=r"certificate verify failed.*ssl_ca_certs=FILE in redis_url"):
            Database(url).check_format()
        with pytest.raises(Unreachable, match=r"certificate verify failed.*ssl_ca_certs=FILE in broker_url"):
            check_broker(app, url)
        with pytest.raises(redis.ConnectionError, match="certificate verify failed"):
            app.backend.client.ping()


def test_a_failover_that_loses_a_result_repeats_no_call(tmp_path, stack, tls):
    primary = Valkey(stack, tmp_path / "primary", tls, "repl-diskless-sync-delay 0")
    following = f"replicaof 127.0.0.1 {primary.port}", f"masterauth {PASSWORD}"
    named = "replica-announce-ip localhost"
    replica = Valkey(stack, tmp_path / "replica", tls, *following, named)
    until(lambda: replica.redis.info()["master_link_status"] == "up", "replication")
    watching = [
        "sentinel resolve-hostnames yes",
        "sentinel announce-hostnames yes",
        f"sentinel monitor fleet localhost {primary.port} 1",
        f"sentinel auth-pass fleet {PASSWORD}",
        "sentinel down-after-milliseconds fleet 2000",
    ]
    sentinel = Valkey(stack, tmp_path / "sentinel", tls, *watching, password=SENTINEL_PASSWORD, sentinel=True)
    address = f"sentinel://:{PASSWORD}@localhost:{sentinel.port}/0"
    options = f"master_name=fleet&sentinel_password={SENTINEL_PASSWORD}&ssl_ca_certs={tls[0]}"
    url = f"{address};sentinel://localhost:{sentinel.port}?{options}"
    fleet = stack.enter_context(fleet_at(tmp_path, url))
    worker = fleet.start_worker()
    flower = stack.enter_context(flower_of(fleet))
    fleet.model.rules({"packet": "lost", "wait": "lost"}, {"packet": "running", "wait": "running"})
    run = fleet.submit("kept", "lost<kept", "running", "later<lost,running")
    fleet.model.await_calls(3)
    assert "hunter2" not in flower.everything()
    assert "hunter2" not in celery(fleet, "inspect", "stats", "-d", flower.await_worker(), "-t", "30")

    primary.redis.set("replicated", 1)
    until(lambda: replica.redis.get("replicated"), "the replica to catch up")
    replica.redis.config_set("masterauth", "wrong")
    primary.redis.client_kill_filter(_type="replica")
    fleet.model.release("lost")
    until(lambda: completed(run) == {"kept", "lost"}, "a result that the replica lacks")
    primary.process.kill()

    def promoted():
        with suppress(redis.ConnectionError):  # a promotion drops its clients
            return replica.redis.info()["role"] == "master"

    until(promoted, "the failover")
    fleet.model.release("running")

    until(lambda: answers(connect(url)), "the sentinel to name the new primary")
    receipt = run.wait(PATIENCE)
    assert receipt.status == "passed"
    assert repeated_calls(fleet) == []
    assert len(receipt.attempts) == len(fleet.model.calls()) == 6
    assert "Delivered the spooled result" in worker.log


def test_a_whole_run_with_rabbitmq_as_the_broker(fleet, tmp_path, stack, tls):
    plain, secure = start_rabbitmq(stack, tmp_path / "rabbitmq", tls)
    unverified = f"amqps://okstra:{PASSWORD}@localhost:{secure}//"
    broker = f"amqp://okstra:{PASSWORD}@127.0.0.1:{plain}//"
    workers = [
        fleet.start_worker(slots=1, broker_url=url) for url in (broker, f"{unverified}?ssl_ca_certs={tls[0]}")
    ]
    flower = stack.enter_context(flower_of(fleet, broker_url=broker))
    flower.await_worker()

    receipt = fleet.run("a", "b", "c<a,b")

    assert receipt.status == "passed"
    assert {attempt.worker_name for attempt in receipt.attempts} == {"w1", "w2"}
    flower.await_callback(receipt.run_id)
    assert fleet.server.redis.keys("_kombu*") == []
    assert [worker.stop() for worker in workers] == [0, 0]
    refused = fleet.cli("worker", config=fleet.config(broker_url=unverified))
    assert (refused.returncode, "ssl_ca_certs=FILE in broker_url" in refused.stderr) == (4, True)
    wrong = broker.replace(PASSWORD, "wrong")
    with pytest.raises(Unreachable, match="user and password in broker_url"):
        check_broker(create_app(Settings(redis_url=fleet.url, broker_url=wrong)), wrong)


def test_a_full_redis_refuses_new_jobs_and_loses_nothing(fleet):
    worker, server = fleet.start_worker(), fleet.server.redis
    fleet.model.rules({"packet": ["first", "second"], "wait": "nearly"}, {"stage": "verify", "wait": "over"})
    server.setrange("ballast", 40 * 2**20, "x")  # A SET of that size would swell buffers for a while.
    nearly = fleet.submit("first", "next<first")
    fleet.model.await_calls()

    server.config_set("maxmemory", round(server.info()["used_memory"] / 0.85))
    with pytest.raises(LedgerFull, match="maxmemory"):
        fleet.submit("refused")
    assert "refuses new jobs above 80%" in fleet.cli("doctor").stdout
    fleet.model.release("nearly")
    fleet.model.await_calls(stage="verify")

    server.config_set("maxmemory", 0)
    fleet.model.rules({"packet": "first", "wait": "over"})
    over = fleet.submit("first", "next<first")
    fleet.model.await_calls(run=over.run_id)
    server.config_set("maxmemory", 20 * 2**20)
    fleet.model.release("over")
    assert nearly.wait(PATIENCE).status == "passed"
    until(lambda: completed(over) == {"first"}, "a result in a full Redis")
    until(lambda: "Could not start a step" in worker.log, "the worker to say why nothing starts")

    server.client_kill_filter(_type="pubsub")
    until(lambda: "The broker refuses this worker" in worker.log, "the worker to reconnect")
    refused, clients = server.info("errorstats")["errorstat_OOM"]["count"], len(server.client_list())
    until(lambda: server.info("errorstats")["errorstat_OOM"]["count"] > refused + 2, "more tries")
    assert len(server.client_list()) < clients + 5

    server.delete("ballast")
    assert over.wait(PATIENCE).status == "passed"
    assert repeated_calls(fleet) == []
    assert len(fleet.client.runs()) == 2
