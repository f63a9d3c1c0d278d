import os
from pathlib import Path

import pytest

SERVER_BIN = Path(__file__).parents[3] / ".tools" / "valkey" / "bin"


@pytest.fixture(autouse=True)
def server_on_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{SERVER_BIN}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
