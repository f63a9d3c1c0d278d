"""A checkout with a private home and the tools of its set-ups, where commands run in the sandbox."""

import os
import shutil
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from okstra_workers.config.settings import Gate, SandboxSettings
from okstra_workers.model.checks import GateRun
from okstra_workers.process.locks import Stopped
from okstra_workers.process.removal import remove_tree
from okstra_workers.process.supervisor import Bounds, Ending, Program, supervise
from okstra_workers.process.toolchains import manager_variables
from okstra_workers.process.watch import StderrEnds
from okstra_workers.sandbox.addresses import Reach, endpoint
from okstra_workers.sandbox.limits import Meter
from okstra_workers.sandbox.policy import Policy, Sandbox
from okstra_workers.sandbox.proxy import Proxy, short_folder
from okstra_workers.sandbox.shell import Shell, shell_program
from okstra_workers.workspace.environments.editables import shadowing_folders
from okstra_workers.workspace.environments.mirrors import Mirrors, usual_registries
from okstra_workers.workspace.environments.variables import (
    IN_PROJECT,
    named_variables,
    readable_paths,
    workers_variables,
)

MAX_OUTPUT_BYTES = 64 * 1024**2
KEPT_BYTES = 8 * 1024
_LOGGED_BYTES = 4 * 1024**2
"""Of each end: the first for records and prompts, the second for a person who asks for all of it."""
# Keeps errors in their place among the output. Stderr is a pipe, which `> /dev/stdout` cannot truncate.
_ONE_STREAM = ("/bin/sh", "-c", 'exec "$@" >&2', "gate")
_REFUSALS_SHOWN = 5
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
NO_REGISTRY = "[A package registry could not be reached."
"""In a failed set-up's output. Not for any other host, which may be gone for good."""
_NO_MIRRORS = Mirrors({}, {})

Added = Sequence[tuple[str, str, str]]
"""A variable's name, what separates its parts, and a part to put first."""


def _is_registry(host: str, port: int, reach: Reach) -> bool:
    known = {*reach.allow_hosts, *(reach.only or ())}
    return host in known or endpoint(host, port) in known or host in usual_registries()


def _is_its_own(path: Path, project: Path, checkout: Path) -> bool:
    """Whether a path is the project's, as bin and lib are, and not a tool's, as .venv/bin is."""
    if not path.is_relative_to(project):
        return False
    inner = path.relative_to(project)
    if "node_modules" in inner.parts or os.path.lexists(path.parent / "pyvenv.cfg"):
        return False
    return len(inner.parts) <= 1 or os.path.lexists(checkout / inner)


