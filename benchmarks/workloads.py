"""The four workloads that every system runs. Each is chains of seconds to sleep."""

from functools import partial

from benchmarks.measuring import in_turns


def sleeps_of(name, plan):
    slow, quick = plan.size((1.0, 0.1), (0.05, 0.01))
    return {
        "chain": [[0] * plan.size(30, 3)],
        "fanout": [[0]] * plan.size(500, 6),
        # Each chain is slow at another place, so a system that runs in waves takes three times as long.
        "uneven": [[slow if at == n % 4 else quick for at in range(4)] for n in range(plan.size(8, 2))],
        "busy": [[slow / 2]] * plan.size(512, 6),
    }[name]


def race(name, systems, plan):
    sleeps = sleeps_of(name, plan)
    # A short workload is noisy, and a long one is costly. The fan-out is the one with targets.
    rounds = {"chain": 3 * plan.rounds, "fanout": 2 * plan.rounds + 1, "busy": max(1, plan.rounds - 1)}
    measures = {system.name: partial(system.time, sleeps) for system in systems}
    return in_turns(measures, plan.size(rounds.get(name, plan.rounds), 1))
