import asyncio
import inspect

import pytest

from okstra_workers import AsyncClient, AsyncRun, Client
from tests.support.api import Api


class Awaited:
    """An AsyncClient or an AsyncRun behind blocking calls, so that one test serves both kinds."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        found = getattr(self._target, name)
        return (lambda *a, **k: self._settled(found(*a, **k))) if callable(found) else found

    def _settled(self, value):
        if inspect.isasyncgen(value):
            return iter(lambda: self._runner.run(self._next(value)), None)
        value = self._runner.run(value)
        return Awaited(value, self._runner) if isinstance(value, AsyncRun) else value

    @staticmethod
    async def _next(iterator):
        return await anext(iterator, None)


@pytest.fixture(scope="package")
def api(_standing_fleet):
    with Api(_standing_fleet, {"zenith": {"scopes": ["submit", "read"]}}) as api:
        yield api


@pytest.fixture(params=["redis", "http"])
def url(request, standing_fleet, monkeypatch):
    monkeypatch.setenv("OKSTRA_WORKERS_TOKEN", Api.token("root"))
    return standing_fleet.url if request.param == "redis" else request.getfixturevalue("api").url


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    clients = []
    with asyncio.Runner() as runner:

        def connect(*address):
            blocking = request.param == "blocking"
            clients.append(Client(*address) if blocking else Awaited(AsyncClient(*address), runner))
            return clients[-1]

        yield connect
        for client in clients:
            client.close()


@pytest.fixture
def client(connect, url):
    return connect(url)
