"""What a workbench costs: the wait for the first call, the start of a command, and memory."""

import os
import subprocess
import threading
import time
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.measuring import family_mb, in_turns, require, seconds_of
from benchmarks.systems import finish, open_fleet, shell_model
from okstra_workers.config.settings import Gate, SandboxSettings
from okstra_workers.sandbox.linux import Bubblewrap, Landlock
from okstra_workers.sandbox.shell import shell_program
from okstra_workers.workspace.environments.bench import Bench
from tests.support import projects
from tests.support.fleet import BWRAP, link_sandbox, packets, until
from tests.support.repositories import commit, git, lines

PYPROJECT = """
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["flask"]

[dependency-groups]
dev = ["pytest"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
JOB = {"task": "Change it.", "verify": False}


def _fleet_and_project(stack, plan):
    """A locked uv project of 250 files and 200 commits."""
    fleet, project = open_fleet(stack, plan.folder), plan.folder / "project"
    env = fleet.environment(**projects.download_variables())
    fleet.environment = lambda **more: env | more
    projects.link_uv(Path(env["PATH"]))
    link_sandbox(Path(env["PATH"]))
    own = projects.SHOP if plan.tiny else {"pyproject.toml": PYPROJECT, "src/shop/__init__.py": ""}
    modules = [f"src/shop/part{n // 25}/module{n}.py" for n in range(plan.size(250, 2))]
    commit(project, own | {path: lines(l1=path) * 20 for path in modules} | {".gitignore": ".venv\n"})
    subprocess.run(["uv", "lock", "--quiet"], cwd=project, env=env, check=True)
    for number in range(plan.size(200, 1)):
        commit(project, {modules[number]: lines(l1=modules[number], l2="changed") * 20})
    git(project, "gc", "--quiet")
    return fleet, project, env


def first_call(stack, plan):
    """Each round is at a new commit. Our own start-up is the same wait for a job with no workspace."""
    (fleet, project, env), numbers = _fleet_and_project(stack, plan), count()
    fleet.start_worker()
    fleet.model.rules({"stage": "packet", "shell": "[ ! -d src ] || { test -d .venv && echo x > note; }"})

    def until_called(**job):
        start = time.time()
        receipt = finish(fleet.client.submit(JOB | {"packets": packets("a"), "synthesize": False} | job))
        require(bool(receipt.patch) == bool(job), "the call had no environment")
        return fleet.model.calls(run=receipt.run_id)[0]["at"] - start

    def ours():
        commit(project, {"src/shop/part0/module0.py": lines(l1=next(numbers))})
        return until_called(workspace=str(project), access="write", check="python -c 'import shop'")

    def by_hand():
        git(project, "worktree", "add", "--quiet", "--detach", tree := plan.folder / f"tree{next(numbers)}")
        subprocess.run(["uv", "sync", "--quiet"], cwd=tree, env=env, check=True)

    measures = {"okstra": ours, "start-up": until_called, "by hand": partial(seconds_of, by_hand)}
    in_turns(measures, 1)
    samples = in_turns(measures, plan.size(3 * plan.rounds, 1))
    return samples | {"beyond": [a - b for a, b in zip(samples["okstra"], samples["start-up"], strict=True)]}


def command_start(stack, plan):
    """In milliseconds, over the same line in a bare shell."""
    commands = {"bare": [shell_program(), "-c", "true"]}
    for sandbox in (Bubblewrap(str(BWRAP)), Landlock()):
        (checkout := plan.folder / sandbox.name / "workspace").mkdir(parents=True)
        bench = stack.enter_context(Bench(checkout, sandbox, SandboxSettings(), threading.Event()))
        commands[sandbox.name] = ["/bin/sh", "-c", f"line=true; {bench.shell(Gate(command=[])).script()}"]
    starts = {name: partial(seconds_of, subprocess.check_call, argv) for name, argv in commands.items()}
    in_turns(starts, 1)
    samples = in_turns(starts, plan.size(20 * plan.rounds, 1))
    bare = samples.pop("bare")
    return {name: [1000 * (a - b) for a, b in zip(own, bare, strict=True)] for name, own in samples.items()}


def busy_benches(stack, plan):
    """Each slot has a checkout, an environment and a command in its sandbox. The CLIs are not counted."""
    (fleet, project, _), slots = _fleet_and_project(stack, plan), plan.size(32, 2)
    pids, started, gate = plan.folder / "pids", plan.folder / "started", plan.folder / "gate"
    os.mkfifo(gate)
    release = stack.enter_context(gate.open("r+b", buffering=0))
    command = "'echo up; read line; echo x > $RANDOM$$.txt'"
    script = f'cat >/dev/null; echo $$ >>"$0"; "$OKSTRA_CALL_SHELL" {command} <"$1" >>"$2"; echo Done.'
    worker = fleet.start_worker(slots=slots, **shell_model(script, pids, gate, started)).process.pid

    def hold(number):
        for file in (pids, started):
            file.write_text("")
        job = {"packets": packets(*map(str, range(number))), "workspace": str(project), "access": "write"}
        run = fleet.client.submit(JOB | job | {"synthesize": False, "reviewPlan": False})
        until(lambda: len(started.read_text().split()) >= number, f"{number} busy slots", 300)
        busy = family_mb(worker, without=set(map(int, pids.read_text().split())))
        release.write(b"\n" * number)
        finish(run)
        return busy

    hold(1)
    idle = family_mb(worker)
    return {"idle MB": [idle], "MB a slot": [(hold(slots) - idle) / slots]}
