"""Bounds on what a confined command uses.

A worker is seldom given a cgroup, and the kernel's limit on address space breaks Node, Go, Java and
sanitizers. So the whole tree is measured while it runs, and the kernel's own limits only stand behind that.
"""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from okstra_workers.config.settings import SandboxSettings
from okstra_workers.process.guard import descendants
from okstra_workers.process.watch import Watch

_MB = 1024**2
_THREADS_A_PROCESS = 16
_LOOK_SECONDS = 0.05
_CLOCK_TICK_NS = 20 * 10**6


def kernel_limits(limits: SandboxSettings) -> dict[str, int]:
    """The kernel counts all the user's threads, so those that exist already are added."""
    bounds = {"RLIMIT_FSIZE": (limits.disk_mb + 1) * _MB, "RLIMIT_CORE": 0}
    with suppress(OSError):
        threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        bounds["RLIMIT_NPROC"] = threads + max(limits.processes * _THREADS_A_PROCESS, 1024)
    return bounds


class Meter(Watch):
    """Has the supervisor kill a command that uses too much. `folders` are those that it can write."""

    def __init__(
        self, limits: SandboxSettings, folders: Sequence[Path], seconds: float = _LOOK_SECONDS
    ) -> None:
        super().__init__()
        self.excess: str | None = None
        """What it used too much of, with the setting."""
        self._limits, self._folders, self._seconds = limits, folders, seconds
        self._began = time.time_ns() - _CLOCK_TICK_NS
        self._keeper: int | None = None
        self._next_look = 0.0
        self._written, self._used_then = 0, self._used()

    def on_start(self, pid: int) -> None:
        with suppress(psutil.Error):
            self._keeper = psutil.Process(pid).ppid()  # Orphans become its children.

    def on_tick(self) -> None:
        if self._keeper and not self.excess and (began := time.monotonic()) >= self._next_look:
            self._look(descendants(self._keeper))
            self._next_look = began + max(self._seconds, 10 * (time.monotonic() - began))

    def on_end(self) -> None:
        if not self.excess:
            self._look([])

    def _look(self, pids: list[int]) -> None:
        limits = self._limits
        if len(pids) > limits.processes:
            self.excess = f"over {limits.processes} processes (sandbox.processes)"
        elif _hold_more_than(pids, limits.memory_mb * _MB):
            self.excess = f"over {limits.memory_mb} MB of memory (sandbox.memory_mb)"
        elif self._wrote_more_than(limits.disk_mb * _MB):
            self.excess = f"over {limits.disk_mb} MB of disk (sandbox.disk_mb)"
        self.overflowed = self.excess is not None

    def _used(self) -> int:
        disks = {folder.stat().st_dev: folder for folder in self._folders}
        return sum(shutil.disk_usage(folder).used for folder in disks.values())

    def _wrote_more_than(self, most: int) -> bool:
        """Walking the folders is slow, so it waits until the disks have filled enough for it to matter."""
        used = self._used()
        self._used_then = min(self._used_then, used)  # Others may have freed room.
        if self._written + used - self._used_then > most / 2:
            self._written, self._used_then = _written_since(self._began, self._folders), used
        return self._written > most


def _hold_more_than(pids: list[int], most: int) -> bool:
    def total(exact: bool) -> int:
        size = 0
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                resident = process.memory_info().rss
                with suppress(psutil.AccessDenied):
                    resident = getattr(process.memory_full_info(), "pss", resident) if exact else resident
                size += resident
        return size

    # The quick figure counts shared pages once for each process.
    return total(exact=False) > most and total(exact=True) > most


def _written_since(began: int, folders: Sequence[Path]) -> int:
    sizes = {}
    for parent, inner, files in (level for folder in folders for level in os.walk(folder)):
        for name in (*inner, *files):
            with suppress(OSError):
                if (found := os.lstat(f"{parent}/{name}")).st_ctime_ns >= began:
                    sizes[found.st_dev, found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())
