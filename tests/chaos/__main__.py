"""`make chaos`: a full-size storm, then the recovery times."""

import argparse
import secrets
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import turns
from tests.chaos.disks import enter_own_namespace
from tests.chaos.faults import STORAGE_WEIGHTS, WEIGHTS
from tests.chaos.storm import Plan, run_storm
from tests.chaos.timings import measure


def show(title, rows):
    print(title)
    for name, *values in rows:
        print(f"  {name:<58}" + "".join(f"{value:>12}" for value in values), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--only", choices=("storm", "timings"))
    every = WEIGHTS | STORAGE_WEIGHTS
    parser.add_argument("--kinds", nargs="+", choices=every, default=list(every), help="only these faults")
    options = parser.parse_args()
    if with_disks := sys.platform == "linux":
        enter_own_namespace()
    else:
        print("No disk is filled: only Linux has mount namespaces.")
    weights = {kind: every[kind] for kind in options.kinds if with_disks or not kind.startswith("fill")}
    plan = Plan(
        options.seed, options.steps, options.faults, weights=weights, with_store=True, with_disks=with_disks
    )
    folder, problems = Path(tempfile.mkdtemp(prefix="okstra-chaos-")), []
    print(
        f"Seed {options.seed}, in {folder}. The seed fixes the jobs and faults, not their timing.", flush=True
    )
    if options.only != "timings":
        began = time.monotonic()
        findings, faults = run_storm(folder / "storm", plan)
        show("Faults", [*sorted(faults.items()), ("all", faults.total())])
        show("Work", [*sorted(findings.counts.items()), ("seconds", round(time.monotonic() - began))])
        show(
            "Calls of many turns, beside twins in the same storm that keep no state and start over",
            [("", "checkpoints", "twins"), *turns.rows(findings.kept, findings.forgotten)],
        )
        problems += findings.problems
    if options.only != "storm":
        rows, more = measure(folder / "timings")
        show("Recovery, in seconds", [(name, f"{seconds:.1f}") for name, seconds in rows])
        problems += more
    if problems:
        sys.exit("\n".join([*problems, f"FAILED with seed {options.seed}. The logs are in {folder}."]))
    shutil.rmtree(folder)
    if options.only != "timings":
        print("The audit of the storm's ledger and store found no breach.")
        print("Every reply, stream and patch was read back whole.")
        print("No turn was lost that was due to be stored, and none is on a receipt twice.")
    print("Every run ended as scripted, every call is on a receipt, and only cut-off calls were repeated.")


main()
