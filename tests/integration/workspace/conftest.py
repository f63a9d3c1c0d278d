import pytest

from tests.support.repositories import Fleet


@pytest.fixture(autouse=True)
def own_git_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_ASKPASS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path / "caches")


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"
