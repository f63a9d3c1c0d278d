import pytest

from tests.support.gates import Machine, write


@pytest.fixture
def machine(tmp_path, monkeypatch, request):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    machine = Machine(tmp_path, monkeypatch, request)
    write(machine.original, {"app.py": "1"})
    return machine
