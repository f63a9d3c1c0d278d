import subprocess
import sys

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
