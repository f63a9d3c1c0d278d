"""The worker of an embedded run: a child process that serves that one run."""

import fcntl
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from okstra_workers.config.private_files import learnt_private
from okstra_workers.config.settings import Settings
from okstra_workers.embedded.shared import Server
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.model.errors import Conflict, InvalidInput, OkstraError, Problem
from okstra_workers.model.job import configured_gates
from okstra_workers.model.pins import Request, Setup
from okstra_workers.model.receipt import Summary
from okstra_workers.process.locks import try_lock
from okstra_workers.service.staffing import gate_pin

# -P: the current folder may be a stranger's repository, and must not shadow a module.
_COMMAND = [sys.executable, "-P", "-m", "okstra_workers.worker.celery.embedded"]
_STOP_SECONDS = 30
_LOG_TAIL_BYTES = 2000


class EmbeddedWorker:
    def __init__(self, process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
        self._process = process
        self._log = log

    def check(self) -> None:
        if (code := self._process.poll()) is not None:
            self._log.seek(0)
            tail = self._log.read()[-_LOG_TAIL_BYTES:].decode(errors="replace").strip()
            message = f"The run's worker stopped with exit code {code}. Resume the run to go on.\n{tail}"
            raise OkstraError(message.strip())


def _log_path(settings: Settings, run_id: str) -> Path:
    """The worker's log, which is also the lock that says that the run is being served."""
    return settings.state_dir / "serving" / f"{run_id}.log"


def is_served(settings: Settings, run_id: str) -> bool:
    try:
        with _log_path(settings, run_id).open("rb") as log:
            return not try_lock(log, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def is_served_with_its_batch(settings: Settings, run_id: str) -> bool:
    """An item has its batch's worker. A revision that following starts has such an id too, and its own."""
    return is_served(settings, run_id) or is_served(settings, run_id.partition(".")[0])


def is_of_a_fleet(settings: Settings, server: Server, run_id: str) -> bool:
    """`up` shares the embedded server, and its runs need no command to serve them."""
    ledger = Ledger(server.url, StoreChoice.of(server.url, settings))
    with closing(ledger.database):
        return not ledger.reads.stored_summary(run_id).run.scope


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
        addresses = {"redis_url": server.url, "broker_url": None, "state_dir": settings.state_dir}
        own = settings.model_copy(update=addresses)
        orders = {
            "settings": own.model_dump(mode="json", exclude_unset=True),
            "private": list(map(str, learnt_private())),  # It does not read the configuration itself.
            "run": run_id,
            "slots": slots,
            "server_lock": server.lock_fd,
        }
        process = subprocess.Popen(
            _COMMAND,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[server.lock_fd],
            start_new_session=True,
        )
        assert process.stdin
        try:
            with suppress(BrokenPipeError):  # `check` tells why
                process.stdin.write(json.dumps(orders).encode() + b"\n")
                process.stdin.flush()
            yield EmbeddedWorker(process, log)
        finally:
            _stop(process, process.stdin)
            if path.stat().st_size == 0:
                path.unlink()


def _stop(process: "subprocess.Popen[bytes]", stdin: IO[bytes]) -> None:
    """The end of its input stops the worker, so it also stops when this process is killed."""
    with suppress(BrokenPipeError):
        stdin.close()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def require_same_settings(settings: Settings, server: Server, summary: Summary) -> None:
    """Refuse to set a run going again that a worker with these settings could not finish."""
    if summary.finished_at and not (summary.failure and summary.failure.resumable):
        return  # It will not run again, and the ledger says why.
    if is_served(settings, summary.run_id):
        return  # By a worker with settings of its own.
    problems = [*_changed_models(summary, settings), *_changed_gates(settings, server, summary.run_id)]
    if problems:
        message = "This run needs settings that are not as they were. Restore them, or start a new run."
        raise InvalidInput(message, problems)


def _changed_models(summary: Summary, settings: Settings) -> list[Problem]:
    served = {(name, model.runtime, model.model_id, model.effort) for name, model in settings.models.items()}
    missing = {
        role.model: ", ".join(filter(None, [role.runtime, role.model_id, role.effort]))
        for role in summary.roles
        if (role.model, role.runtime, role.model_id, role.effort) not in served
    }
    return [Problem(f"models.{name}", f"was {wanted}") for name, wanted in missing.items()]


def _changed_gates(settings: Settings, server: Server, run_id: str) -> list[Problem]:
    ledger = Ledger(server.url, StoreChoice.of(server.url, settings))
    with closing(ledger.database):
        stored = ledger.reads.stored_summary(run_id)
        if not stored.run.scope:
            return []  # It is not an embedded run, and is refused for that.
        state, read = stored.state, ledger.texts.read
        names = configured_gates(Request.model_validate_json(read(state.request)).job)
        pins = Setup.model_validate_json(read(state.setup)).gate_pins if state.setup else {}
    # A gate that could not even start may be put right.
    if stored.run.failure and state.phase in ("environment", "preflight"):
        pins = {}
    return [
        Problem(
            f"gates.{name}", f"has changed; its command was {pins[name].command}" if gate else "is missing"
        )
        for name in names
        if not (gate := settings.gates.get(name))
        or (name in pins and pins[name].capability != gate_pin(name, gate).capability)
    ]
