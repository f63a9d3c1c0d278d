from contextlib import closing

import pytest

from okstra_workers.ledger.ledger import Ledger
from tests.formats.keys import FIXTURES, load_fixture
from tests.support.auditing import breaches
from tests.support.fleet import Fleet
from tests.support.played_worker import PlayedWorker


class _KeepingFleet(Fleet):
    """The stored runs grow older each day, so its workers drop nothing for its age unless a test asks."""

    def config(self, worker=None, **overrides):
        return super().config(worker, **{"retention_days": 0} | overrides)


@pytest.fixture(scope="session")
def _idle_fleet(tmp_path_factory):
    with closing(_KeepingFleet(tmp_path_factory.mktemp("stored"))) as fleet:
        fleet.ledger = Ledger(fleet.url)
        yield fleet


@pytest.fixture
def stored(_idle_fleet, request):
    """A server that holds a stored ledger, with no worker. Its parameter is the format, by default 1."""
    fleet = _idle_fleet
    fleet.redis = fleet.server.redis
    fleet.fixtures = FIXTURES.with_name(str(getattr(request, "param", 1)))
    fleet.receipts, fleet.spool = load_fixture(fleet.redis, fleet.fixtures)
    fleet.ids = {name: receipt["runId"] for name, receipt in fleet.receipts.items()}
    yield fleet
    for worker in fleet.workers:
        worker.kill()
    fleet.check_logs()


@pytest.fixture
def played(_idle_fleet):
    """A worker that the test plays, on an empty ledger which is audited at the end."""
    _idle_fleet.server.redis.flushall()
    with closing(PlayedWorker(_idle_fleet)) as worker:
        yield worker
    assert breaches(_idle_fleet.url) == []
