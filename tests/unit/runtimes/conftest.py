import tempfile
from pathlib import Path

import pytest

from okstra_workers.config.settings import CallLimits, ModelSettings
from okstra_workers.runtimes.call import Call


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "bench/checkout"
    folder.mkdir(parents=True)
    (folder / "notes.txt").write_text("The answer is 42.\n")
    return folder


@pytest.fixture
def make_call(make_bare_call):
    return make_bare_call


@pytest.fixture
def make_bare_call(tmp_path, checkout):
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
