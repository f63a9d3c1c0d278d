"""`up`: a whole fleet on one machine."""

import os
import secrets
import shlex
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from okstra_workers.cli import terminal
from okstra_workers.cli.children import Children
from okstra_workers.cli.connection import RedisTarget
from okstra_workers.cli.made_token import (
    API_PORT,
    NewToken,
    changed_flags,
    is_replaced_beside_a_server,
    offer_token,
)
from okstra_workers.cli.options import Slots, option, port_option
from okstra_workers.config.loading import load_settings
from okstra_workers.config.settings import ENV_PREFIX
from okstra_workers.config.urls import http_url
from okstra_workers.embedded.shared import is_own_address, shared_server
from okstra_workers.ledger.connection import hide_password
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.model.errors import InvalidInput, Unreachable
from okstra_workers.process.serving import listen, on_stop_signals, reachable, serves
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.staffing import with_detected_models

_LOOPBACK = "127.0.0.1"
_FLOWER_PORT = 5555
_TICK_SECONDS = 0.1
_PING_SECONDS = 1
_LOOK_FOR_MODELS_SECONDS = 5


def up(
    *,
    host: Annotated[str, option("--host HOST", "The API's address. Flower stays on loopback.")] = _LOOPBACK,
    port: Annotated[int, port_option("--port", "The API's port.")] = API_PORT,
    flower_port: Annotated[int, port_option("--flower-port", "Flower's port.")] = _FLOWER_PORT,
    slots: Slots = None,
    new_token: NewToken = False,
    target: RedisTarget,
) -> None:
    """Start a server, a worker, the API and Flower on this machine, until Ctrl-C.

    With redis_url set, they join that fleet, and no server is started.
    """
    settings, config = target.settings, target.config
    if new_token and is_replaced_beside_a_server(target, host, port):
        return
    # A port that is taken is refused before anything starts.
    with listen(host, port, "--port") as ours, listen(_LOOPBACK, flower_port, "--flower-port") as flowers:
        port, flower_port = ours.getsockname()[1], flowers.getsockname()[1]
    with ExitStack() as stack:
        url, lock_fds = settings.redis_url, []
        if url is None or is_own_address(url, settings.state_dir):
            server = stack.enter_context(shared_server(settings.state_dir, terminal.say))
            url, lock_fds = server.url, [server.lock_fd]
        operations = stack.enter_context(closing(DirectOperations(url, store=StoreChoice.of(url, settings))))
        operations.ping()
        given = {f"{ENV_PREFIX}CONFIG": str(config.absolute())} if config else {}
        children = Children(os.environ | given | {f"{ENV_PREFIX}REDIS_URL": url}, lock_fds)
        stack.callback(children.stop_now)
        data = settings.state_dir if lock_fds else None
        another = target.command_line("worker", *["--url", url] * bool(data and target.url is None))
        machine = _Machine(children, operations, config, slots, data, another)
        if not settings.api.tokens:
            flags = changed_flags(host=(host, _LOOPBACK), port=(port, API_PORT))
            flags += changed_flags(flower_port=(flower_port, _FLOWER_PORT))
            offer_token(operations, target.command_line("up", "--new-token", *flags), replace=new_token)
        key = secrets.token_urlsafe(12)  # Not as an argument, which other users can read.
        children.start("serve", "--host", host, "--port", str(port), "--under-up", another, UP_FOLDER_KEY=key)
        children.start("flower", "--port", str(flower_port))
        no_worker, api = machine.start_worker(), reachable(host)
        if machine.watch(
            lambda: serves(api, port) and _listens(_LOOPBACK, flower_port) and machine.has_worker_joined
        ):
            terminal.show(_addresses(http_url(api, port), key, flower_port, url, data, no_worker))
            terminal.flush()
            machine.watch(lambda: False)
        machine.stop()


def _listens(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def _addresses(
    api: str, key: str, flower_port: int, url: str, data: Path | None, no_worker: str | None
) -> str:
    lines = [
        f"API and dashboard  {api}",
        f"Submit a folder    {api}/submit?key={key}",
        f"Flower             http://{_LOOPBACK}:{flower_port}",
        f"Redis              {hide_password(url)}",
    ]
    if data:
        lines.append(f"Data               {data}")
        lines.append(f"For other commands: export {ENV_PREFIX}REDIS_URL={shlex.quote(url)}")
    if no_worker:
        lines.append(
            f"No worker yet. {no_worker} Jobs wait, and the worker starts by itself once there is a model."
        )
    return "\n".join([*lines, "Ready. Ctrl-C stops everything."])


@dataclass
class _Machine:
    children: Children
    operations: DirectOperations
    config: Path | None
    slots: int | None
    data: Path | None
    """The state folder of its own server, if it has one."""
    worker_command: str

    def __post_init__(self) -> None:
        self._worker_pid: int | None = None
        self._looked = self._pinged = 0.0
        self._signals = 0
        self._is_drained = False
        on_stop_signals(self._count_signal)

    def _count_signal(self) -> None:
        self._signals += 1

    def start_worker(self) -> str | None:
        """Returns why it cannot start, if it cannot."""
        try:
            with_detected_models(load_settings(self.config))
        except InvalidInput as no_worker:
            self._looked = time.monotonic()
            return str(no_worker)
        slots = ["--slots", str(self.slots)] if self.slots else []
        self._worker_pid = self.children.start("worker", *slots)
        return None

    @property
    def has_worker_joined(self) -> bool:
        """True too while there is none to wait for."""
        own = (socket.gethostname(), self._worker_pid)
        return not self._worker_pid or any((w.host, w.pid) == own for w in self.operations.workers())

    def watch(self, is_done: Callable[[], bool]) -> bool:
        """False if a signal came first."""
        while not self._signals:
            if self.children.has_left("worker"):
                self._worker_pid, self._is_drained = None, True
                terminal.say(
                    "The worker has drained. The server, the API and the dashboard stay, until Ctrl-C.\n"
                    f"To start another worker: {self.worker_command}"
                )
            self.children.check()
            if is_done():
                return True
            if self.data and time.monotonic() > self._pinged + _PING_SECONDS:
                self._check_server(self.data)
            awaits_a_model = not (self._worker_pid or self._is_drained)
            if awaits_a_model and time.monotonic() > self._looked + _LOOK_FOR_MODELS_SECONDS:
                self.start_worker()
            time.sleep(_TICK_SECONDS)
        return False

    def _check_server(self, data: Path) -> None:
        self._pinged = time.monotonic()
        try:
            self.operations.ping()
        except Unreachable:
            # It may only be slow. If it has died, arriving starts it again, on its data and at its address.
            terminal.say("The server does not answer. It is started again if it has died.")
            with shared_server(data, terminal.say):
                pass

    def stop(self) -> None:
        terminal.say("Stopping. Running calls finish first; a second signal hands them back.")
        self.children.terminate()
        while self.children.any_alive and self._signals < 2:
            time.sleep(_TICK_SECONDS)
