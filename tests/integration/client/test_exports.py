import inspect
import subprocess
import sys

import pytest

import okstra_workers
from okstra_workers import AsyncClient, AsyncRun, Client, Run
from okstra_workers.jobs.reading import parse_job


def test_importing_the_package_loads_nothing_else():
    code = "import okstra_workers, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("okstra", "pydantic", "redis"))] == ["okstra_workers"]


def test_a_job_without_a_schema_does_not_load_the_library():
    code = f"import sys, {parse_job.__module__} as m; m.parse_job(dict(task='t')); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pydantic" in loaded
    assert "jsonschema" not in loaded


def test_the_exported_names_exist_and_no_others():
    assert [
        getattr(okstra_workers, name).__name__ for name in okstra_workers.__all__
    ] == okstra_workers.__all__
    assert not hasattr(okstra_workers, "Settings")


@pytest.mark.parametrize(("blocking", "twin"), [(Client, AsyncClient), (Run, AsyncRun)])
def test_the_twins_take_the_same_arguments(blocking, twin):
    def calls(kind):
        names = {name for name in vars(kind) if not name.startswith("_")} - {"read_events"}
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    assert calls(blocking) == calls(twin)
