"""The worker of an embedded run: a child process that serves that one run."""

import atexit
import fcntl
import json
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from okstra_workers.config.private_files import learnt_private
from okstra_workers.config.settings import Settings
from okstra_workers.embedded import Server
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.errors import Conflict, InvalidInput, OkstraError, Problem
from okstra_workers.model.pins import Request
from okstra_workers.model.receipt import Summary
from okstra_workers.process.locks import try_lock
from okstra_workers.rules.kinds.gate_setup import gates_of

_STOP_SECONDS = 30
_LOG_TAIL_BYTES = 2000

_Spawned = tuple["subprocess.Popen[bytes]", socket.socket]
_standing_by: list[_Spawned] = []


class EmbeddedWorker:
    def __init__(self, process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
        self._process = process
        self._log = log

    def check(self) -> None:
        if (code := self._process.poll()) is not None:
            self._log.seek(0)
            tail = self._log.read()[-_LOG_TAIL_BYTES:].decode(errors="replace").strip()
            raise OkstraError(
                f"The run's worker stopped with exit code {code}. Resume the run to go on.\n{tail}".strip()
            )


def _log_path(settings: Settings, run_id: str) -> Path:
    """The worker's log, which is also the lock that says that the run is being served."""
    return settings.state_dir / "serving" / f"{run_id}.log"


def is_served(settings: Settings, run_id: str) -> bool:
    try:
        with _log_path(settings, run_id).open("rb") as log:
            return not try_lock(log, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _spawn() -> _Spawned:
    line, theirs = socket.socketpair()
    # -P: the current folder may be a stranger's repository, and must not shadow a module.
    command = [sys.executable, "-P", "-m", "okstra_workers.worker.celery.embedded"]
    with theirs:
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, start_new_session=True
        ), line


def stand_by() -> None:
    """Start the worker's process now, so that it loads while the job is read and submitted."""
    if not _standing_by:
        _standing_by.append(_spawn())
        atexit.register(_dismiss)


def _dismiss() -> None:
    for process, line in _standing_by:
        process.kill()
        process.wait()
        line.close()


@contextmanager
def embedded_worker(settings: Settings, server: Server, run_id: str, slots: int) -> Iterator[EmbeddedWorker]:
    path = _log_path(settings, run_id)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a+b") as log:
        if not try_lock(log):
            raise Conflict(
                f"Another command is serving run {run_id}. Follow it with `okstra-workers wait {run_id}`."
            )
        log.truncate(0)
        process, line = _standing_by.pop() if _standing_by else _spawn()
        own = settings.model_copy(
            update={"redis_url": server.url, "broker_url": None, "state_dir": settings.state_dir}
        )
        orders = {"settings": own.model_dump(mode="json", exclude_unset=True), "run": run_id, "slots": slots}
        orders["private"] = list(map(str, learnt_private()))  # It does not read the configuration itself.
        try:
            with suppress(ConnectionError):  # `check` tells why
                socket.send_fds(line, [b"."], [log.fileno(), server.lock_fd])
                line.sendall(json.dumps(orders).encode() + b"\n")
            yield EmbeddedWorker(process, log)
        finally:
            _stop(process, line)
            if path.stat().st_size == 0:
                path.unlink()


def _stop(process: "subprocess.Popen[bytes]", line: socket.socket) -> None:
    """The end of its input stops the worker, so it also stops when this process is killed."""
    line.close()
    overdue = threading.Timer(_STOP_SECONDS, process.kill)  # `wait` with a timeout polls, and would be late
    overdue.start()
    try:
        process.wait()
    finally:
        overdue.cancel()


def require_means(settings: Settings, server: Server, summary: Summary) -> None:
    """Refuse to set a run going again that a worker with these settings could not finish."""
    if summary.finished_at and not (summary.failure and summary.failure.resumable):
        return  # It will not run again, and the ledger says why.
    if is_served(settings, summary.run_id):
        return  # By a worker with settings of its own.
    gates = [name for name in _gates(server, summary.run_id) if name not in settings.gates]
    problems = [*_changed_models(summary, settings), *(Problem(f"gates.{n}", "is missing") for n in gates)]
    if problems:
        raise InvalidInput(
            "This run needs settings that are not as they were. Restore them, or start a new run.", problems
        )


def _changed_models(summary: Summary, settings: Settings) -> list[Problem]:
    served = {(name, model.runtime, model.model_id, model.effort) for name, model in settings.models.items()}
    missing = {
        role.model: ", ".join(filter(None, [role.runtime, role.model_id, role.effort]))
        for role in summary.roles
        if (role.model, role.runtime, role.model_id, role.effort) not in served
    }
    return [Problem(f"models.{name}", f"was {wanted}") for name, wanted in missing.items()]


def _gates(server: Server, run_id: str) -> list[str]:
    ledger = Ledger(server.url)
    with closing(ledger.store):
        glance = ledger.reads.glance(run_id)
        if not glance.run.scope:
            return []  # It is not an embedded run, and is refused for that.
        return gates_of(Request.model_validate_json(ledger.texts.read(glance.state.request)).job)
