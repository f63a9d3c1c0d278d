"""Gates: configured commands that must exit 0 on a patched checkout."""

import os
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from okstra_workers.config.settings import Gate, Settings
from okstra_workers.gates.files import Stopped, copy_tree
from okstra_workers.gates.inputs import ABSENT, Inputs, fingerprints
from okstra_workers.gates.setups import Observation, Setups
from okstra_workers.gates.tools import installs_outside
from okstra_workers.gates.work_folder import WorkFolder
from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import GateRun
from okstra_workers.model.errors import GateUnavailable
from okstra_workers.sandbox.policy import Sandbox
from okstra_workers.sandbox.proof import NoSandbox, find_sandbox
from okstra_workers.sandbox.proxy import reach_of, short_folder


class _Unready(Exception):
    """The command was never reached."""

    def __init__(self, cause: str, fix: str, run: GateRun, *, by_patch: bool) -> None:
        self.cause, self.fix, self.run, self.by_patch = cause, fix, run, by_patch


FORGO = "Or set sandbox = false on the gate, to run a model's code with all the rights of the worker's user."
_WHY = "require_proven_isolation asks for one, and so does a remote job without api.allow_unsandboxed_gates."


def sandbox_for(name: str, gate: Gate, *, required: bool = False) -> Sandbox | None:
    """None where the gate's configuration forgoes it. Raises GateUnavailable."""
    if not gate.sandbox:
        if required:
            raise GateUnavailable(
                f"Gate {name!r} has sandbox = false, but this run needs a sandbox. Remove it. {_WHY}"
            )
        return None
    try:
        return find_sandbox()
    except NoSandbox as lack:
        raise GateUnavailable(f"Gate {name!r} must run in a sandbox, but {lack} {FORGO}") from None


