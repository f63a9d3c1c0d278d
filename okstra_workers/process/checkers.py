"""Checks that may never end run in a process of their own, which the kernel ends at their limit.

A thread could not be stopped, and a regular expression holds the interpreter's lock, and so the heartbeat.
The limit is on processor time, so that a busy machine gives the same answer as an idle one.
"""

import atexit
import mmap
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, cast

from okstra_workers.model import bounded as shared
from okstra_workers.model.bounded import SLATE_BYTES, Answer, Overrun
from okstra_workers.model.errors import Unreachable

_MEMORY_BYTES = 2 * 2**30
_LARGE_BYTES = 200 * 2**20
"""A checker that has grown to this is not used again."""
_AT_ONCE, _MOST = 2, 16
_SHORT_SECONDS = 1.0
"""A check that takes longer makes way for another, so that a few slow ones hold nobody up."""
_TRIES = 3
_ITS_OWN_DOING = {-signal.SIGPROF, -signal.SIGABRT, -signal.SIGSEGV, -signal.SIGBUS}
"""Out of time, of memory or of stack."""
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_PASSED_ON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def serve(slate: int) -> None:
    """The checker's side. It ends with its input."""
    shared.slate = mmap.mmap(slate, SLATE_BYTES)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS has no such limit, and another may be lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    sys.setrecursionlimit(4000)  # A recursive schema takes many frames for each level of a value.
    while True:
        try:
            seconds, check, given = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        shared.busy_with("")
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            answer = pickle.dumps((check(*given), None))
        except MemoryError:
            os.abort()
        except Exception as error:
            answer = pickle.dumps((None, error))
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(answer)
        sys.stdout.buffer.flush()


class _Checker:
    def __init__(self) -> None:
        with ExitStack() as files:
            if sys.platform == "linux" and hasattr(os, "memfd_create"):  # It works on a full disk too.
                files.callback(os.close, slate := os.memfd_create("slate"))
            else:
                slate = files.enter_context(tempfile.TemporaryFile()).fileno()
            os.ftruncate(slate, SLATE_BYTES)
            self._slate = mmap.mmap(slate, SLATE_BYTES)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-c", _START, str(slate), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[slate],
                env={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
                start_new_session=True,  # Out of reach of Ctrl-C.
            )

    def ask(self, request: bytes, when_slow: Callable[[], None]) -> tuple[Any, Exception | None]:
        """Raises Overrun, or OSError if it was ended for another reason."""
        process = self._process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            poller = select.poll()
            poller.register(process.stdout, select.POLLIN)
            if not poller.poll(_SHORT_SECONDS * 1000):
                when_slow()
            return cast("tuple[Any, Exception | None]", pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            self.end()
        if process.returncode in _ITS_OWN_DOING:
            raise Overrun(self._slate[:].partition(b"\0")[0].decode(errors="ignore"))
        raise OSError(f"it ended with status {process.returncode}")

    def is_large(self) -> bool:
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss > _LARGE_BYTES
        return True

    def kill(self) -> None:
        self._process.kill()

    def end(self) -> None:
        with suppress(OSError), self._process:
            self.kill()


class _Checkers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """After a fork, the checkers are the parent's."""
        self._idle: list[_Checker] = []
        self._living: set[_Checker] = set()
        self._short, self._any = threading.Semaphore(_AT_ONCE), threading.Semaphore(_MOST)

    def __call__(self, seconds: float, check: Callable[..., Answer], /, *given: Any) -> Answer:
        request = pickle.dumps((seconds, check, given))
        with self._any, ExitStack() as turn:
            turn.enter_context(self._short)
            for _ in range(_TRIES):
                try:
                    answer, raised = self._ask(request, turn.close)
                    break
                except OSError as error:
                    reason = error
            else:
                raise Unreachable(f"No process could be run for a check: {reason}. Is memory short?")
        if raised:
            raise raised
        return cast("Answer", answer)

    def _ask(self, request: bytes, when_slow: Callable[[], None]) -> tuple[Any, Exception | None]:
        try:
            checker = self._idle.pop()
        except IndexError:
            self._living.add(checker := _Checker())
        is_kept = False
        try:
            answer = checker.ask(request, when_slow)
            is_kept = len(self._idle) < _AT_ONCE and not checker.is_large()
            return answer
        finally:
            if is_kept:
                self._idle.append(checker)
            else:
                self._living.discard(checker)
                checker.end()

    def close(self) -> None:
        for checker in list(self._living):
            checker.kill()


bounded = _Checkers()
"""A `Bounded` that is safe to call from many threads. The check and what it is given must pickle."""
atexit.register(bounded.close)
os.register_at_fork(after_in_child=bounded.forget)
