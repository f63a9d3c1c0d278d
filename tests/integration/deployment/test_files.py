"""The compose file, the Dockerfile and the systemd unit, as far as they can be run without an engine."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import redis

from okstra_workers.client import Client
from okstra_workers.config.loading import parse_settings
from okstra_workers.config.settings import Settings
from okstra_workers.embedded.executable import VALKEY_VERSION
from tests.integration.deployment.parts import PASSWORD, Flower, fleet_at, running
from tests.support import restricted
from tests.support.fleet import PATIENCE, ROOT, SERVER, until
from tests.support.ports import free_port
from tests.support.seaweed import SECRET, WEED, port_options, remove_sockets

COMPOSE = ROOT / ".tools/compose/bin/docker-compose"
PASSWORDS = {"REDIS_PASSWORD": PASSWORD, "FLOWER_PASSWORD": "hunter2flower", "STORE_PASSWORD": SECRET}


def compose_config(folder, **variables):
    """Reads a copy, so that a developer's .env and keys.env are left alone."""
    assert COMPOSE.exists(), "docker-compose is missing: run `make tools`"
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "config", folder / "config", dirs_exist_ok=True)
    environment = {"HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/no-engine", **variables}
    command = [COMPOSE, "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def services_of(folder, **variables):
    done = compose_config(folder, **PASSWORDS | variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


class Container:
    """A service's own command and health check, with its mounts and addresses moved to this machine."""

    def __init__(self, service, fleet, ports):
        self.folder = fleet.folder
        self.moves = {
            "0.0.0.0": "127.0.0.1",
            "@server": "@127.0.0.1",
            "//store": "//127.0.0.1",
            "$$": "$",
            **ports,
        }
        for mount in service.get("volumes", []):
            source = self.folder / mount["source"]
            if mount["type"] == "volume":
                source.mkdir(exist_ok=True)
            self.moves[mount["target"]] = str(source)
        image = dict(re.findall(r"(OKSTRA_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
        variables = (image if "volumes" in service else {}) | service["environment"]
        self.environment = fleet.environment(HOSTNAME=socket.gethostname())
        self.environment |= {name: self.moved(value) for name, value in variables.items()}
        self.command = [self.moved(word) for word in service["command"]]
        self.limits = restricted.PREFIX if service.get("cap_drop") == ["ALL"] else []
        kind, *check = map(self.moved, service["healthcheck"]["test"])
        self.check = ["sh", "-c", *check] if kind == "CMD-SHELL" else check

    def moved(self, text):
        return re.sub("|".join(map(re.escape, self.moves)), lambda found: self.moves[found[0]], text)

    def is_healthy(self):
        return (
            subprocess.run(self.check, env=self.environment, capture_output=True, check=False).returncode == 0
        )

    def start(self, stack, name):
        self.log = self.folder / f"{name}.log"
        self.process = stack.enter_context(
            running([*self.limits, *self.command], self.log, env=self.environment)
        )
        until(lambda: self.process.poll() is not None or self.log.read_text())  # A check is costly to repeat.
        until(lambda: self.process.poll() is not None or self.is_healthy(), f"{name} to be healthy")
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)


def test_the_commands_and_health_checks_of_the_compose_file_make_a_fleet(tmp_path, stack):
    ports = {port: str(free_port()) for port in ("6379", "5555", "8000", "8333")}
    fleet = stack.enter_context(fleet_at(tmp_path, f"redis://:{PASSWORD}@127.0.0.1:{ports['6379']}/0"))
    own = Path(sys.executable).with_name("okstra-workers")
    for program in (SERVER.with_name("valkey-cli"), own, WEED, Path(shutil.which("wget"))):
        Path(fleet.environment()["PATH"], program.name).symlink_to(program)
    config = tmp_path / "okstra.toml"
    look = f"cat made new && ! cat {config} && ! cat {tmp_path}/home/login"
    gates = {"look": {"setup": ["sh", "-c", "echo made > made"], "command": ["sh", "-c", look]}}
    (tmp_path / "home/login").touch()
    fleet.config(redis_url=None, state_dir=None, gates=gates).rename(config)
    services = services_of(tmp_path, WORKER_CONFIG=str(config))
    names = ("server", "store", "worker", "api", "flower")
    containers = {name: Container(services[name], fleet, ports) for name in names}
    server, store, worker, api, flower = containers.values()
    # A container has the default ports and /tmp to itself.
    store.command += port_options(ports["8333"])
    store.command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-volume.minFreeSpace=0"]
    stack.callback(remove_sockets, store.command)
    settings = Settings(redis_url=fleet.url, store_url=api.environment["OKSTRA_WORKERS_STORE_URL"])
    fleet.client = stack.enter_context(Client(fleet.url, settings=settings))
    for name, container in containers.items():
        container.start(stack, name)

    fleet.model.rules({"packet": "a", "shell": "touch new"})
    (tmp_path / "project").mkdir()
    receipt = fleet.run("a", workspace=str(tmp_path / "project"), access="write", gates="look")
    assert (receipt.status, [gate.sandboxed for gate in receipt.gates]) == ("passed", [True])
    assert list((tmp_path / "state/spool").rglob("*"))
    token = re.search(r"shown only once: (\S+)", api.log.read_text())[1]
    with httpx.Client(
        base_url=f"http://127.0.0.1:{ports['8000']}", trust_env=False, timeout=PATIENCE
    ) as http:
        assert http.get("/v1/runs").status_code == 401
        listed = http.get("/v1/runs", headers={"authorization": f"Bearer {token}"}).json()
    assert [run["status"] for run in listed["items"]] == ["passed"]
    assert redis.Redis.from_url(fleet.url).hlen("okstra:1:objects")
    assert httpx.get(f"http://127.0.0.1:{ports['8333']}/okstra", trust_env=False).status_code == 403
    monitor = Flower(flower.process, flower.log)
    assert monitor.await_worker()
    assert monitor.fetch("/tasks", login=None)[0] == 401
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", ports["6379"], retry=None).ping()
    settings = redis.Redis.from_url(fleet.url).config_get("appendonly", "appendfsync", "maxmemory-policy")
    assert settings == {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    for container in (flower, api, worker, server):
        assert container.stop() == 0
        assert not container.is_healthy()
    assert (tmp_path / "ledger/appendonlydir").is_dir()

    unfit = server.environment | {"REDISCLI_AUTH": "a/b@c"}
    refused = subprocess.run(server.command, env=unfit, capture_output=True, timeout=PATIENCE, check=False)
    assert (refused.returncode, b"goes into a URL" in refused.stderr) == (2, True)


@pytest.mark.parametrize("missing", PASSWORDS)
def test_compose_needs_each_password(tmp_path, missing):
    done = compose_config(tmp_path, **PASSWORDS | {missing: ""})
    assert (done.returncode != 0, missing in done.stderr) == (True, True)


def test_compose_publishes_on_loopback_and_its_workers_can_be_scaled(tmp_path):
    services = services_of(tmp_path)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert not {"ports", "container_name", "hostname"} & services["worker"].keys()
    assert services["server"]["image"].endswith(f":{VALKEY_VERSION}")
    tested = re.search(r"seaweedfs ==([\d.]+)", (ROOT / "Makefile").read_text())[1]
    assert services["store"]["image"].endswith(f":{tested}")


def test_compose_and_systemd_wait_out_the_longest_call_of_the_example_configuration():
    example = ROOT / "config/okstra.toml"
    settings = parse_settings(example.read_text(), example, {})
    longest = max(
        model.timeout_seconds or settings.limits.timeout_seconds for model in settings.models.values()
    )
    unit = (ROOT / "config/okstra-worker.service").read_text()
    assert int(re.search(r"(?m)^TimeoutStopSec=(\d+)min$", unit)[1]) * 60 > longest
    assert (
        int(re.search(r"stop_grace_period: (\d+)m\n", (ROOT / "docker-compose.yml").read_text())[1]) * 60
        > longest
    )
    assert "\nKillMode=mixed\n" in unit


def test_the_image_has_the_tested_clis_all_its_sources_and_no_root():
    dockerfile = (ROOT / "Dockerfile").read_text()
    tested = re.search(r"(?m)^VENDOR_CLIS := (.*)$", (ROOT / "Makefile").read_text())[1]
    assert f'ARG VENDOR_CLIS="{tested}"' in dockerfile
    copied = {
        name for line in re.findall(r"(?m)^COPY (?!--)(.*)", dockerfile) for name in shlex.split(line)[:-1]
    }
    assert copied == set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))
    assert all((ROOT / name).exists() for name in copied)
    example = ROOT / "config/okstra.toml"
    gates = parse_settings(example.read_text(), example, {}).gates.values()
    installed = re.search(r"pip install .*", dockerfile)[0].split()
    assert gates and all(argv[0] in installed for gate in gates for argv in (gate.setup, gate.command))
    assert re.findall(r"(?m)^USER (.*)", dockerfile.rpartition("\nFROM ")[2]) == ["10001"]
