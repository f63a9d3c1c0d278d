"""Runs a gate's commands in its work folder, in the sandbox if it has one."""

import os
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.config.settings import Gate, SandboxSettings
from okstra_workers.gates.editables import shadowing_folders
from okstra_workers.gates.files import Stopped
from okstra_workers.gates.tools import environment_of, readable_paths, uses
from okstra_workers.model.checks import GateRun
from okstra_workers.process.supervisor import Bounds, Ending, Program, supervise
from okstra_workers.process.toolchains import manager_variables
from okstra_workers.sandbox.addresses import Reach
from okstra_workers.sandbox.limits import Meter
from okstra_workers.sandbox.policy import Policy, Sandbox
from okstra_workers.sandbox.proxy import Proxy

MOUNT_POINT = Path("/okstra-gate")
"""Where the work folder appears, so that paths which a set-up stored hold for every run."""
MAX_OUTPUT_BYTES = 64 * 1024**2
KEPT_BYTES = 8 * 1024
_SHELL = "/bin/sh"
# Keeps errors in their place among the output. Stderr is a pipe, which `> /dev/stdout` cannot truncate.
_ONE_STREAM = (_SHELL, "-c", 'exec "$@" >&2', "gate")
_FIND = 'case $1 in */*) test -f "$1" && test -x "$1";; *) command -v -- "$1";; esac'
_REFUSALS_SHOWN = 5
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


@dataclass(frozen=True)
class WorkFolder:
    gate: Gate
    work: Path
    """Holds `workspace` and `home`."""
    tmp: Path
    sandbox: Sandbox | None
    limits: SandboxSettings
    stop: threading.Event

    @property
    def checkout(self) -> Path:
        return self.work / "workspace"

    def set_up(self, reach: Reach) -> tuple[GateRun, list[str]]:
        """Also gives the hosts that it reached."""
        if not self.sandbox:
            return self._run(self.gate.setup, {}), []
        with Proxy(reach, environment_of(self.gate, self.work, self.tmp)) as proxy:
            run = self._run(self.gate.setup, {}, proxy)
        refused = list(proxy.refused.items())[:_REFUSALS_SHOWN]
        remarks = "".join(f"\n[The sandbox refused {host}: {why}.]" for host, why in refused)
        return run.model_copy(update={"output": run.output + remarks}), sorted(proxy.reached)

    def finds_command(self) -> GateRun:
        return self._run([_SHELL, "-c", _FIND, "gate", self.gate.command[0]], {})

    def run_command(self) -> GateRun:
        # `uv run` takes a fresh checkout for a changed one, and would want the network to install it again.
        synced = {"UV_NO_SYNC": "1"} if uses("uv", self.gate.setup) and uses("sync", self.gate.setup) else {}
        return self._run(self.gate.command, synced)

    def _run(self, command: Sequence[str], defaults: dict[str, str], proxy: Proxy | None = None) -> GateRun:
        gate = self.gate
        meter = Meter(self.limits, [self.work, self.tmp]) if self.sandbox else None
        bounds = Bounds(gate.timeout_seconds, max_output_bytes=MAX_OUTPUT_BYTES, kept_bytes=KEPT_BYTES)
        outcome = supervise(self._program(command, defaults, proxy), bounds, meter, self.stop)
        if outcome.ending is Ending.STOPPED:
            raise Stopped
        excess = meter and meter.excess
        too_much = f"for using {excess}" if excess else f"after {MAX_OUTPUT_BYTES // 1024**2} MiB of output"
        remark = {
            Ending.TIMED_OUT: f"\n[Stopped after {gate.timeout_seconds:g} s (timeout_seconds).]",
            Ending.OVERFLOWED: f"\n[Stopped {too_much}.]",
            Ending.NOT_STARTED: f"[Could not start in the folder {gate.cwd!r}: {outcome.start_error}.]",
        }.get(outcome.ending, "")
        exit_code = outcome.exit_code if outcome.ending is Ending.EXITED else None
        return GateRun(
            passed=exit_code == 0,
            exit_code=exit_code,
            sandboxed=self.sandbox is not None,
            output=outcome.stderr + remark,
        )

    def _program(self, command: Sequence[str], defaults: dict[str, str], proxy: Proxy | None) -> Program:
        gate, mounted = self.gate, self.sandbox and self.sandbox.has_mounts
        seen = MOUNT_POINT if mounted else self.work
        env = defaults | environment_of(gate, seen, Path("/tmp") if mounted else self.tmp)
        argv, cwd = [*_ONE_STREAM, *command], seen / "workspace" / gate.cwd
        # A link that a set-up left in its own PATH must not decide what the next command may read.
        trusted = environment_of(gate, MOUNT_POINT, self.tmp) if self.sandbox else env
        if folders := shadowing_folders(self.checkout, gate.command[:1], trusted["PATH"]):
            first = [str(seen / "workspace" / folder) for folder in folders]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, env.get("PYTHONPATH")]))
        if not self.sandbox:
            return Program(argv, env, cwd)
        policy = Policy(
            cwd=cwd,
            tmp=self.tmp,
            writable=[] if mounted else [self.work],
            mounts={MOUNT_POINT: self.work, **(self._own_shims() if proxy else {})} if mounted else {},
            readable=readable_paths(gate, trusted),
            proxy=proxy,
            limits=self.limits,
        )
        # The worker's proxy cannot be reached from inside, and its address may hold a password.
        env = {name: value for name, value in env.items() if name.lower() not in _PROXY_VARIABLES}
        return Program(
            [*self.sandbox.prefix(policy), *argv], env | (proxy.variables if proxy else {}), Path("/")
        )

    def _own_shims(self) -> dict[Path, Path]:
        """pyenv fails a `pip install` after which it cannot rewrite its shims, so a set-up gets a copy."""
        root = manager_variables().get("PYENV_ROOT")
        if not root or not (shims := Path(root, "shims")).is_dir():
            return {}
        unlocked = shutil.ignore_patterns(".*")
        return {shims: shutil.copytree(shims, self.tmp / "pyenv-shims", symlinks=True, ignore=unlocked)}
