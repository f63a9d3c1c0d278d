"""Starts this product and each peer behind one interface. All end with the ExitStack that they are given."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.measuring import require
from benchmarks.peers import work
from tests.support.fleet import BARE, ROOT, Fleet, Server, until
from tests.support.ports import free_port

OURS = "okstra"
PEERS = ("floor", "celery", "temporal", "dbos", "langgraph")
PEERS_PYTHON = ROOT / ".tools/peers/bin/python"
TEMPORAL = ROOT / ".tools/temporal/bin/temporal"
CELERY_WORKER = ["-m", "celery", "-A", "benchmarks.peers.celery:app", "worker"]
CELERY_TUNING = (
    f"-P threads -c {work.SLOTS} --prefetch-multiplier 0 -l WARNING "
    "--without-gossip --without-mingle --without-heartbeat"
)
TEMPORAL_TUNING = (
    "--headless --log-level error --disable-config-file --disable-config-env "
    "--sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL "
    "--dynamic-config-value system.enableActivityEagerExecution=true "
    "--dynamic-config-value system.enableEagerWorkflowStart=true "
    "--dynamic-config-value history.transferProcessorMaxPollRPS=10000 "  # else a hop takes about 50 ms
    "--dynamic-config-value matching.numTaskqueueReadPartitions=1 "
    "--dynamic-config-value matching.numTaskqueueWritePartitions=1"
)


def named(sleeps):
    """Chains of units' names, from chains of seconds."""
    return [[f"{n}.{at}:{seconds}" for at, seconds in enumerate(chain)] for n, chain in enumerate(sleeps)]


def job_of(chains, prompt=work.PROMPT):
    packets = []
    for names in chains:
        for before, name in zip([None, *names], names, strict=False):
            given = {"needs": [before]} if before else {"inputs": [prompt] if prompt else []}
            packets.append({"packetId": name, "objective": "Reply.", **given})
    return {"task": "Measure the fleet.", "packets": packets, **BARE}


def shell_model(script, *arguments, **more):
    """Settings for `Fleet.config` that leave one model, a shell script."""
    model = {"runtime": "command", "command": ["sh", "-c", script, *map(str, arguments)], **more}
    return {
        "models": {"unit": model, "fast": None, "strong": None},
        "roles": {"worker": "unit", "lead": None},
    }


def open_fleet(stack, folder):
    return stack.enter_context(closing(Fleet(folder)))


def finish(run):
    receipt = run.wait(work.PATIENCE)
    require(receipt.status == "unverified", f"the run ended {receipt.status}: {receipt.failure}")
    return receipt


class System:
    """`perform` gives the seconds and each chain's last output. `pids` are its server and its worker."""

    def __init__(self, name, folder):
        self.name, self.folder, self.tally, self.pids = name, folder, folder / "tally", []

    def time(self, sleeps, **options):
        chains = named(sleeps)
        self.tally.write_text("")
        seconds, outputs = self.perform(chains, **options)
        self.check(chains, outputs)
        return seconds

    def check(self, chains, outputs):
        ran = Counter(self.tally.read_text().split())
        ran.subtract(name for names in chains for name in names)
        wrong = {name: surplus for name, surplus in ran.items() if surplus}
        require(not wrong, f"{self.name} lost (-) or repeated (+) units: {wrong}")
        expected = sorted(work.output_of(names[-1]) for names in chains)
        require(sorted(outputs) == expected, f"{self.name} returned the wrong outputs")

    def warm_up(self, tiny):
        for sleeps in [[[0]]] if tiny else [[[0] * 3], [[0.1]] * 2 * work.SLOTS, [[0, 0]] * 8]:
            self.time(sleeps)
        return self


class Ours(System):
    def __init__(self, stack, folder):
        super().__init__(OURS, folder)
        self.fleet = open_fleet(stack, folder)
        # The peers' units have no locale, and loading one would cost each of a unit's four programs.
        unit = shell_model(work.SCRIPT, self.tally, env={"LC_ALL": "C"})
        self.worker = self.fleet.start_worker(slots=work.SLOTS, **unit)
        self.pids = [self.fleet.server.process.pid, self.worker.process.pid]

    def perform(self, chains, prompt=work.PROMPT):
        job = job_of(chains, prompt)
        start = time.perf_counter()
        receipt = finish(self.fleet.client.submit(job))
        seconds = time.perf_counter() - start
        handoffs = {packet.packet_id: packet.handoff for packet in receipt.packets}
        return seconds, [handoffs[names[-1]] for names in chains]


class Peer(System):
    def __init__(self, stack, name, folder):
        super().__init__(name, folder)
        python = sys.executable if name == "floor" else PEERS_PYTHON
        require(name == "floor" or PEERS_PYTHON.exists(), "the peers are not installed: run `make bench`")
        self.log = folder / "log"
        environment = peer_environment(folder)
        if name == "celery":
            server = Server(folder / "server")
            stack.callback(server.kill)
            environment["BENCH_SERVER"] = server.url
            worker = spawn(stack, [python, *CELERY_WORKER, *CELERY_TUNING.split()], environment, self.log)
            self.pids = [server.process.pid, worker.pid]
        elif name == "temporal":
            environment["BENCH_SERVER"] = start_temporal(stack, folder, environment, self.log)
        command = [python, "-m", f"benchmarks.peers.{name}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.driver = spawn(stack, command, environment, self.log, **pipes)

    def perform(self, chains):
        self.driver.send_signal(signal.SIGCONT)
        print(json.dumps(chains), file=self.driver.stdin, flush=True)
        answer = self.driver.stdout.readline()
        require(answer, f"{self.name} exited:\n{self.log.read_text()[-3000:]}")
        if self.name == "dbos":  # It polls a hundred times a second, which would slow the others' turns.
            self.driver.send_signal(signal.SIGSTOP)
        return json.loads(answer)


def start(stack, name, plan):
    folder = Path(tempfile.mkdtemp(dir=plan.folder))
    return (Ours(stack, folder) if name == OURS else Peer(stack, name, folder)).warm_up(plan.tiny)


def peer_environment(folder):
    return {"PATH": os.defpath, "HOME": str(folder), "LANG": "C.UTF-8", "BENCH_TALLY": str(folder / "tally")}


def spawn(stack, command, environment, log, **options):
    with log.open("a") as output:
        streams = {"stdout": output, "stderr": output} | options
        process = subprocess.Popen(command, env=environment, cwd=ROOT, start_new_session=True, **streams)

    def end():
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    stack.callback(end)
    return process


def start_temporal(stack, folder, environment, log):
    require(TEMPORAL.exists(), "Temporal is not installed: run `make bench`")
    port = free_port()
    where = f"--ip 127.0.0.1 --port {port} --http-port {free_port()} --metrics-port {free_port()}"
    options = [*where.split(), "--db-filename", folder / "temporal.db", *TEMPORAL_TUNING.split()]
    server = spawn(stack, [TEMPORAL, "server", "start-dev", *options], environment, log)
    address = f"127.0.0.1:{port}"

    def has_namespace():
        require(server.poll() is None, f"Temporal exited:\n{log.read_text()[-3000:]}")
        ask = [TEMPORAL, "operator", "namespace", "describe", "--namespace", "default", "--address", address]
        return subprocess.run(ask, env=environment, capture_output=True, check=False).returncode == 0

    until(has_namespace, "Temporal")
    return address
