"""Runs a gate's commands in its work folder, in the sandbox if it has one."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.contracts.checks import GateRun
from okstra_workers.contracts.settings import Gate
from okstra_workers.process import Bounds, Ending, Program, supervise
from okstra_workers.workspace.gate_editables import shadowing_folders
from okstra_workers.workspace.gate_files import Stopped
from okstra_workers.workspace.gate_tools import environment_of, readable_paths, uses
from okstra_workers.workspace.sandbox import MOUNT_POINT, Sandbox

MAX_OUTPUT_BYTES = 64 * 1024**2
KEPT_BYTES = 8 * 1024
_SHELL = "/bin/sh"
_ONE_STREAM = (_SHELL, "-c", 'exec "$@" 2>&1', "gate")  # Keeps errors in their place among the output.
_FIND = 'case $1 in */*) test -f "$1" && test -x "$1";; *) command -v -- "$1";; esac'


@dataclass(frozen=True)
class Room:
    gate: Gate
    work: Path
    """Holds `workspace` and `home`."""
    tmp: Path
    sandbox: Sandbox | None
    stop: threading.Event

    @property
    def checkout(self) -> Path:
        return self.work / "workspace"

    def set_up(self) -> GateRun:
        return self._run(self.gate.setup, {}, network=True)

    def finds_command(self) -> GateRun:
        return self._run([_SHELL, "-c", _FIND, "gate", self.gate.command[0]], {}, network=False)

    def run_command(self) -> GateRun:
        # `uv run` takes a fresh checkout for a changed one, and would want the network to install it again.
        synced = {"UV_NO_SYNC": "1"} if uses("uv", self.gate.setup) and uses("sync", self.gate.setup) else {}
        return self._run(self.gate.command, synced, network=False)

    def _run(self, command: Sequence[str], defaults: dict[str, str], *, network: bool) -> GateRun:
        gate, seen = self.gate, MOUNT_POINT if self.sandbox else self.work
        env = defaults | environment_of(gate, seen, Path("/tmp") if self.sandbox else self.tmp)
        argv, cwd = [*_ONE_STREAM, *command], seen / "workspace" / gate.cwd
        if folders := shadowing_folders(self.checkout, gate.command[:1], env["PATH"]):
            first = [str(seen / "workspace" / folder) for folder in folders]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, env.get("PYTHONPATH")]))
        if self.sandbox:
            argv[:0] = self.sandbox.around(
                self.work, self.tmp, cwd, readable_paths(gate, env), network=network
            )
        bounds = Bounds(gate.timeout_seconds, max_output_bytes=MAX_OUTPUT_BYTES, kept_bytes=KEPT_BYTES)
        outcome = supervise(Program(argv, env, self.checkout / gate.cwd), bounds, stop=self.stop)
        if outcome.ending is Ending.STOPPED:
            raise Stopped
        remark = {
            Ending.TIMED_OUT: f"\n[Stopped after {gate.timeout_seconds:g} s (timeout_seconds).]",
            Ending.OVERFLOWED: f"\n[Stopped after {MAX_OUTPUT_BYTES // 1024**2} MiB of output.]",
            Ending.NOT_STARTED: f"[Could not start in the folder {gate.cwd!r}: {outcome.start_error}.]",
        }.get(outcome.ending, "")
        exit_code = outcome.exit_code if outcome.ending is Ending.EXITED else None
        return GateRun(
            passed=exit_code == 0,
            exit_code=exit_code,
            sandboxed=self.sandbox is not None,
            output=outcome.stdout + outcome.stderr + remark,
        )
