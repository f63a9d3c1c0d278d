import os
import tempfile
from pathlib import Path

import pytest

from okstra_workers.config.settings import CallLimits, ModelSettings
from okstra_workers.runtimes import Call
from tests.integration.runtimes.plugin_install import install_tiny_plugin
from tests.support import vendor_clis
from tests.support.codex_mock import CodexMock
from tests.support.vendor_mock import Step, VendorMock


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def mock(home, monkeypatch):
    """The imitation, with an environment in which nothing else can be reached or paid with."""
    with VendorMock([Step(text="Hello.")]) as server:
        safe = vendor_clis.safe_environment(home, server)
        vendor_clis.link_ripgrep(home / "bin")
        for name in list(os.environ):
            if not name.startswith("PYTEST"):
                monkeypatch.delenv(name)
        for name, value in safe.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def plugin_folder(tmp_path_factory):
    """Where an installer has put the distribution in tiny_plugin/."""
    return install_tiny_plugin(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def plugin(plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    folder.mkdir()
    (folder / "notes.txt").write_text("The answer is 42.\n")
    return folder


@pytest.fixture
def make_call(tmp_path, checkout):
    def make(model, **fields):
        limits = {name: value for name, value in model.items() if name in CallLimits.model_fields}
        defaults = {
            "model_name": "mine",
            "model": ModelSettings(**model),
            "limits": CallLimits(**{"timeout_seconds": 120, **limits}),
            "prompt": "Say hello.",
            "access": "none",
            "cwd": checkout,
            "scratch": Path(tempfile.mkdtemp(dir=tmp_path)),
            "run_id": "r1",
            "stage": "packet",
            "mode": "first",
            "round": 1,
        }
        return Call(**defaults | fields)

    return make


@pytest.fixture
def api(mock):
    """A second server, for codex. `mock` is the proxy, and so sees any try to reach the vendor."""
    with CodexMock([Step(text="Hello.")]) as server:
        yield server


@pytest.fixture
def codex_home(home):
    (folder := home / ".codex").mkdir(parents=True)
    return folder
