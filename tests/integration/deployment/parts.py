"""Servers and helpers that only these tests need. Everything listens on loopback."""

import base64
import json
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import redis

from tests.support import launching
from tests.support.fleet import COMMAND, PATIENCE, ROOT, SERVER, Fleet, until
from tests.support.ports import free_port

CELERY = [sys.executable, "-m", "celery", "-A", "okstra_workers"]
PASSWORD = "hunter2primary"
SENTINEL_PASSWORD = "hunter2sentinel"
LOGIN = "admin:hunter2flower"
RABBITMQ = ROOT / ".tools/rabbitmq/bin"


def make_certificate(folder, name):
    """A self-signed certificate for localhost, which is its own CA. Returns its file and its key's."""
    files = folder / f"{name}.crt", folder / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -addext"
    subject = ["subjectAltName=DNS:localhost", "-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1]]
    subprocess.run([SERVER.with_name("openssl"), *request.split(), *subject], check=True, capture_output=True)
    return files


def tls_settings(port, certificate, key):
    files = [f"tls-cert-file {certificate}", f"tls-key-file {key}", f"tls-ca-cert-file {certificate}"]
    return ["port 0", f"tls-port {port}", *files, "tls-auth-clients no", "tls-replication yes"]


def answers(client):
    with suppress(redis.RedisError):
        return client.ping()


class Valkey:
    """A server or a sentinel that speaks TLS only."""

    def __init__(self, stack, folder, tls, *settings, password=PASSWORD, sentinel=False):
        folder.mkdir()
        self.port = free_port()
        lines = ["bind 127.0.0.1", f"requirepass {password}", *tls_settings(self.port, *tls), *settings]
        (folder / "valkey.conf").write_text("\n".join(lines))
        command = [SERVER, folder / "valkey.conf", *(["--sentinel"] if sentinel else [])]
        self.process = stack.enter_context(running(command, folder / "log", cwd=folder))
        secure = {"ssl": True, "ssl_ca_certs": str(tls[0]), "ssl_certfile": tls[0], "ssl_keyfile": tls[1]}
        self.redis = redis.Redis("localhost", self.port, password=password, retry=None, protocol=2, **secure)
        until(lambda: answers(self.redis), "the server")


@contextmanager
def running(command, log, env=None, cwd=None):
    with log.open("w") as output:
        process = launching.start(
            command, env=env or os.environ, cwd=cwd or log.parent, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in (
                psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ()
            ):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
        process.wait()


@contextmanager
def fleet_at(folder, url):
    fleet = Fleet(folder, url=url)
    try:
        yield fleet
    finally:
        fleet.close()
    fleet.check_logs()
    assert not any("hunter2" in worker.log for worker in fleet.workers)


def listening_hosts(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    hosts = set()
    for member in family:
        with suppress(psutil.NoSuchProcess):  # a start-up script's helper
            hosts |= {c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"}
    return hosts


def celery(fleet, *arguments):
    environment = fleet.environment(OKSTRA_WORKERS_CONFIG=str(fleet.config()))
    done = subprocess.run(
        [*CELERY, *arguments], env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Flower:
    def __init__(self, process, log):
        self.process, self.log = process, log

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"Flower is at (\S+)\n", log.read_text())

        self.url = until(address, "Flower")[1]

    def fetch(self, path, data=None, login=LOGIN):
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            answer = opener.open(urllib.request.Request(self.url + path, data, headers), timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read().decode()

    def page(self, path):
        status, text = self.fetch(path)
        assert status == 200, (path, text)
        return text

    def tasks(self, **wanted):
        tasks = json.loads(self.page("/api/tasks")).values()
        return [task for task in tasks if all(task[key] == value for key, value in wanted.items())]

    def await_worker(self):
        return until(lambda: json.loads(self.page("/workers?json=1"))["data"], "a worker")[0]["hostname"]

    def await_callback(self, run_id):
        done = {"name": "okstra.adjudicate", "state": "SUCCESS"}
        until(lambda: [task for task in self.tasks(**done) if run_id in task["args"]], "the chord's callback")

    def everything(self):
        """Every page and list that could show a setting or a task."""
        worker = self.await_worker()

        def inspected():
            self.fetch(f"/worker/{worker}")
            return {"conf", "stats"} <= json.loads(self.page("/api/workers")).get(worker, {}).keys()

        until(inspected, "the worker's settings")
        paths = ["/", "/broker", "/tasks", "/metrics", "/api/tasks", "/api/workers", "/api/queues/length"]
        paths += [f"/worker/{worker}", *(f"/task/{task['uuid']}" for task in self.tasks())]
        return "\n".join([*map(self.page, paths), self.log.read_text()])


@contextmanager
def flower_of(fleet, login=LOGIN, **settings):
    environment = fleet.environment(OKSTRA_WORKERS_CONFIG=str(fleet.config(**settings)))
    environment |= {"FLOWER_BASIC_AUTH": login} if login else {}
    log = fleet.folder / "flower.log"
    with running([*COMMAND, "flower", "--port", "0"], log, env=environment, cwd=fleet.folder) as process:
        yield Flower(process, log)


def start_rabbitmq(stack, folder, tls):
    """Returns its plain port and its TLS port."""
    assert RABBITMQ.exists(), "RabbitMQ is missing: run `make tools`"
    folder.mkdir()
    plain, secure, mapper, cluster = (free_port() for _ in range(4))
    (folder / "plugins").write_text("[].")
    (folder / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = 127.0.0.1:{plain}\nlisteners.ssl.1 = 127.0.0.1:{secure}\n"
        f"ssl_options.certfile = {tls[0]}\nssl_options.keyfile = {tls[1]}\n"
        f"default_user = okstra\ndefault_pass = {PASSWORD}\n"
    )
    environment = {
        "PATH": f"{RABBITMQ}:{os.defpath}",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(mapper),
        "RABBITMQ_NODENAME": "okstra@localhost",
        "RABBITMQ_DIST_PORT": str(cluster),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_LOGS": "-",
        "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
    }
    epmd = stack.enter_context(running([RABBITMQ / "epmd"], folder / "epmd.log", env=environment))
    until(lambda: listening_hosts(epmd), "epmd")
    log = folder / "log"
    server = stack.enter_context(running([RABBITMQ / "rabbitmq-server"], log, env=environment, cwd=folder))

    def started():
        assert server.poll() is None, log.read_text()
        return "Server startup complete" in log.read_text()

    until(started, "RabbitMQ", timeout=120)
    assert listening_hosts(epmd) | listening_hosts(server) <= {"127.0.0.1", "::1"}
    return plain, secure
