"""Our own scripts as a call's process, which gives them the supervisor's caps, timers and stop."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from okstra_workers.process import Program
from okstra_workers.runtimes.values import Json


def script_program(name: str, order: Json, env: Mapping[str, str], cwd: Path) -> Program:
    """The order goes on stdin. The script imports from where this process does, never from `cwd`."""
    path = [str(Path(entry).absolute()) for entry in sys.path]
    argv = [sys.executable, "-I", str(Path(__file__).with_name(name))]
    return Program(argv, env, cwd, json.dumps(order | {"path": path}, default=str).encode())
