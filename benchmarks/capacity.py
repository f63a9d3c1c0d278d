"""How many slots one Redis can serve, from the server's own count of CPU time and bytes.

One real worker gives the cost of a step and of an idle second, with Celery's messages and events. Simulated
workers then load the real scripts at the real intervals, and each script is timed alone, in a small fleet and
in the large one. Replies are one line: a real call's prompt, reply and log come on top, compressed.
"""

import argparse
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.capacity_fleet import PACKETS_A_RUN, Simulation, Worker, each, intervals, submit_run
from benchmarks.capacity_meter import Cost, cost_of
from okstra_workers.process.serving import allow_many_files
from tests.support.fleet import PATIENCE, Fleet, Server

SMALL_FLEET = 5
HEADROOM = 0.7
STEP_SCRIPTS = ("claim", "prompt", "finish")
# Celery's polling and heartbeats, and the wait for a wake-up. Each is priced as one plain command.
PLAIN_COMMANDS = ("brpop", "publish", "ping")


@dataclass(frozen=True)
class Size:
    workers: int = 500
    slots: int = 20
    call_seconds: float = 60
    seconds: float = 20
    samples: int = 300


@dataclass(frozen=True)
class Load:
    cost: Cost
    counts: dict[str, int]
    busy: int
    lapsed: int
    longest_silence: float
    memory: int


def new_fleet(folder):
    # A rewrite would reset the file's size, by which its bytes are counted.
    return closing(Fleet(folder, Server(folder / "server", "--auto-aof-rewrite-percentage", "0")))


