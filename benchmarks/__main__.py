"""Measures okstra-workers against its peers and its targets. Compare figures only within one part of one run.

A missed target is reported, and is no error. Work that was lost, repeated or failed is one.
"""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import psutil

from benchmarks import (
    chart,
    checkpoints,
    following,
    growth,
    large,
    memory,
    mining,
    pages,
    proof,
    starting,
    systems,
    workbench,
    workloads,
)
from benchmarks.measuring import Plan
from benchmarks.targets import PAGES, judge, spread

VERSION = 1
WORKLOADS = tuple(chart.TITLES)
OTHER_PARTS = {
    "scale": growth.large_run,
    "history": growth.full_ledger,
    "redis-use": growth.redis_use,
    "memory": memory.against_celery,
    "slots": memory.busy_slots,
    "flood": memory.flood,
    "startup": starting.commands,
    "embedded": starting.embedded,
    "workspace": starting.checkout,
    "large": large.one_line_commit,
    "huge": large.two_gigabytes,
    "first-call": workbench.first_call,
    "command": workbench.command_start,
    "benches": workbench.busy_benches,
    "proof": proof.gate_runs,
    "checkpoints": checkpoints.cost_of_checkpoints,
    "following": following.idle_requests,
    "mining": mining.check_runs,
    "batch-pages": pages.batch,
    "diff-pages": pages.diff,
    "transcript-pages": pages.transcript,
}
PARTS = (*WORKLOADS, *OTHER_PARTS)


def some_of(known, **groups):
    def parse(text):
        names = [name for given in text.split(",") if given for name in groups.get(given, [given])]
        if unknown := set(names) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {','.join(known)}")
        return [name for name in known if name in names]

    choices = ",".join([*known, *groups])
    return {"type": parse, "default": list(known), "metavar": "A,B", "help": f"of {choices}"}


def stored_parts(path):
    try:
        stored = json.loads(Path(path).read_text())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{path} cannot be read: {error}") from None
    if not isinstance(stored, dict) or stored.get("version") != VERSION:
        raise argparse.ArgumentTypeError(f"{path} is not a result in format {VERSION}")
    return stored["parts"]


def read_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", **some_of(PARTS, pages=PAGES))
    parser.add_argument("--peers", **some_of(systems.PEERS))
    parser.add_argument("--rounds", type=int, default=3, help="short parts take more, and long ones fewer")
    parser.add_argument("--tiny", action="store_true", help="only show that each part works")
    parser.add_argument("--out", type=Path, default=Path("build/bench.json"), help="the chart goes beside it")
    merge = "measure nothing, and join these results; a later file's part replaces an earlier one's"
    parser.add_argument("--merge", type=stored_parts, nargs="+", default=[], metavar="JSON", help=merge)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def measurements(names, plan):
    """Each part's name, and the function that measures it. The workloads share their systems."""
    with ExitStack() as stack:
        started = cache(lambda: [systems.start(stack, name, plan) for name in (systems.OURS, *plan.peers)])
        for name in (name for name in names if name in WORKLOADS):
            yield name, lambda name=name: workloads.race(name, started(), plan)
    for name in (name for name in names if name in OTHER_PARTS):
        yield name, lambda name=name: measure_alone(name, plan)


def measure_alone(name, plan):
    with tempfile.TemporaryDirectory(dir=plan.folder) as folder, ExitStack() as stack:
        return OTHER_PARTS[name](stack, replace(plan, folder=Path(folder)))


def circumstances(plan):
    return {
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "tiny": plan.tiny,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cores": os.cpu_count(),
        "memoryGb": round(psutil.virtual_memory().total / 1e9, 1),
        "load": round(os.getloadavg()[0], 2),
    }


def save(parts, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"version": VERSION, "parts": parts, "targets": judge(parts)}, indent=1) + "\n"
    )
    if parts.keys() & set(WORKLOADS):
        path.with_suffix(".svg").write_text(chart.draw(parts), encoding="utf-8")
    else:
        path.with_suffix(".svg").unlink(missing_ok=True)


def measure(arguments, parts, folder):
    """Fills `parts`, saving after each. Returns the names of those that failed."""
    plan, failed = Plan(folder, arguments.peers, arguments.rounds, arguments.tiny), []
    pending = measurements(arguments.only, plan)
    try:
        for name, take in pending:
            start, before = time.monotonic(), circumstances(plan)
            try:
                parts[name] = before | {"samples": take()}
            except Exception:
                traceback.print_exc()
                failed.append(name)
                continue
            save(parts, arguments.out)
            print(f"{name} (took {time.monotonic() - start:.0f} s)")
            for series, values in parts[name]["samples"].items():
                print(f"  {series:22}{spread(values, '.4g')}", flush=True)
    finally:
        pending.close()
    return failed


def main():
    arguments = read_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    parts, failed = {name: part for stored in arguments.merge for name, part in stored.items()}, []
    if not arguments.merge:
        with tempfile.TemporaryDirectory(prefix="bench") as folder:
            failed = measure(arguments, parts, Path(folder))
    save(parts, arguments.out)
    print(f"\n{'':46}{'Median (lowest-highest)':26}Target")
    for verdict in judge(parts):
        outcome = (
            "not judged: tiny" if parts[verdict["part"]]["tiny"] else "met" if verdict["met"] else "MISSED"
        )
        print(f"{verdict['label']:46}{spread(verdict['values']):26}{verdict['target']:8}{outcome}")
    print(f"\nWritten to {arguments.out}. Samples are seconds, MB for memory, ms for a command, or counts.")
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
