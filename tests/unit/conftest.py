"""A unit test runs in this process alone: one that starts a program or opens a socket fails."""

import os
import sys
from contextvars import ContextVar

import pytest

FORBIDDEN = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "socket.bind", "socket.connect"}
FORBIDDEN |= {"socket.sendmsg"}  # It asks the fork server, or the product's guard, for a program.

# Not a global, as the threads of an integration test's shared server may be running beside us.
_in_unit_test = ContextVar("in_unit_test", default=False)


def _refuse(event, arguments):
    if event in FORBIDDEN and _in_unit_test.get():
        pytest.fail(f"A unit test must not call {event}{arguments[:2]}. Move it to tests/integration/.")


sys.addaudithook(_refuse)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    token = _in_unit_test.set(True)
    try:
        return (yield)
    finally:
        _in_unit_test.reset(token)


# Teardown is left out, since the last test's also closes the servers that integration tests shared.
pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OKSTRA_WORKERS_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
