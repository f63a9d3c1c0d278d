"""Listening, and stopping promptly."""

import asyncio
import gc
import resource
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from okstra_workers.api.app import ROOTS
from okstra_workers.api.event_hub import EventHub
from okstra_workers.model.errors import InvalidInput

_BACKLOG = 2048
_OPEN_FILES = 10_240
_GRACE_SECONDS = 2
# Above the minute for which load balancers keep a connection, so that they never reuse a closed one.
_IDLE_SECONDS = 75


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InvalidInput(
            f"Cannot listen on {host}:{port}: {error}. Give another --host or --port."
        ) from None
    # asyncio sets this only on sockets of its own making. Without it each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(api: FastAPI, others: ASGIApp, listener: socket.socket) -> None:
    """Serve until a signal. `others` gets every path that is not the API's."""

    # A mount at the root would also take the API's own 404s and 405s.
    async def both(scope: Scope, receive: Receive, send: Send) -> None:
        root = scope["path"].removeprefix("/").partition("/")[0]
        await (api if root in ROOTS else others)(scope, receive, send)

    config = uvicorn.Config(
        both,
        http="h11",  # httptools is quicker, but takes headers of any size from anyone.
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=3 * _GRACE_SECONDS,
    )
    allow_many_connections()
    gc.freeze()  # Spares each full collection the modules and routes, which live for good.
    _Server(config, api.state.hub).run([listener])


def allow_many_connections() -> None:
    """Each stream takes a file descriptor, and macOS starts a process with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 < soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, hub: EventHub) -> None:
        super().__init__(config)
        self._hub = hub

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._hub.close()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._drop_connections)
        await super().shutdown(sockets)

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