class Gates:
    """For any number of threads; processes may share the cache. A gate runs on a copy of its checkout."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cache_dir = settings.state_dir / "gates"
        self._setups = Setups(self._cache_dir)

    def prepare(
        self,
        name: str,
        gate: Gate,
        checkout: Path,
        workspace_digest: str,
        stop: threading.Event,
        *,
        require_sandbox: bool,
    ) -> Inputs | None:
        """Raises GateUnavailable unless the gate could run on this unpatched checkout."""
        with self._work_folder(name, gate, checkout, stop, require_sandbox) as folder:
            return self._make_ready(name, folder, workspace_digest, {}, None)

    def run(
        self,
        name: str,
        gate: Gate,
        checkout: Path,
        workspace_digest: str,
        changed: Sequence[str],
        stop: threading.Event,
        *,
        require_sandbox: bool,
        unpatched: Callable[[], AbstractContextManager[Path]],
    ) -> GateRun:
        """Raises GateUnavailable when stopped, and for a fault that no patch can have caused."""
        hosts = None
        if changed and gate.setup and (sandbox := sandbox_for(name, gate, required=require_sandbox)):
            # Patched code gets only the hosts that the unpatched set-up reached, so that must run here.
            if not (inputs := self._setups.unpatched(self._key(gate, workspace_digest, sandbox))):
                with unpatched() as original:
                    inputs = self.prepare(name, gate, original, workspace_digest, stop, require_sandbox=True)
            hosts = inputs.hosts if inputs else []
        with self._work_folder(name, gate, checkout, stop, require_sandbox) as folder:
            try:
                self._make_ready(name, folder, workspace_digest, fingerprints(checkout, changed), hosts)
            except _Unready as unready:
                if not unready.by_patch:
                    raise
                output = f"With the patches applied, {unready.cause}.\n{unready.run.output}"
                return unready.run.model_copy(update={"output": output})
            return folder.run_command()

    @contextmanager
    def _work_folder(
        self, name: str, gate: Gate, checkout: Path, stop: threading.Event, require_sandbox: bool
    ) -> Iterator[WorkFolder]:
        sandbox = sandbox_for(name, gate, required=require_sandbox)
        mounted = sandbox and sandbox.has_mounts
        try:
            with ExitStack() as stack:
                scratch = stack.enter_context(self._setups.scratch())
                work, tmp = scratch / "work", scratch / "tmp"
                tmp.mkdir()
                if not mounted:
                    tmp = stack.enter_context(short_folder())
                if not mounted and gate.setup:
                    work = stack.enter_context(self._fixed_folder(gate, stop))
                (work / "home").mkdir(parents=True)
                copy_tree(checkout, work / "workspace", stop)
                yield WorkFolder(gate, work, tmp, sandbox, self._settings.sandbox, stop)
        except _Unready as unready:
            output = f"\n{unready.run.output.strip()}".rstrip()
            raise GateUnavailable(
                f"Gate {name!r} cannot run: {unready.cause}. {unready.fix}{output}"
            ) from None
        except Stopped:
            raise GateUnavailable(f"Gate {name!r} was stopped.") from None
        except OSError as error:
            raise GateUnavailable(
                f"Gate {name!r} cannot run: {error}. "
                f"Check that the worker can write to {self._cache_dir} and that its disk has room."
            ) from error

    @contextmanager
    def _fixed_folder(self, gate: Gate, stop: threading.Event) -> Iterator[Path]:
        """Stands in for a mount point: paths that a set-up stored lead to this run's files."""
        with self._setups.turn(_key_of(gate.setup, gate.cwd), stop) as folder:
            self._setups.discard(folder / "work")
            try:
                yield folder / "work"
            finally:
                self._setups.discard(folder / "work")

    def _key(self, gate: Gate, digest: str, sandbox: Sandbox | None) -> str:
        passed = [os.environ.get(variable) for variable in ("PATH", *gate.pass_env)]
        confinement = sandbox and (sandbox.name, self._settings.sandbox.allow_hosts)
        return _key_of(gate.model_dump_json(), passed, digest, confinement)

    def _make_ready(
        self, name: str, folder: WorkFolder, digest: str, patched: dict[str, str], hosts: list[str] | None
    ) -> Inputs | None:
        gate = folder.gate
        if not (folder.checkout / gate.cwd).is_dir():
            nothing = GateRun(passed=False, sandboxed=folder.sandbox is not None)
            cause = f"the workspace has no folder {gate.cwd!r}"
            raise _Unready(cause, f"Correct gates.{name}.cwd.", nothing, by_patch=bool(patched))
        inputs = self._set_up(name, folder, digest, patched, hosts) if gate.setup else None
        if not (search := folder.finds_command()).passed:
            program = gate.command[0]
            in_checkout = os.sep in program and not program.startswith(os.sep)
            raise _Unready(
                f"{program!r} was not found, or is not executable",
                f"Install it on the worker or in gates.{name}.setup, or correct gates.{name}.command.",
                search,
                by_patch=bool(patched and (in_checkout or (inputs and inputs.depend_on(gate, patched)))),
            )
        return inputs

    def _set_up(
        self, name: str, folder: WorkFolder, digest: str, patched: dict[str, str], hosts: list[str] | None
    ) -> Inputs:
        gate, setups, stop = folder.gate, self._setups, folder.stop
        key = self._key(gate, digest, folder.sandbox)

        def restore() -> Inputs | None:
            return setups.restore(key, lambda inputs: inputs.hold_for(gate, patched), folder.work, stop)

        if cached := restore():
            return cached
        with setups.turn(f"set-up-{key[:2]}", stop):
            if cached := restore():
                return cached
            observed = Observation(folder.work, stop)
            result, reached = folder.set_up(reach_of(self._settings, only=hosts))
            inputs = observed.finish(patched, reached)
            if result.passed:
                if folder.sandbox or not installs_outside(gate, observed.outputs):
                    setups.keep(key, observed, inputs, stop)
                return inputs
        ending = "did not finish" if result.exit_code is None else f"exited with {result.exit_code}"
        blameless = (
            inputs.saw_reads and ABSENT not in patched.values() and not inputs.depend_on(gate, patched)
        )
        raise _Unready(
            f"its set-up `{shlex.join(gate.setup)}` {ending}",
            f"Correct gates.{name}.setup: it must install into the checkout, has an empty HOME, "
            f"and gets a mirror's or a registry's variables only through gates.{name}.pass_env.",
            result,
            by_patch=bool(patched) and not blameless,
        )


def _key_of(*parts: object) -> str:
    return digest_of(ascii(parts))[-16:]
