"""The API as an ASGI application, and serving it. It keeps no state, so any number can serve one fleet."""

import asyncio
import gc
import socket
from contextlib import suppress
from functools import cache, partial

import uvicorn
from fastapi import FastAPI
from pydantic.alias_generators import to_camel
from starlette.types import ASGIApp, Receive, Scope, Send

from okstra_workers.api import connections, openapi, routes, uploads
from okstra_workers.api.events import EventHub
from okstra_workers.api.problems import answer_errors_with_problems
from okstra_workers.config.settings import Settings
from okstra_workers.process.intake import Intake, Places
from okstra_workers.process.serving import BACKLOG, allow_many_files
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.tokens import Authenticator

_ROOTS = frozenset({"v1", "healthz", "readyz", "metrics", "openapi.json"})
"""The first segments of the API's paths."""
DOWNLOADS_AT_ONCE = 8
_GRACE_SECONDS = 2
# Above the minute for which load balancers keep a connection, so that they never reuse a closed one.
_IDLE_SECONDS = 75
# asyncio accepts this many before any of them can be closed to make room.
_ACCEPTED_AT_ONCE = 16
# The kernel would take megabytes of a reply, and a slow reader would seem to stand still meanwhile.
_UNSENT_BYTES = 32 * 1024


def create_app(settings: Settings, operations: DirectOperations) -> FastAPI:
    app = routes_only()
    app.state.operations = operations
    app.state.authenticator = Authenticator(settings, operations.ledger.controls)
    app.state.intake = Intake()
    app.state.downloads = Places(DOWNLOADS_AT_ONCE, "requests for a call's stream")
    app.state.hub = EventHub(operations.events_of_many)
    return app


def routes_only() -> FastAPI:
    app = FastAPI(
        title="okstra-workers",
        version="1",
        description="Submit jobs to a fleet and follow them. Expect new fields and new enum values.",
        docs_url=None,  # Both pages load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: to_camel(route.name),
    )
    app.include_router(routes.router)
    app.include_router(uploads.router)
    answer_errors_with_problems(app)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    return app


def run(api: FastAPI, others: ASGIApp, listener: socket.socket) -> None:
    """Serve until a signal. `others` gets every path that is not the API's."""

    # A mount at the root would also take the API's own 404s and 405s.
    async def both(scope: Scope, receive: Receive, send: Send) -> None:
        root = scope["path"].removeprefix("/").partition("/")[0]
        await (api if root in _ROOTS else others)(scope, receive, send)

    config = uvicorn.Config(
        both,
        http=connections.Connection,  # On h11: httptools is quicker, but takes headers of any size.
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        backlog=_ACCEPTED_AT_ONCE,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=3 * _GRACE_SECONDS,
    )
    connections.Connection.most = allow_many_files() // 2  # The rest are for Redis, the store and bodies.
    with suppress(AttributeError, OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    gc.freeze()  # Spares each full collection the modules and routes, which live for good.
    _Server(config, api.state.hub).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, hub: EventHub) -> None:
        super().__init__(config)
        self._hub = hub

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)  # asyncio has made the kernel's queue as short as its own.
        self._watch = asyncio.create_task(connections.watch(self.server_state))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._hub.close()
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._drop_connections)
        await super().shutdown(sockets)

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()
