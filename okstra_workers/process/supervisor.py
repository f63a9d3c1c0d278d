"""Run one program to its end, within bounds, and leave nothing of it behind."""

import errno
import fcntl
import mmap
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO

from okstra_workers.process import guard
from okstra_workers.process.keepers import KEEPERS, encode_request, read_reply
from okstra_workers.process.watch import Ends, Watch

_CHUNK_BYTES = 64 * 1024
_CHUNKS_A_TURN = 16  # Then timers and stops get their turn, however fast the program writes.
# A file cannot be waited on, so it is looked at: often while it grows, seldom while it does not.
_SHORTEST_LOOK, _LONGEST_LOOK = 0.01, 0.1
_FREED_AT_ONCE = 1024 * 1024
_LINGER_SECONDS = 1.0  # How long a program may stay after its watch has finished.
_ALLOWED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
)


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    env: Mapping[str, str]
    """The whole environment. Its PATH finds `argv[0]`."""
    cwd: Path
    stdin: bytes = b""
    litter: Sequence[str] = ()
    """Globs of folders that the caller removes afterwards. If the caller dies first, the keeper does."""


@dataclass(frozen=True)
class Bounds:
    timeout_seconds: float
    launch_seconds: float | None = None
    """How long the program may print nothing at all."""
    max_output_bytes: int = 1024**3
    """Of stdout and stderr together. It protects the machine; a watch can set a closer cap."""
    kept_bytes: int = 8 * 1024
    """Kept from each end of each stream."""


class Ending(StrEnum):
    EXITED = "exited"
    LINGERED = "lingered"
    NOT_STARTED = "not_started"
    STOPPED = "stopped"
    TIMED_OUT = "timed_out"
    NEVER_SPOKE = "never_spoke"
    STALLED = "stalled"
    OVERFLOWED = "overflowed"


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    exit_code: int | None = None
    """Negative for a signal. None if the program never ran."""
    stdout: str = ""
    stderr: str = ""
    """Both hold only the stream's ends."""
    start_error: OSError | None = None


