"""Large repositories: the wait for a call, what a one-line commit costs, and memory."""

import json
import random
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from string import ascii_lowercase

import psutil

from benchmarks.measuring import MB, require, resident_mb, seconds_of
from benchmarks.systems import open_fleet, shell_model
from okstra_workers.client import Client
from okstra_workers.config.loading import load_settings
from okstra_workers.workspace.survey import COARSEST_CLOCK_SECONDS
from tests.support.api import Api
from tests.support.fleet import BARE, COMMAND, packets, until
from tests.support.repositories import git

_PATIENCE = 1800
_JOB = {"task": "Change it.", "packets": packets("a"), "access": "write", **BARE}
_CALL = 'cat >/dev/null; : >"$0"; git rev-list --count HEAD >commits.txt; echo Done.'


class Project:
    """Text that compresses as source code does, and commits that each change three files."""

    def __init__(self, plan, files, file_bytes):
        self.folder, self.commits, self._draw = plan.folder / "project", plan.size(200, 2), random.Random(1)
        self.paths = [f"src/part{n // 1000}/package{n // 50}/module{n}.py" for n in range(files)]
        git(plan.folder, "init", "--quiet", "--initial-branch=main", self.folder)
        git(self.folder, "config", "gc.auto", "0")
        command = ["git", "-C", self.folder, "fast-import", "--quiet", "--depth=0"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as importing:
            importing.stdin.writelines(self._history(file_bytes))
        git(self.folder, "reset", "--quiet", "--hard")
        time.sleep(plan.size(COARSEST_CLOCK_SECONDS, 0))  # Until then, a file counts as being edited.

    def _history(self, file_bytes):
        draw = self._draw
        words = ["".join(draw.choices(ascii_lowercase, k=draw.randint(2, 9))) for _ in range(400)]
        lines = [f"    {' '.join(draw.choices(words, k=7))}\n".encode() for _ in range(50_000)]
        count = file_bytes * len(lines) // sum(map(len, lines))
        for number in range(self.commits):
            yield b"commit refs/heads/main\ncommitter A <a@example.invalid> %d +0000\n" % (10**9 + number)
            yield b"data 7\nChange\n"
            for path in draw.sample(self.paths, 3) if number else self.paths:
                text = b"".join(draw.choices(draw.choices(lines, k=count // 2), k=count))
                yield b"M 100644 inline %s\ndata %d\n%s\n" % (path.encode(), len(text), text)

    def commit_a_line(self):
        with (self.folder / (path := self._draw.choice(self.paths))).open("a") as file:
            file.write("# One more line.\n")
        git(self.folder, "commit", "--quiet", "--message=Add a line", path)

    def seconds_to_add_a_worktree(self):
        tree = self.folder.with_name("worktree")
        seconds = seconds_of(git, self.folder, "worktree", "add", "--quiet", "--detach", tree)
        git(self.folder, "worktree", "remove", "--force", tree)
        return seconds


class _Site:
    """A fleet of one worker that has seen nothing yet, with a folder for its store."""

    def __init__(self, stack, plan, project):
        self.folder, self._project = plan.folder / "fleet", project
        stack.callback(shutil.rmtree, self.folder)
        self.fleet, self.store = open_fleet(stack, self.folder), self.folder / "objects"
        self.settings = {"store_url": self.store.as_uri(), **shell_model(_CALL, self.folder / "called")}
        self.worker = self.fleet.start_worker("large", **self.settings)
        self.state = self.folder / "state-large"
        self.client = stack.enter_context(closing(self.fleet.submitter(**self.settings)))

    def seconds_to_the_call(self, client=None, **workspace):
        (mark := self.folder / "called").unlink(missing_ok=True)
        start, workspace = time.time(), workspace or {"path": str(self._project.folder)}
        receipt = (client or self.client).submit(_JOB | {"workspace": workspace}).wait(_PATIENCE)
        require(receipt.status == "unverified", f"the run ended {receipt.status}: {receipt.failure}")
        require(int(receipt.patch.rpartition("+")[2]) >= self._project.commits, "the call had no history")
        until(lambda: not any(self.state.glob("workspaces/*/scratch/*")), "the worker to tidy up", _PATIENCE)
        return mark.stat().st_mtime - start

    def redis_mb(self):
        redis = self.fleet.server.redis
        return sum(redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter()) / MB

    def sent_by_redis_mb(self):
        return self.fleet.server.redis.info("stats")["total_net_output_bytes"] / MB


def _disk_mb(folder):
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / MB


def _from_a_folder(site, project):
    found = {"worktree": project.seconds_to_add_a_worktree(), "cold": site.seconds_to_the_call()}
    found |= {"stored MB": _disk_mb(site.store), "Redis MB": site.redis_mb()}
    project.commit_a_line()
    # With the earlier objects gone, the run can only have read new ones, and what Redis sent.
    for stored in [path for path in site.store.glob("*/*/*") if path.is_file()]:
        stored.unlink()
    disk, sent = _disk_mb(site.state), site.sent_by_redis_mb()
    found["next"] = site.seconds_to_the_call()
    new = sum(path.stat().st_size for path in site.store.glob("*/*/*")) / MB
    return found | {"read MB": new + site.sent_by_redis_mb() - sent, "disk MB": _disk_mb(site.state) - disk}


def _from_a_repo(site, project):
    def mirrored():
        return {
            (path.name, path.stat().st_ino) for path in site.state.glob("workspaces/*/mirrors/*/objects/*/*")
        }

    repo = project.folder.as_uri()
    found, packs = {"repo, cold": site.seconds_to_the_call(repo=repo)}, mirrored()
    found |= {"repo, again": site.seconds_to_the_call(repo=repo), "new clones": int(mirrored() != packs)}
    require(packs, "the worker keeps no mirror")
    project.commit_a_line()
    disk = _disk_mb(site.state)
    found["repo, next"] = site.seconds_to_the_call(repo=repo)
    return found | {"repo disk MB": _disk_mb(site.state) - disk}


def _through_the_api(site, project):
    settings = load_settings(site.fleet.config("remote"))
    with (
        Api(site.fleet, **site.settings) as api,
        closing(Client(api.url, api.token("acme"), settings=settings)) as client,
    ):
        found = {"API, cold": site.seconds_to_the_call(client)}
        project.commit_a_line()
        sizes, hooks = [], client._operations._requests._http.event_hooks["request"]
        hooks.append(lambda request: sizes.append(len(request.content)))
        found["API, next"] = site.seconds_to_the_call(client)
        return found | {"API MB": sum(sizes) / MB}


def one_line_commit(_stack, plan):
    """20,000 files and 150 MB."""
    project, samples = Project(plan, plan.size(20_000, 20), 7500), defaultdict(list)
    for measure in [*[_from_a_folder] * plan.size(plan.rounds, 1), _from_a_repo, _through_the_api]:
        with ExitStack() as stack:
            for name, value in measure(_Site(stack, plan, project), project).items():
                samples[name].append(value)
    return dict(samples)


def _peak_mb(site, project, **settings):
    """Of the largest process of `run`, git included."""
    config = site.fleet.config("command", **site.settings | settings)
    environment, peak = site.fleet.environment(OKSTRA_WORKERS_CONFIG=str(config)), 0
    (job := site.folder / "job.json").write_text(json.dumps(_JOB | {"workspace": str(project.folder)}))
    command = [*COMMAND, "run", job]
    with (
        (log := site.folder / "run.log").open("w") as output,
        psutil.Popen(command, env=environment, cwd=site.folder, stdout=output, stderr=output) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().rss for each in (process, *process.children(True))))
            time.sleep(0.05)
    require(process.returncode == 0, f"`run` failed: {log.read_text()}")
    return peak / MB


def two_gigabytes(stack, plan):
    """100,000 files, with default settings. The first run is cold, and the second follows a commit."""
    project = Project(plan, plan.size(100_000, 20), 20_500)
    site, samples = _Site(stack, plan, project), defaultdict(list)
    for name, settings in {"submitter": {}, "embedded": {"redis_url": None, "store_url": None}}.items():
        with resident_mb(site.worker.process.pid, 0.05) as readings:
            peaks = []
            for _ in range(plan.size(2, 1)):
                start = time.monotonic()
                peaks.append(_peak_mb(site, project, **settings))
                samples[f"{name} s"].append(time.monotonic() - start)
                project.commit_a_line()
        samples[f"{name} MB"] = [max(peaks)]
        samples.setdefault("worker MB", [max(readings)])
    return dict(samples)
