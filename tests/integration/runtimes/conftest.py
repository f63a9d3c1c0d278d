import os
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import pytest

from okstra_workers.config.settings import Gate, SandboxSettings
from okstra_workers.runtimes.catalog import runtime_of
from okstra_workers.sandbox.proof import find_sandbox
from okstra_workers.workspace.environments.bench import Bench
from tests.integration.runtimes.plugin_install import install_tiny_plugin
from tests.support import vendor_clis
from tests.support.codex_mock import CodexMock
from tests.support.vendor_mock import Step, VendorMock
from tests.unit.runtimes.conftest import checkout, make_bare_call  # noqa: F401


@pytest.fixture
def make_call(make_bare_call, checkout):  # noqa: F811
    """As on a worker, a call with tools gets a shell. `shell=None` stands for a worker with no sandbox."""
    with ExitStack() as cleanup:

        def make(model, **fields):
            call = make_bare_call(model, **fields)
            if (
                call.access == "none"
                or "shell" in fields
                or not runtime_of(call.model).gives_shell(call.model)
            ):
                return call
            return replace(call, shell=shell_in(call.cwd))

        @cache
        def shell_in(folder):
            bench = Bench(folder, find_sandbox(), SandboxSettings(), threading.Event())
            return cleanup.enter_context(bench).shell(Gate(command=[]))

        yield make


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
def api(mock):
    """A second server, for codex. `mock` is the proxy, and so sees any try to reach the vendor."""
    with CodexMock([Step(text="Hello.")]) as server:
        yield server


@pytest.fixture
def codex_home(home):
    (folder := home / ".codex").mkdir(parents=True)
    return folder
