"""Taking turns, and reading clocks and memory."""

import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MB = 1e6


class Unsound(Exception):
    """The work was not done as asked, so its time means nothing."""


@dataclass(frozen=True)
class Plan:
    folder: Path
    peers: list[str]
    rounds: int
    tiny: bool

    def size(self, full, tiny):
        return tiny if self.tiny else full


def require(condition, complaint):
    if not condition:
        raise Unsound(complaint)


def seconds_of(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def in_turns(measures, rounds):
    """One sample of each measure a round. Each round starts one further on, so that none is always first."""
    names = list(measures)
    samples = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(measures[name]())
    return samples


def family_mb(*pids, without=()):
    """PSS of these processes and their descendants. macOS has no PSS, so there it is USS."""
    total = 0
    for root in map(psutil.Process, pids):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if process.pid not in without:
                    memory = process.memory_full_info()
                    total += getattr(memory, "pss", memory.uss)
    return total / MB


@contextmanager
def resident_mb(pid, every):
    """Gives a list of one process's RSS: before the block, every so many seconds in it, and after it."""
    process, done = psutil.Process(pid), threading.Event()
    readings = [process.memory_info().rss / MB]

    def watch():
        while not done.is_set():
            done.wait(every)
            readings.append(process.memory_info().rss / MB)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()
