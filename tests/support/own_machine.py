"""A user's machine for one test: its own HOME and PATH, with no model CLI until one is installed."""

import pytest

from tests.support import launching
from tests.support.vendor_clis import safe_environment
from tests.support.vendor_mock import Step, VendorMock


class Machine:
    def __init__(self, home, mock):
        self.home = home
        self.mock = mock
        self.environment = safe_environment(home, mock)
        self.config = home / "okstra.toml"

    def configure(self, text):
        self.config.write_text(text)
        self.environment["OKSTRA_WORKERS_CONFIG"] = str(self.config)

    def run(self, *arguments, stdin=""):
        command = [*launching.COMMAND, *map(str, arguments)]
        done = launching.run(command, env=self.environment, cwd=self.home, input=stdin)
        assert "Traceback" not in done.stderr, done.stderr
        return done


@pytest.fixture
def machine(tmp_path):
    with VendorMock([Step(text="unused")]) as mock:
        yield Machine(tmp_path / "home", mock)
