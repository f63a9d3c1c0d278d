"""Starts `okstra-workers` by forking a process that has already done its imports.

Imports take most of a second in each worker and command, and the tests start hundreds. A fork is still a
process of its own, with the test's arguments, environment, folder and streams, and it runs the same `main`.
What it cannot show is a missing import, so the acceptance tests' `Newcomer` starts the command afresh.
"""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

PRELOADED = (
    "okstra_workers.cli",
    "okstra_workers.client",
    "okstra_workers.worker.celery.running",
    "celery.concurrency.thread",
    "celery.worker.consumer",
    "celery.worker.worker",
    "jinja2",
    "kombu.transport.redis",
    "rich.live",
    "rich.table",
)


class ForkServer:
    """It starts at its first use, which unit tests never reach."""

    _process = None

    def _launch(self):
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env={"LANG": "C.UTF-8"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def start(self, arguments, *, env, cwd, stdin, stdout, stderr, start_new_session):
        if not self._process:
            self._launch()
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [each.fileno() for each in (stdin, stdout, stderr, theirs)]
            socket.send_fds(self._requests, [b"."], descriptors)
        ours.sendall(json.dumps([arguments, env, cwd, start_new_session], default=str).encode())
        ours.shutdown(socket.SHUT_WR)
        return Forked(arguments, ours)

    def close(self):
        if self._process:
            self._requests.close()
            self._process.wait()


class Forked:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, args, channel):
        self.args, self.returncode, self._channel = args, None, channel
        self.pid = self._receive()

    def _receive(self):
        number = self._channel.recv(4)
        assert number, "the fork server died"
        return int.from_bytes(number, signed=True)

    def wait(self, timeout=None):
        if self.returncode is None:
            self._channel.settimeout(timeout)
            try:
                self.returncode = self._receive()
            except (TimeoutError, BlockingIOError):
                raise subprocess.TimeoutExpired(self.args, timeout) from None
            self._channel.close()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def serve(requests):
    """Returns only in a forked child, which by then has all that was asked for."""
    channels = {}

    def report_exits(*_):
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with channels.pop(ended[0]) as channel, suppress(OSError):
                    channel.sendall(os.waitstatus_to_exitcode(ended[1]).to_bytes(4, signed=True))

    signal.signal(signal.SIGCHLD, report_exits)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        *streams, channel = *descriptors[:3], socket.socket(fileno=descriptors[3])
        with channel.makefile("rb") as file:
            request = json.load(file)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # until the child is in `channels`
        if pid := os.fork():
            channels[pid] = channel
            channel.sendall(pid.to_bytes(4))
        else:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in (requests, channel, *channels.values()):
                each.close()
            become(streams, *request)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        for stream in streams:
            os.close(stream)
        if not pid:
            return
    sys.exit()


def become(streams, arguments, env, cwd, start_new_session):
    if start_new_session:
        os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments


if __name__ == "__main__":
    for name in PRELOADED:
        import_module(name)
    gc.freeze()  # Else each child's collections would copy every page.
    serve(socket.socket(fileno=int(sys.argv[1])))
    import_module("okstra_workers.__main__")
