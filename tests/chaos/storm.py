"""Running jobs on a real fleet under faults, and judging what happened."""

import shutil
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from random import Random

from okstra_workers.jobs.reading import parse_job
from tests.chaos import jobs, judge, twins
from tests.chaos.calls import CallLog
from tests.chaos.disks import Disks
from tests.chaos.faults import WEIGHTS, Faults
from tests.chaos.proxy import Proxy
from tests.support.auditing import breaches
from tests.support.fleet import ROOT, Fleet
from tests.support.seaweed import Seaweed

_TICK_SECONDS = 0.05


@dataclass(frozen=True)
class Plan:
    seed: int
    steps: int
    faults: int
    workers: int = 4
    runs_at_once: int = 12
    pairs_at_once: int = 6
    """Of twins, beside those runs."""
    lease: float = 4
    mean_gap: float = 0.6
    """Seconds between faults."""
    patience: float = 60
    """Seconds without a new call after which the fleet counts as stuck."""
    weights: dict = field(default_factory=lambda: WEIGHTS)
    with_store: bool = False
    """A real S3 server, and replies, streams and workspaces that are large enough to go there."""
    with_disks: bool = False
    """A small disk for each state_dir and TMPDIR. The process must be in a mount namespace of its own."""


def copy_of_package(folder, *mutations):
    """The prefix that runs a worker from a copy, in which each (file, old, new) is replaced."""
    copy = shutil.copytree(ROOT / "okstra_workers", folder / "package" / "okstra_workers")
    for name, old, new in mutations:
        source = (copy / name).read_text()
        assert source.count(old) == 1, f"{name} no longer holds {old!r} once"
        (copy / name).write_text(source.replace(old, new))
    return ("env", f"PYTHONPATH={copy.parent}")


def _schedule(plan):
    """Decks in which each kind has its weight, every kind coming once before any comes twice."""
    random = Random(f"faults {plan.seed}")
    while True:
        rest = [kind for kind, weight in plan.weights.items() for _ in range(weight - 1)]
        for kind in [*random.sample(list(plan.weights), len(plan.weights)), *random.sample(rest, len(rest))]:
            yield kind, random.random(), random.uniform(0, 2 * plan.mean_gap)


class _Storm:
    def __init__(self, plan, fleet, proxy, prefix, store, disks):
        self.plan, self.fleet, self.proxy = plan, fleet, proxy
        self.faults = Faults(fleet, proxy, plan.lease, prefix, store, disks)
        self._store_url = store and store.url
        self._client = fleet.submitter(store_url=store.url) if store else fleet.client
        self.findings = judge.Findings()
        self.runs, self.open, self._open_twins = [], [], []
        self._pairs = twins.pairs(Random(f"twins {plan.seed}"), fleet.folder / "small-project")
        self._random = Random(f"jobs {plan.seed}")
        self._log_size, self._grew_at = 0, time.monotonic()

    def rage(self):
        others = jobs.rules(long_seconds=self.plan.lease * 1.2, bulky=self.plan.with_store)
        self.fleet.model.rules(*twins.rules(), *others)
        for worker in [self.faults.start_worker(f"w{number}") for number in range(self.plan.workers)]:
            self.fleet.await_worker(worker)
        self._grew_at = time.monotonic()
        schedule = _schedule(self.plan)
        (kind, draw, _), due = next(schedule), 0
        while self._wants_more() and self._tick():
            self._top_up()
            if time.monotonic() >= due and self.faults.inject(kind, draw):
                kind, draw, gap = next(schedule)
                due = time.monotonic() + gap
        while (self.open or self._open_twins or not self.faults.all_over) and self._tick():
            pass
        self.proxy.disarm()
        while judge.leftovers(self.fleet) and self._tick():
            pass

    def verdict(self):
        calls = CallLog(self.fleet.model).by_run()
        for script, run in self.runs:
            judge.judge_run(
                script, run, calls[run.run_id], self.faults, self.findings, bulky=self.plan.with_store
            )
        self.findings.problems += judge.leftovers(self.fleet)
        self.findings.problems += [
            f"worker {worker.name} logged a traceback"
            for worker in self.fleet.workers
            if "Traceback" in worker.log
        ]
        self.findings.problems += breaches(self.fleet.url, self._store_url)
        return self.findings

    def _wants_more(self):
        steps = sum(len(script.steps) for script, _ in self.runs)
        return steps < self.plan.steps or self.faults.landed.total() < self.plan.faults

    def _top_up(self):
        workspace = self.plan.with_store and self.fleet.folder / "project"
        while len(self.open) < self.plan.runs_at_once:
            self.open.append(self._submit(jobs.random_script(self._random, workspace)))
        while len(self._open_twins) + 2 <= 2 * self.plan.pairs_at_once:
            self._open_twins += map(self._submit, next(self._pairs))

    def _submit(self, script):
        run = self._client.submit(parse_job(script.job))
        self.runs.append((script, run))
        return run

    def _tick(self):
        """False once the fleet is stuck."""
        time.sleep(_TICK_SECONDS)
        self.findings.problems += [f"worker {worker.name} exited" for worker in self.faults.tend()]
        log = self.fleet.model.folder / "calls.jsonl"
        if log.exists() and (size := log.stat().st_size) != self._log_size:
            self._log_size, self._grew_at = size, time.monotonic()
        # One of each a tick, in turn, so that watching costs the server little.
        for runs in (self.open, self._open_twins):
            if runs and not (run := runs.pop(0)).summary().finished_at:
                runs.append(run)
        return time.monotonic() < self._grew_at + self.plan.patience


def run_storm(folder, plan, *mutations):
    """Returns the judge's findings, and how many faults of each kind landed."""
    with ExitStack() as stack:
        disks = stack.enter_context(closing(Disks())) if plan.with_disks else None
        store = stack.enter_context(closing(Seaweed(folder / "store"))) if plan.with_store else None
        fleet = stack.enter_context(closing(Fleet(folder)))
        proxy = stack.enter_context(closing(Proxy(fleet.server)))
        storm = _Storm(plan, fleet, proxy, copy_of_package(folder, *mutations), store, disks)
        storm.rage()
        return storm.verdict(), storm.faults.landed
