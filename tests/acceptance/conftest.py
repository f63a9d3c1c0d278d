import pytest

from tests.acceptance.newcomer import Newcomer, sound_model
from tests.support.vendor_mock import VendorMock


@pytest.fixture
def newcomer(tmp_path):
    with VendorMock(sound_model) as mock:
        yield Newcomer(tmp_path, mock)
