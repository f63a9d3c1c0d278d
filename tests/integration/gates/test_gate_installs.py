"""Real installs by uv. The project brings its own build backend, so nothing is downloaded."""

import subprocess

import pytest

from tests.support.gates import Machine, each_sandbox_and_none, sh, write
from tests.support.projects import SHOP

SHOW = ["-c", "import shop; print(shop.PRICE)"]


@pytest.fixture
def machine(tmp_path, monkeypatch, request):
    machine = Machine(tmp_path, monkeypatch, request)
    write(machine.original, SHOP)
    return machine


def prices(machine, gate):
    machine.prepare(gate)
    patches = ({"src/shop.py": "PRICE = 2"}, {"src/shop.py": "PRICE = 3"}, {})
    return [machine.run(gate, patch).output.strip() for patch in patches]


@each_sandbox_and_none
@pytest.mark.parametrize(
    ("setup", "python", "setups"),
    [
        (["uv", "sync"], ["uv", "run", "python"], 1),
        (sh("uv venv && uv pip install -e ."), [".venv/bin/python"], 1),
        (sh("uv venv && uv pip install ."), [".venv/bin/python"], 3),
    ],
    ids=["uv-sync", "editable", "copied"],
)
def test_an_install_tests_the_patched_checkout(machine, sandbox, setup, python, setups):
    gate = {"setup": setup, "command": [*python, *SHOW], "env": {"UV_OFFLINE": "1"}, "sandbox": sandbox}

    assert prices(machine, gate) == ["2", "3", "1"]
    assert len(list(machine.state.glob("workspaces/v1/environments/*"))) == setups


@each_sandbox_and_none
def test_the_workers_own_editable_install_does_not_lead_to_the_original(machine, sandbox, monkeypatch):
    venv = machine.home / "venv"
    for step in (["venv", venv], ["pip", "install", "-p", venv, "-e", machine.original]):
        subprocess.run(["uv", "--offline", "--quiet", *step], check=True, cwd=machine.home)
    monkeypatch.setenv("PATH", f"{venv}/bin:{machine.bin}")

    assert prices(machine, {"command": ["python", *SHOW], "sandbox": sandbox}) == ["2", "3", "1"]


def test_an_install_into_the_workers_own_environment_is_made_for_each_run(machine):
    venv = str(machine.home / "venv")
    subprocess.run(["uv", "--offline", "--quiet", "venv", venv], check=True, cwd=machine.home)
    setup = ["uv", "--offline", "pip", "install", "--reinstall", "-p", venv, "."]

    gate = {"setup": setup, "command": [f"{venv}/bin/python", "-B", *SHOW], "sandbox": False}

    assert prices(machine, gate) == ["2", "3", "1"]
