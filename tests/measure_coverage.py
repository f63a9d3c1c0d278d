"""`make coverage`: run pytest with these arguments, and report the branch coverage of all its processes.

The tests give their programs an empty environment, so no variable can switch measuring on. For the length of
the run, a .pth file in the virtual environment does that in each Python that runs our code.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

from coverage import Coverage

OUT = Path("build/coverage")
SOURCE = "okstra_workers/*"  # Some tests run an edited copy of the package, which does not count.
HOOK = Path(sysconfig.get_path("purelib"), "okstra_coverage.pth")
HOOK_LINE = (
    "import os, sys; ('MEASURE_COVERAGE' in os.environ or any('okstra' in word or 'fork_server' in word"
    " for word in sys.orig_argv[1:5]))"
    " and __import__('tests.support.coverage_hook')\n"
)


def run_tests(arguments):
    HOOK.write_text(HOOK_LINE)
    try:
        command = [sys.executable, "-m", "pytest", *arguments]
        return subprocess.run(command, env=os.environ | {"MEASURE_COVERAGE": "1"}, check=False).returncode
    finally:
        HOOK.unlink()


def print_by_package(report):
    packages = defaultdict(Counter)
    for name, file in report["files"].items():
        parts = Path(name).parts
        packages[parts[1] if len(parts) > 2 else "(top level)"].update(counts_of(file["summary"]))
    print(f"{'Package':<14}{'Lines':>8}{'Covered':>9}{'Branches':>10}{'Covered':>9}")
    for name, counts in [*sorted(packages.items()), ("All", counts_of(report["totals"]))]:
        lines, branches = counts["num_statements"], counts["num_branches"]
        shares = counts["covered_lines"] / lines, counts["covered_branches"] / branches if branches else 1
        print(f"{name:<14}{lines:>8}{shares[0]:>9.1%}{branches:>10}{shares[1]:>9.1%}")


def counts_of(summary):
    return {
        name: summary[name]
        for name in ("num_statements", "covered_lines", "num_branches", "covered_branches")
    }


def main():
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    exit_code = run_tests(sys.argv[1:])
    measured = Coverage(data_file=OUT / "data", messages=False)
    measured.combine()
    measured.html_report(directory=str(OUT / "html"), include=[SOURCE])
    measured.json_report(outfile=str(OUT / "report.json"), include=[SOURCE])
    print_by_package(json.loads((OUT / "report.json").read_text()))
    print(f"Line by line: {OUT / 'html/index.html'}")
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
