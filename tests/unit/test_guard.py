"""The guard in conftest.py, which keeps `make check` quick and free of tools."""

import socket
import subprocess

import pytest


def refused():
    return pytest.raises(pytest.fail.Exception, match="Move it to tests/integration")


@pytest.fixture
def program_in_a_fixture():
    with refused() as refusal:
        subprocess.run(["true"], check=True)
    return refusal


def test_neither_a_unit_test_nor_its_fixture_can_start_a_program(program_in_a_fixture):
    with refused():
        subprocess.run(["true"], check=True)


def test_a_unit_test_can_neither_serve_nor_connect(tmp_path):
    with socket.socket(socket.AF_UNIX) as own:
        for use in (own.bind, own.connect):
            with refused():
                use(str(tmp_path / "socket"))
