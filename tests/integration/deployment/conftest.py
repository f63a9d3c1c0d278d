from contextlib import ExitStack

import pytest

from tests.integration.deployment.parts import make_certificate


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def tls(tmp_path):
    return make_certificate(tmp_path, "fleet")
