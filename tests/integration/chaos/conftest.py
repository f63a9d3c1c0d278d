from contextlib import closing

import pytest

from tests.chaos.proxy import Proxy


@pytest.fixture
def proxy(fleet):
    with closing(Proxy(fleet.server)) as proxy:
        yield proxy
