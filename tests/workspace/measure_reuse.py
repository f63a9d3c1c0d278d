"""Times a reused read-only checkout against a local clone: python -m tests.workspace.measure_reuse"""

import statistics
import tempfile
import time
from pathlib import Path

from tests.workspace.helpers import Fleet, commit, git, lines

FILES, ROUNDS = 20_000, 5


def measure(folder):
    project, fleet = folder / "project", Fleet(folder / "caches")
    git(folder, "init", project)
    git(project, "config", "gc.auto", "0")
    commit(project, {f"d{n // 1000}/e{n // 20}/f{n}.py": lines(l1=n) for n in range(FILES)})
    git(project, "gc", "--quiet")
    pin, worker = fleet.snapshot(project), fleet.worker()

    def ready(**options):
        start = time.perf_counter()
        with worker.checkout(pin, **options):
            return time.perf_counter() - start

    def clone(number):
        start = time.perf_counter()
        git(folder, "clone", "--quiet", project, f"clone{number}")
        return time.perf_counter() - start

    print(f"first read-only  {ready():.3f} s")
    clones, reuses = zip(*((clone(number), ready()) for number in range(ROUNDS)), strict=True)
    print(f"git clone        {statistics.median(clones):.3f} s (median of {ROUNDS})")
    print(f"reused read-only {statistics.median(reuses):.3f} s (median of {ROUNDS})")
    print(f"writable         {ready(writable=True):.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