class Bench(ExitStack):
    """Everything has the same path inside the sandbox as outside, where a CLI's file tools work.

    A gate's settings may show the sandbox more of the worker. A command never does: it may be a job's.
    """

    def __init__(
        self,
        checkout: Path,
        sandbox: Sandbox | None,
        limits: SandboxSettings,
        stop: threading.Event,
        later: Path | None = None,
    ) -> None:
        """No command can read `later`: the project's own folder, where the checkout is of its past."""
        super().__init__()
        self.checkout, self.folder, self.sandbox, self.stop = checkout, checkout.parent, sandbox, stop
        self._limits, self._later = limits, later
        self._tools: list[Path] = []
        self._venv: Path | None = None
        self.home = self._private("home")
        self._is_mounted = bool(sandbox and sandbox.has_mounts)
        self.tmp = self._private("tmp") if self._is_mounted else self.enter_context(short_folder())
        self.tmp_as_seen = Path("/tmp") if self._is_mounted else self.tmp

    def _private(self, name: str) -> Path:
        (folder := self.folder / name).mkdir()
        self.callback(remove_tree, folder)
        return folder

    def add_tools(self, cwd: str, venvs: Sequence[str]) -> None:
        """Puts what a set-up has installed on PATH. `venvs` start at the bench's folder."""
        top = self.checkout / cwd
        own = [self.folder / venv for venv in venvs if (self.folder / venv).parent in (top, self.checkout)]
        self._venv = self._venv or next(iter(own), None)
        self._tools += [*(venv / "bin" for venv in own), top / "node_modules/.bin", self.home / ".local/bin"]

    def set_up(
        self, gate: Gate, command: Sequence[str], mirrors: Mirrors, reach: Reach
    ) -> tuple[GateRun, list[str]]:
        """Also gives the hosts that it reached."""
        for path, text in mirrors.files.items():
            (self.home / path).parent.mkdir(exist_ok=True)
            (self.home / path).write_text(text, "utf-8")
        self._tools.append(self.home / ".local/bin")
        if not self.sandbox:
            return self._run(gate, command, mirrors), []
        with Proxy(reach, workers_variables() | named_variables(gate)) as proxy:
            run = self._run(gate, command, mirrors, proxy)
        refused = list(proxy.refused.items())[:_REFUSALS_SHOWN]
        remarks = "".join(f"\n[The sandbox refused {host}: {why}.]" for host, why in refused)
        unreached = [] if run.passed else list(proxy.unreached.items())
        if why := next((why for place, why in unreached if _is_registry(*place, reach)), None):
            remarks += f"\n{NO_REGISTRY} {why}]"
        texts = {
            "output": run.output + remarks,
            "whole_output": run.whole_output and run.whole_output + remarks,
        }
        return run.model_copy(update=texts), sorted(proxy.reached)

    def run(self, gate: Gate, command: Sequence[str], added: Added = ()) -> GateRun:
        return self._run(gate, command, _NO_MIRRORS, added=added)

    def search_path(self, gate: Gate) -> str:
        return self._environment(gate, {})["PATH"]

    def shell(self, gate: Gate) -> Shell:
        assert self.sandbox
        # Bytecode could outlive an edit of the same size and second. Nobody is there to read a pager.
        env = {"PYTHONDONTWRITEBYTECODE": "1", "PAGER": "cat"} | self._environment(gate, {})
        return Shell(self.sandbox, self._policy(gate, ()), env)

    def _run(
        self,
        gate: Gate,
        command: Sequence[str],
        mirrors: Mirrors,
        proxy: Proxy | None = None,
        added: Added = (),
    ) -> GateRun:
        # Where the system's Python is closed to pip, it would refuse to install into our own HOME too.
        defaults = mirrors.variables | ({"PIP_BREAK_SYSTEM_PACKAGES": "1"} if proxy else {})
        env, argv = self._environment(gate, defaults), [*_ONE_STREAM, *command]
        for name, separator, value in added:
            env[name] = separator.join(filter(None, [value, env.get(name)]))
        program, meter = Program(argv, env, self.checkout / gate.cwd), None
        if self.sandbox:
            prefix = self.sandbox.prefix(policy := self._policy(gate, mirrors.paths, proxy))
            program = Program([*prefix, *argv], env | (proxy.variables if proxy else {}), Path("/"))
            meter = Meter(self._limits, policy.real_writable)
        bounds = Bounds(gate.timeout_seconds, max_output_bytes=MAX_OUTPUT_BYTES, kept_bytes=KEPT_BYTES)
        outcome = supervise(program, bounds, meter, self.stop, copy := StderrEnds(_LOGGED_BYTES))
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
            whole_output=copy.ends.text() + remark if copy.ends.size > 2 * KEPT_BYTES else "",
        )

    def _environment(self, gate: Gate, defaults: Mapping[str, str]) -> dict[str, str]:
        env = workers_variables() | IN_PROJECT | dict(defaults)
        env |= {"HOME": str(self.home), "TMPDIR": str(self.tmp_as_seen)}
        env |= {"GIT_CEILING_DIRECTORIES": str(self.folder), "SHELL": shell_program()}
        if self._venv:  # `uv run` takes a fresh checkout for a changed one, and would want the network.
            env |= {"VIRTUAL_ENV": str(self._venv), "UV_NO_SYNC": "1"}
        elif not self._tools and (Path.home() / ".local/lib").is_dir():
            env["PYTHONUSERBASE"] = str(Path.home() / ".local")
        env |= named_variables(gate)
        if not self._venv and (folders := shadowing_folders(self.checkout, gate.command[:1], env["PATH"])):
            first = [str(self.checkout / folder) for folder in folders]
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*first, env.get("PYTHONPATH")]))
        env["PATH"] = os.pathsep.join([*map(str, dict.fromkeys(self._tools)), env["PATH"]])
        # The worker's proxy cannot be reached from inside, and its address may hold a password.
        return {
            name: value
            for name, value in env.items()
            if not (self.sandbox and name.lower() in _PROXY_VARIABLES)
        }

    def _policy(self, gate: Gate, also: Sequence[Path], proxy: Proxy | None = None) -> Policy:
        # A link that a set-up left on PATH must not decide what the next command may read.
        trusted = workers_variables() | named_variables(gate)
        readable, hidden = readable_paths(gate, trusted, also), []
        if later := self._later:  # It may lie in /opt, or have a folder on PATH.
            readable = [path for path in readable if not _is_its_own(path, later, self.checkout)]
            hidden = [next((up for up in (later, *later.parents) if os.path.lexists(up / ".git")), later)]
        return Policy(
            cwd=self.checkout / gate.cwd,
            tmp=self.tmp,
            writable=[self.checkout, self.home],
            mounts=self._own_shims() if proxy and self._is_mounted else {},
            readable=readable,
            hidden=hidden,
            proxy=proxy,
            limits=self._limits,
        )

    def _own_shims(self) -> dict[Path, Path]:
        """pyenv fails a `pip install` after which it cannot rewrite its shims, so a set-up gets a copy."""
        root = manager_variables().get("PYENV_ROOT")
        if not root or not (shims := Path(root, "shims")).is_dir():
            return {}
        unlocked = shutil.ignore_patterns(".*")
        return {shims: shutil.copytree(shims, self.tmp / "pyenv-shims", symlinks=True, ignore=unlocked)}