def real_worker(folder, size):
    """The cost of one idle second, and of one step with its share of the run and of the client."""
    runs = max(1, size.samples // 3 // PACKETS_A_RUN)
    packets = min(PACKETS_A_RUN, size.samples)

    def work(runs, packets):
        for run in [submit_run(fleet, packets) for _ in range(runs)]:
            assert run.wait(PATIENCE).status == "unverified"

    with new_fleet(folder) as fleet:
        fleet.start_worker(slots=size.slots)
        work(1, 1)  # loads the scripts
        idle = cost_of(fleet.server, partial(time.sleep, size.seconds / 4))
        busy = cost_of(fleet.server, partial(work, runs, packets))
    idle *= 1 / idle.seconds
    return idle, (busy - idle * busy.seconds) * (1 / (runs * packets))


def profile(simulation, samples):
    """The cost of one call of each script, with every slot busy."""
    costs = {}

    def timed(name, action, things):
        results = []
        cost = cost_of(simulation.fleet.server, lambda: results.extend(each(action, things)))
        costs[name] = cost * (1 / len(things))
        return results

    workers = list(islice(cycle(simulation.workers), samples))
    timed("heartbeat", Worker.beat, workers)
    timed("heartbeat, all news", partial(Worker.beat, reporting=True), workers)
    timed("heartbeat, no news", partial(Worker.beat, reporting=False), workers)
    timed("sweep", Worker.sweep, workers)
    timed("webhook poll", Worker.poll_webhooks, workers)
    timed("queue scan", Worker.scan_queues, workers)
    timed("list of workers", lambda _: simulation.fleet.client.workers(), range(1))
    moves = timed("finish", simulation.finish, simulation.held()[:samples])
    claimed = timed("claim", simulation.claim, [grant for moved in moves for grant in moved.grants])
    timed("prompt", simulation.record_prompt, claimed)
    return costs


def load(simulation, seconds):
    def watch():
        time.sleep(min(2, seconds / 4))
        before = simulation.counts()
        cost = cost_of(server, partial(time.sleep, seconds))
        return cost, simulation.counts() - before

    server = simulation.fleet.server
    cost, counts = simulation.serve(watch)
    silence = max(worker.longest_silence for worker in simulation.workers)
    memory = server.redis.info("memory")["used_memory"]
    return Load(cost, counts, len(simulation.held()), len(simulation.lapsed), silence, memory)


def simulate(folder, size, workers, *, loaded):
    with (
        new_fleet(folder) as fleet,
        closing(Simulation(fleet, workers, size.slots, size.call_seconds)) as simulation,
    ):
        in_load = workers * size.slots * (size.seconds * 1.25 + 2) / size.call_seconds if loaded else 0
        simulation.fill(round(in_load) + size.samples + PACKETS_A_RUN)
        simulation.coordinator.follow_up(simulation.finish(simulation.held()[0]))  # loads the script
        return profile(simulation, size.samples), load(simulation, size.seconds) if loaded else None


def rates(size):
    """How often a second the whole fleet does each thing, if nothing holds it up."""
    pauses = intervals(size.workers) | {"step": size.call_seconds / size.slots}
    return {name: size.workers / pause for name, pause in pauses.items()}


def cores_needed(size, costs, loaded, idle, step):
    """By kind of work, at the full rates. Scripts are priced so that they add up to what the load took."""
    prices = {name: cost.cpu for name, cost in costs.items()}
    prices["step"] = sum(prices[name] for name in STEP_SCRIPTS)
    scale = loaded.cost.cpu / sum(prices[name] * count for name, count in loaded.counts.items())
    cores = {name: rate * prices[name] * scale for name, rate in rates(size).items()}
    cores["step"] = max(cores["step"], rates(size)["step"] * step.cpu)
    plain = sum(idle.commands.get(name, 0) for name in PLAIN_COMMANDS)
    return cores | {"Celery, idle": size.workers * plain * prices["webhook poll"]}


def row(name, cost):
    return f"{name:<22}{cost.cpu * 1e6:>10,.0f}{cost.network:>11,.0f}{cost.log:>10,.0f}"


def report(size, idle, step, small, costs, loaded):
    heading = f"{'':<22}{'CPU, µs':>10}{'network, B':>11}{'file, B':>10}"
    yield f"One real worker, with Celery\n{heading}{'kept, B':>10}"
    yield row("a step", step) + f"{step.memory:>10,.0f}"
    yield row("an idle second", idle)
    yield f"\nEach script alone, with {size.workers} workers of {size.slots} slots"
    yield f"{heading}   CPU with {min(SMALL_FLEET, size.workers)} workers"
    for name, cost in costs.items():
        yield row(name, cost) + f"{small[name].cpu * 1e6:>10,.0f}"
    second = loaded.cost * (1 / loaded.cost.seconds)
    yield f"\nUnder load for {loaded.cost.seconds:.0f} s, with calls of {size.call_seconds:g} s"
    yield (
        f"{second.cpu:.2f} cores, {second.network / 1e6:.1f} MB/s of network, "
        f"{second.log / 1e6:.1f} MB/s to the file, {loaded.memory / 1e6:.0f} MB of memory"
    )
    yield (
        f"{loaded.busy:,} slots busy at the end, {loaded.lapsed} reservations lapsed, "
        f"longest time between heartbeats {loaded.longest_silence:.1f} s"
    )
    cores, due = cores_needed(size, costs, loaded, idle, step), rates(size)
    yield f"{'':<22}{'made, /s':>10}{'due, /s':>11}   cores at the due rate"
    for name, share in cores.items():
        made = loaded.counts.get(name, 0) / loaded.cost.seconds
        counts = f"{made:>10,.0f}{due[name]:>11,.0f}" if name in due else ""
        yield f"{name:<22}{counts:<21}{share:>10.3f}"
    if loaded.counts.get("heartbeat", 0) < 0.9 * due["heartbeat"] * loaded.cost.seconds:
        yield "The load fell behind the due rates, so what follows is worked out from the cost of each call."
    full = size.workers * size.slots / sum(cores.values())
    yield f"\nOne core is full at {full:,.0f} slots, and {HEADROOM:.0%} full at {full * HEADROOM:,.0f}."


def measure(folder, size):
    idle, step = real_worker(folder / "real", size)
    small, _ = simulate(folder / "small", size, min(SMALL_FLEET, size.workers), loaded=False)
    return idle, step, small, *simulate(folder / "large", size, size.workers, loaded=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, field in Size.__dataclass_fields__.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=field.type, default=field.default)
    size = Size(**vars(parser.parse_args()))
    if min(vars(size).values()) <= 0:
        parser.error("every size must be above 0")
    allow_many_files()
    with tempfile.TemporaryDirectory() as folder:
        print(*report(size, *measure(Path(folder), size)), sep="\n")


if __name__ == "__main__":
    main()
