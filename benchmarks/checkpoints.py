"""What checkpoints cost a call in a large repository: time, processor time and bytes."""

import time
from collections import defaultdict
from contextlib import closing, suppress

import psutil

from benchmarks.large import Project
from benchmarks.measuring import MB, in_turns, require
from benchmarks.systems import finish, open_fleet
from okstra_workers.config.settings import Limits
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.stores import StoreChoice
from tests.support.fleet import BARE, packets, until

_INTERVAL = Limits().checkpoint_seconds
_PATIENCE = 300
_EDIT_BYTES = 4000
_TURN_BYTES = 20_000


class _Site:
    """A fleet of one worker, with a folder for its store."""

    def __init__(self, stack, folder, project, interval):
        self.fleet, self._store, self._project = open_fleet(stack, folder), folder / "objects", project
        url = self._store.as_uri()
        self._worker = self.fleet.start_worker(store_url=url, limits={"checkpoint_seconds": interval})
        self._client = stack.enter_context(closing(self.fleet.submitter(store_url=url)))
        self._ledger = Ledger(self.fleet.url, StoreChoice(url))
        stack.callback(self._ledger.database.close)

    def start(self, turns, access="write"):
        self.fleet.model.rules({"turns": turns})
        job = {"task": "Change it.", "packets": packets("a"), "workspace": str(self._project.folder)}
        return self._client.submit(job | BARE | {"access": access})

    def checkpoint(self, run):
        return self._ledger.checkpoints.of_run(run.run_id)

    def await_hold(self, run, turn):
        def held():
            return [call for call in self.fleet.model.calls("held", run=run.run_id) if call["turn"] == turn]

        return until(held, f"turn {turn}", _PATIENCE)[0]

    def await_checkpoint(self, run, before):
        deadline = time.monotonic() + _PATIENCE
        while self.checkpoint(run) == before:
            require(time.monotonic() < deadline, "no checkpoint was stored")
            time.sleep(0.1)

    def processor_seconds(self, without):
        """Of Redis, and of the worker with all that it has started, such as git."""
        worker, total = psutil.Process(self._worker.process.pid), 0
        for process in (psutil.Process(self.fleet.server.process.pid), worker, *worker.children(True)):
            with suppress(psutil.NoSuchProcess):
                total += 0 if process.pid == without else sum(process.cpu_times()[:4])
        return total

    def contents(self):
        """The sizes of the store's objects, but for those that await deletion, and of the texts in Redis."""
        redis = self.fleet.server.redis
        sizes = {key: redis.strlen(key) for key in redis.scan_iter(f"{PREFIX}blob:*", count=1000)}
        discarded = {name.decode() for name in redis.zrange(f"{PREFIX}discarded", 0, -1)}
        for path in self._store.glob("*/*/*"):
            if f"{path.parent.name}/{path.name}" not in discarded:
                sizes[path] = path.stat().st_size
        return sizes

    def bytes_beyond(self, earlier):
        return sum(size for name, size in self.contents().items() if name not in earlier)


def _edit(paths):
    """Random text, which compresses by a quarter only."""
    noise = f"head -c {_EDIT_BYTES} /dev/urandom | /usr/bin/base64 | head -c {_EDIT_BYTES - 1}"
    return {"shell": "; ".join(f"{{ {noise}; echo; }} >> {path}" for path in paths)}


def _seconds_of_a_call(site, turns, *, periodic):
    """From the program's start until its result is in the ledger."""
    gate = f"end-{time.monotonic_ns()}"
    run = site.start([*turns, {"wait": gate}])
    site.await_hold(run, len(turns) + 1)
    if periodic:
        site.await_checkpoint(run, {})
    require(bool(site.checkpoint(run)) == periodic, "a call without an interval stored a checkpoint")
    site.fleet.model.release(gate)
    receipt = finish(run)
    require(receipt.patch.count("\n+++ ") == len(turns), "the patch lacks an edit")
    [attempt], [call] = receipt.attempts, site.fleet.model.calls(run=run.run_id)
    return attempt.finished_at.timestamp() - call["at"]


def _turn_by_turn(site, turns, access):
    """Each turn waits until the one before is stored. Gives each checkpoint's costs, and the MB that stay."""
    gates = [f"{access}-{number}" for number in range(len(turns) + 1)]
    run = site.start([turn | {"wait": gate} for turn, gate in zip([*turns, {}], gates, strict=True)], access)
    program, costs = site.await_hold(run, 1)["pid"], defaultdict(list)
    at_first = site.contents()
    for gate in gates[:-1]:
        contents, checkpoint, seconds = site.contents(), site.checkpoint(run), site.processor_seconds(program)
        site.fleet.model.release(gate)
        site.await_checkpoint(run, checkpoint)
        costs["share"].append((site.processor_seconds(program) - seconds) / _INTERVAL)
        costs["MB"].append(site.bytes_beyond(contents) / MB)
    kept_mb = site.bytes_beyond(at_first) / MB
    site.fleet.model.release(gates[-1])
    finish(run)
    return costs, kept_mb


def _with_and_without(stack, plan, project):
    """A call of turns that each take a second and edit a file, for a little over two intervals."""
    paths = project.paths[:: plan.size(300, 10)][: round(2 * _INTERVAL + 5)]
    turns = [_edit([path]) | {"seconds": plan.size(1, 0), "bulk": _TURN_BYTES} for path in paths]
    periodic = _Site(stack, plan.folder / "periodic", project, plan.size(_INTERVAL, 0.2))
    never = _Site(stack, plan.folder / "never", project, "inf")
    measures = {
        "with s": lambda: _seconds_of_a_call(periodic, turns, periodic=True),
        "without s": lambda: _seconds_of_a_call(never, turns, periodic=False),
    }
    return in_turns(measures, plan.size(plan.rounds, 1))


def cost_of_checkpoints(stack, plan):
    """20,000 files and 150 MB. A share is a checkpoint's processor time over the default interval."""
    project, count = Project(plan, plan.size(20_000, 20), 7500), plan.size(10, 2)
    samples = _with_and_without(stack, plan, project)
    # The worker's idling during this short interval is counted as the checkpoint's.
    site = _Site(stack, plan.folder / "stepwise", project, plan.size(3, 0.2))
    paths = project.paths[:: plan.size(200, 5)]
    edits, kept_mb = _turn_by_turn(site, [_edit(paths[number::count]) for number in range(count)], "write")
    growth = [{"bulk": plan.size(10_000_000, 50_000)}, *[{"bulk": _TURN_BYTES}] * count]
    talk, talk_mb = _turn_by_turn(site, growth, "read")
    return samples | {
        "edits, share": edits["share"],
        "edits, MB": edits["MB"],
        "stored MB": [kept_mb],
        "changed MB": [len(paths) * _EDIT_BYTES / MB],
        "talk, first MB": talk["MB"][:1],
        "talk, MB": talk["MB"][1:],
        "talk, share": talk["share"][1:],
        "talk, kept MB": [talk_mb],
    }