def allowed_environment(passed: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """What a program sees of the worker's variables: the allow-list, those in `passed`, then `given`."""
    env = {name: os.environ[name] for name in (*_ALLOWED_VARIABLES, *passed) if name in os.environ}
    env.update(given)
    # A relative entry would find programs in the checkout, which may be a stranger's.
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    env["PATH"] = os.pathsep.join(folder for folder in folders if folder.startswith(os.sep)) or os.defpath
    return env


def find_executable(name: str, env: Mapping[str, str]) -> str | None:
    found = shutil.which(name, path=env.get("PATH", os.defpath))
    return str(Path(found).absolute()) if found else None


def supervise(
    program: Program,
    bounds: Bounds,
    watch: Watch | None = None,
    stop: threading.Event | None = None,
    copy: Watch | None = None,
) -> Outcome:
    """Returns when the program and all its descendants are gone. Safe to call from many threads.

    `copy` gets the output too, and steers nothing.
    """
    stop = stop or threading.Event()
    if stop.is_set():
        return Outcome(Ending.STOPPED)
    with ExitStack() as files:
        try:
            output = _Output(files, bounds, watch or Watch(), copy or Watch())
            keeper, pid = _start(program, output)
        except OSError as error:
            return Outcome(Ending.NOT_STARTED, start_error=error)
        return _Supervision(keeper, pid, output, stop).follow()


class _Output:
    """Stdout is a file, because some CLIs lose output on a pipe. What has been read of it is freed."""

    def __init__(self, files: ExitStack, bounds: Bounds, watch: Watch, copy: Watch) -> None:
        self.bounds, self.watch, self._copy = bounds, watch, copy
        self.stdout_file = files.enter_context(_nameless_file()).fileno()
        self._freed = 0
        fcntl.fcntl(self.stdout_file, fcntl.F_SETFL, os.O_APPEND)
        # The writing end stays open here too, so that the keeper alone tells of the end.
        self.stderr_pipe, self.stderr_writer = os.pipe()
        files.callback(os.close, self.stderr_pipe)
        files.callback(os.close, self.stderr_writer)
        os.set_blocking(self.stderr_pipe, False)
        self.stdout, self.stderr = Ends(bounds.kept_bytes), Ends(bounds.kept_bytes)

    @property
    def size(self) -> int:
        return self.stdout.size + self.stderr.size

    @property
    def overflowed(self) -> bool:
        return self.watch.overflowed or self.size > self.bounds.max_output_bytes

    def read_stdout(self) -> bool:
        """Tells whether more is waiting."""
        for _ in range(_CHUNKS_A_TURN):
            if self.overflowed or not (chunk := os.pread(self.stdout_file, _CHUNK_BYTES, self.stdout.size)):
                return False
            self.stdout.add(chunk)
            self.watch.on_stdout(chunk)
            self._copy.on_stdout(chunk)
            self._free()
        return True

    def _free(self) -> None:
        if self.stdout.size - self._freed >= _FREED_AT_ONCE and hasattr(mmap, "MADV_REMOVE"):
            with (
                suppress(OSError, ValueError),
                mmap.mmap(self.stdout_file, _FREED_AT_ONCE, offset=self._freed) as pages,
            ):
                pages.madvise(mmap.MADV_REMOVE)
            self._freed += _FREED_AT_ONCE

    @property
    def flooded(self) -> bool:
        """More is written than will ever be read."""
        return os.fstat(self.stdout_file).st_size > self.bounds.max_output_bytes

    def read_stderr(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(_CHUNKS_A_TURN):
                chunk = os.read(self.stderr_pipe, _CHUNK_BYTES)
                self.stderr.add(chunk)
                self.watch.on_stderr(chunk)
                self._copy.on_stderr(chunk)

    def catch_up(self) -> None:
        written = os.fstat(self.stdout_file).st_size
        while self.stdout.size < written and self.read_stdout():
            pass

    def read_rest(self) -> None:
        self.read_stderr()
        self.catch_up()
        self.watch.on_end()


def _nameless_file() -> IO[bytes]:
    """No crash leaves it behind. Where the system allows, it is in memory, so that no full disk cuts it."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("okstra"), "w+b")
    return tempfile.TemporaryFile("w+b")


def _start(program: Program, output: _Output) -> tuple[socket.socket, int]:
    name = program.argv[0] if program.argv else ""
    executable = name if os.sep in name else find_executable(name, program.env)
    if executable is None:
        raise FileNotFoundError(errno.ENOENT, "not found on PATH")
    request = encode_request(executable, program.argv, program.env, program.cwd.absolute(), program.litter)
    # Stdin is a file too: a program that never reads it can block nobody.
    with _nameless_file() as stdin:
        stdin.write(program.stdin)
        stdin.seek(0)
        return KEEPERS.start(request, [stdin.fileno(), output.stdout_file, output.stderr_writer])


class _Supervision:
    def __init__(self, keeper: socket.socket, pid: int, output: _Output, stop: threading.Event) -> None:
        self._keeper, self._pid, self._output, self._stop = keeper, pid, output, stop
        self._bounds, self._watch = output.bounds, output.watch
        self._started = time.monotonic()
        self._launched = self._started if self._bounds.launch_seconds is None else None
        self._finished: float | None = None
        self._ending: Ending | None = None

    def follow(self) -> Outcome:
        try:
            self._watch_until_exit()
            exit_code = self._collect()
        except BaseException:
            KEEPERS.discard(self._keeper)
            raise
        output = self._output
        output.read_rest()
        by_itself = Ending.OVERFLOWED if output.overflowed and not self._watch.finished else Ending.EXITED
        return Outcome(self._ending or by_itself, exit_code, output.stdout.text(), output.stderr.text())

    def _watch_until_exit(self) -> None:
        output, poller, pause = self._output, select.poll(), _SHORTEST_LOOK
        poller.register(self._keeper, select.POLLIN)
        poller.register(output.stderr_pipe, select.POLLIN)
        self._watch.on_start(self._pid)
        while True:
            ready = dict(poller.poll(pause * 1000))
            if self._keeper.fileno() in ready:
                return
            seen = output.size
            if output.stderr_pipe in ready:
                output.read_stderr()
            behind = output.read_stdout()
            if behind and output.flooded:
                self._signal(guard.KILL)  # What it has written is still read, up to the cap.
            pause = 0 if behind else _SHORTEST_LOOK
            if output.size == seen:
                quiet = time.monotonic() - (self._watch.last_progress or self._started)
                pause = min(max(quiet / 4, _SHORTEST_LOOK), _LONGEST_LOOK)
            self._watch.on_tick()
            if self._ending is None and self._reason_to_end():
                self._end()

    def _end(self) -> None:
        self._output.catch_up()  # What is already written may be the result, or progress.
        self._ending = self._reason_to_end()
        if self._ending:
            self._signal(guard.KILL if self._output.overflowed else guard.TERMINATE)

    def _signal(self, order: bytes) -> None:
        with suppress(OSError):
            self._keeper.sendall(order)

    def _reason_to_end(self) -> Ending | None:
        now, bounds, watch = time.monotonic(), self._bounds, self._watch
        if watch.finished:
            self._finished = self._finished or now
            overdue = now - self._finished > _LINGER_SECONDS
            return Ending.LINGERED if overdue or self._stop.is_set() or self._output.overflowed else None
        if self._stop.is_set() or watch.halted:
            return Ending.STOPPED
        if self._output.overflowed:
            return Ending.OVERFLOWED
        if now - self._started > bounds.timeout_seconds:
            return Ending.TIMED_OUT
        if self._launched is None and not self._output.size:
            return Ending.NEVER_SPOKE if now - self._started > (bounds.launch_seconds or 0) else None
        self._launched = self._launched or now
        silence = now - (watch.last_progress or self._launched)
        stalled = watch.stall_seconds is not None and silence > watch.stall_seconds + watch.confirm_seconds
        return Ending.STALLED if stalled else None

    def _collect(self) -> int:
        try:
            _, exit_code = read_reply(self._keeper)
        except OSError:
            # The keeper was killed. The guard ends its orphans; this covers a guard that is gone too.
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
            KEEPERS.discard(self._keeper)
            return -signal.SIGKILL
        KEEPERS.give_back(self._keeper)
        return exit_code
