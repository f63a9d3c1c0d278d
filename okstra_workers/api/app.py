"""The API as an ASGI application. It keeps no state, so any number can serve one fleet."""

from functools import cache, partial

from fastapi import FastAPI
from pydantic.alias_generators import to_camel

from okstra_workers.api import event_routes, fleet_routes, openapi, run_routes
from okstra_workers.api.auth import Authenticator
from okstra_workers.api.event_hub import EventHub
from okstra_workers.api.problems import answer_errors_with_problems
from okstra_workers.config.settings import Settings
from okstra_workers.ledger.tokens import MadeToken
from okstra_workers.service.direct import DirectOperations

ROOTS = frozenset({"v1", "healthz", "readyz", "metrics", "openapi.json"})
"""The first segments of the API's paths."""


def create_app(settings: Settings, operations: DirectOperations) -> FastAPI:
    app = routes_only()
    app.state.operations = operations
    app.state.authenticator = Authenticator(settings, MadeToken(operations.ledger.store))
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
    for module in (run_routes, event_routes, fleet_routes):
        app.include_router(module.router)
    answer_errors_with_problems(app)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    return app
