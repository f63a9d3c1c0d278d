import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.embedded.executable import is_usable, server_executable
from okstra_workers.model.errors import OkstraError


def put_on_path(monkeypatch, folder, version):
    program = folder / "redis-server"
    program.write_text(f"#!/bin/sh\necho 'Redis server v={version} sha=00000000:0'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    return program


def test_a_server_on_path_is_preferred(monkeypatch, tmp_path):
    program = put_on_path(monkeypatch, tmp_path, "7.0.15")
    assert server_executable(pytest.fail) == program


def test_beside_an_old_server_valkey_is_installed_once(monkeypatch, tmp_path):
    put_on_path(monkeypatch, tmp_path, "6.2.7")
    said = []
    with ThreadPoolExecutor(3) as pool:
        (found,) = set(pool.map(server_executable, [said.append] * 3))
    assert found.name == "valkey-server"
    assert found.is_relative_to(tmp_path)
    assert is_usable(found)
    assert len(said) == 1


def test_a_failed_install_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("home", "cache"):
        (tmp_path / name).touch()
    with pytest.raises(OkstraError, match=r"(?s)Could not install Valkey.*redis_url"):
        server_executable(print)


def test_the_module_installs_into_a_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "okstra_workers.embedded", tmp_path / "valkey"], check=True)
    assert is_usable(tmp_path / "valkey" / "bin" / "valkey-server")
