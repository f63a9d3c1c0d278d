"""The supervisor: start, cap, watch and kill a process tree."""

from okstra_workers.process.supervisor import (
    Bounds,
    Ending,
    Outcome,
    Program,
    allowed_environment,
    find_executable,
    supervise,
)
from okstra_workers.process.watch import Capture, Watch

__all__ = [
    "Bounds",
    "Capture",
    "Ending",
    "Outcome",
    "Program",
    "Watch",
    "allowed_environment",
    "find_executable",
    "supervise",
]
