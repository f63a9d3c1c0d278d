"""How soon things start: a command, an embedded run, and a checkout.

Children do not inherit PYTHONDONTWRITEBYTECODE, so a first, uncounted round compiles what they load.
"""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import count

from celery import Celery

from benchmarks.growth import run_command, store_runs
from benchmarks.measuring import in_turns, require, seconds_of
from benchmarks.peers import work
from benchmarks.systems import CELERY_WORKER, job_of, open_fleet, peer_environment, shell_model, spawn
from tests.support import repositories
from tests.support.fleet import until

_UNIT = "only:0"


def _warm_then_in_turns(measures, plan, rounds):
    in_turns(measures, plan.size(1, 0))
    return in_turns(measures, plan.size(rounds, 1))


def commands(stack, plan):
    fleet = open_fleet(stack, plan.folder)
    store_runs(fleet, plan.size(100, 2))
    config, importing = fleet.config(), [sys.executable, "-c", "import celery.app.base"]
    actions = {
        "import": partial(subprocess.run, importing, env=fleet.environment(), cwd=plan.folder, check=True),
        "help": partial(run_command, fleet, config, "--help"),
        "status": partial(run_command, fleet, config, "status"),
    }
    measures = {name: partial(seconds_of, action) for name, action in actions.items()}
    return _warm_then_in_turns(measures, plan, 3 * plan.rounds)


def embedded(stack, plan):
    """Ours starts and stops a server too. Celery's is up, with the task queued, and its exit is not timed."""
    fleet, job, tally = open_fleet(stack, plan.folder), plan.folder / "job.json", plan.folder / "tally"
    job.write_text(json.dumps(job_of([[_UNIT]])))
    producer = stack.enter_context(Celery(broker=fleet.url, set_as_current=False))
    states = (str(plan.folder / f"state{number}") for number in count())

    def ours():
        config = fleet.config(redis_url=None, state_dir=next(states), **shell_model(work.SCRIPT, tally))
        return seconds_of(run_command, fleet, config, "run", job)

    def celery():
        result = f"celery-task-meta-{producer.send_task('unit', [work.PROMPT, _UNIT]).id}"
        environment = peer_environment(plan.folder) | {"BENCH_SERVER": fleet.url}
        with ExitStack() as worker:
            start = time.perf_counter()
            spawn(worker, [sys.executable, *CELERY_WORKER], environment, plan.folder / "celery.log")
            until(lambda: fleet.server.redis.exists(result), "Celery's first task")
            return time.perf_counter() - start

    def once(measure):
        tally.write_text("")
        seconds = measure()
        require(tally.read_text().split() == [_UNIT], f"{measure.__name__} did not run the unit exactly once")
        return seconds

    return _warm_then_in_turns(
        {"okstra": partial(once, ours), "celery": partial(once, celery)}, plan, plan.rounds
    )


def checkout(_stack, plan):
    project, caches = plan.folder / "project", repositories.Fleet(plan.folder / "caches")
    repositories.git(plan.folder, "init", project)
    repositories.git(project, "config", "gc.auto", "0")
    numbers = range(plan.size(20_000, 20))
    repositories.commit(
        project, {f"d{n // 1000}/e{n // 20}/f{n}.py": repositories.lines(l1=n) for n in numbers}
    )
    repositories.git(project, "gc", "--quiet")
    pin, worker, clones = caches.snapshot(project), caches.worker(), count()

    def ready():
        start = time.perf_counter()
        with worker.checkout(pin):
            return time.perf_counter() - start

    def clone():
        return seconds_of(repositories.git, plan.folder, "clone", "--quiet", project, f"clone{next(clones)}")

    return {"first": [ready()]} | in_turns({"clone": clone, "reused": ready}, plan.size(plan.rounds, 1))
