import subprocess
import sys

from tests.support.fleet import ROOT


def test_the_capacity_benchmark_runs_at_a_tiny_size():
    size = ["--workers", "2", "--slots", "3", "--call-seconds", "1", "--seconds", "1", "--samples", "3"]
    # In a process of its own, since it makes a Celery app the default one.
    command = [sys.executable, "-m", "benchmarks.capacity", *size]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    rows = {line[:22].strip(): line[22:].replace(",", "").split() for line in done.stdout.splitlines()}
    for name in ("a step", "claim", "prompt", "finish"):
        _cpu, network, appended, *_ = map(float, rows[name])
        assert network > 0 and appended > 0, done.stdout
    assert "One core is full at" in done.stdout
