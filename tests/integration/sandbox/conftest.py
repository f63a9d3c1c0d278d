import pytest

from tests.support.gates import Bench, write


@pytest.fixture
def bench(tmp_path, monkeypatch, request):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    bench = Bench(tmp_path, monkeypatch, request)
    write(bench.original, {"app.py": "1"})
    return bench
