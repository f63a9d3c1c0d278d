"""The worker of an embedded run: a child process that serves that one run."""

import fcntl
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from okstra_workers.contracts.errors import Conflict, OkstraError
from okstra_workers.contracts.settings import Settings
from okstra_workers.server import Server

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
            raise OkstraError(
                f"The run's worker stopped with exit code {code}. Resume the run to go on.\n{tail}".strip()
            )


def _log_path(settings: Settings, run_id: str) -> Path:
    """The worker's log, which is also the lock that says that the run is being served."""
    return settings.state_dir / "serving" / f"{run_id}.log"


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_served(settings: Settings, run_id: str) -> bool:
    try:
        with _log_path(settings, run_id).open("rb") as log:
            return not _try_lock(log, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


@contextmanager
def embedded_worker(settings: Settings, server: Server, run_id: str, slots: int) -> Iterator[EmbeddedWorker]:
    path = _log_path(settings, run_id)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("a+b") as log:
        if not _try_lock(log, fcntl.LOCK_EX):
            raise Conflict(
                f"Another command is serving run {run_id}. Follow it with `okstra-workers wait {run_id}`."
            )
        log.truncate(0)
        # -P: the current folder may be a stranger's repository, and must not shadow a module.
        command = [sys.executable, "-P", "-m", "okstra_workers.fleet.embedded_main"]
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[server.lock_fd],
            start_new_session=True,
        )
        assert process.stdin
        own = settings.model_copy(
            update={"redis_url": server.url, "broker_url": None, "state_dir": settings.state_dir}
        )
        orders = {"settings": own.model_dump(mode="json", exclude_unset=True), "run": run_id, "slots": slots}
        try:
            with suppress(BrokenPipeError):  # `check` tells why
                process.stdin.write(json.dumps(orders).encode() + b"\n")
                process.stdin.flush()
            yield EmbeddedWorker(process, log)
        finally:
            _stop(process)
            if path.stat().st_size == 0:
                path.unlink()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """The end of its input stops the worker, so it also stops when this process is killed."""
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
