"""What the worker and the server take: at rest, with many busy slots, and under a flood of output."""

import json
import os
import secrets
import time

from benchmarks import systems
from benchmarks.measuring import MB, family_mb, in_turns, require, resident_mb
from benchmarks.peers import work
from benchmarks.systems import OURS, finish, job_of, named, open_fleet, shell_model
from benchmarks.workloads import sleeps_of
from tests.support.fleet import until

_HOLD_SECONDS = 15  # A lease and a half.


def against_celery(stack, plan):
    """Fresh systems, after each fan-out, so that the figure does not depend on which parts ran before."""

    def after_work(system):
        system.time(sleeps_of("fanout", plan))
        return family_mb(*system.pids)

    started = [systems.start(stack, name, plan) for name in (OURS, "celery") if name in (OURS, *plan.peers)]
    return in_turns({system.name: lambda s=system: after_work(s) for system in started}, 1)


def busy_slots(stack, plan):
    slots, pids, gate = plan.size(256, 4), plan.folder / "pids", plan.folder / "gate"
    fleet = open_fleet(stack, plan.folder)
    os.mkfifo(gate)
    release = stack.enter_context(gate.open("r+b", buffering=0))
    model = shell_model('cat >/dev/null; echo $$ >>"$0"; read line <"$1"; echo Done.', pids, gate)
    worker = fleet.start_worker(slots=slots, **model).process.pid
    release.write(b"\n")
    finish(fleet.client.submit(job_of(named([[0]]))))
    pids.write_text("")
    idle = family_mb(worker)

    run = fleet.client.submit(job_of(named([[0]] * slots)))
    until(lambda: len(pids.read_text().split()) >= slots, f"{slots} busy slots")
    time.sleep(plan.size(_HOLD_SECONDS, 0))
    busy = family_mb(worker, without=set(map(int, pids.read_text().split())))
    release.write(b"\n" * 11 * slots)  # Enough for every retry after a missed lease.
    attempts = finish(run).attempts
    missed = sum(attempt.error_class == "worker_lost" for attempt in attempts)
    require(len(attempts) == slots + missed, f"{slots} packets took {len(attempts)} attempts")
    return {"idle MB": [idle], "busy MB": [busy], "MB a slot": [(busy - idle) / slots], "missed": [missed]}


def flood(stack, plan):
    """The call has a workspace, since a call without tools may print only 4 MiB."""
    fleet, project = open_fleet(stack, plan.folder), plan.folder / "project"
    project.mkdir()
    (project / "README").write_text("Nothing to see.\n")
    model = shell_model(f'cat >/dev/null; cat "$0/${work.NAME}"', plan.folder, output="jsonl")
    worker = fleet.start_worker(slots=work.SLOTS, **model).process.pid

    def growth(name, size):
        with (plan.folder / name).open("w") as stream:
            while stream.tell() < size:
                print(json.dumps({"type": "progress", "note": secrets.token_hex(500)}), file=stream)
            print(json.dumps({"type": "result", "text": "Done."}), file=stream)
        with resident_mb(worker, every=0.002) as readings:
            finish(fleet.client.submit(job_of([[name]]) | {"workspace": {"path": str(project)}}))
        return max(readings) - readings[0]

    growth("quiet", 0)
    # Once only: a second flood would fit in what the first made the worker take.
    return {"growth": [growth("loud", plan.size(20, 0.1) * MB)]}
