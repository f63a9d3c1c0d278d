"""Gates: configured commands that must exit 0 on a patched checkout."""

import os
import shlex
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.checks import GateRun
from okstra_workers.contracts.errors import GateUnavailable
from okstra_workers.contracts.settings import Gate
from okstra_workers.workspace.gate_files import Stopped, copy_tree
from okstra_workers.workspace.gate_inputs import ABSENT, Inputs, fingerprints
from okstra_workers.workspace.gate_room import Room
from okstra_workers.workspace.gate_setups import Observation, Setups
from okstra_workers.workspace.gate_tools import installs_outside
from okstra_workers.workspace.sandbox import NoSandbox, Sandbox, find_sandbox


class _Unready(Exception):
    """The command was never reached."""

    def __init__(self, cause: str, fix: str, run: GateRun, *, by_patch: bool) -> None:
        self.cause, self.fix, self.run, self.by_patch = cause, fix, run, by_patch


_WHY = "require_proven_isolation asks for one, and so does a remote job without api.allow_unsandboxed_gates."


class Gates:
    """For any number of threads; processes may share the cache. A gate runs on a copy of its checkout."""

    def __init__(self, cache_dir: Path, hidden: Sequence[Path] = ()) -> None:
        self._cache_dir = cache_dir
        self._hidden = [*hidden, cache_dir]
        self._setups = Setups(cache_dir)
        self._sandbox: Sandbox | None = None

    def prepare(
        self,
        name: str,
        gate: Gate,
        checkout: Path,
        workspace_digest: str,
        stop: threading.Event,
        *,
        require_sandbox: bool,
    ) -> None:
        """Raises GateUnavailable unless the gate could run on this unpatched checkout."""
        with self._room(name, gate, checkout, stop, require_sandbox) as room:
            self._make_ready(name, room, workspace_digest, {})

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
    ) -> GateRun:
        """Raises GateUnavailable when stopped, and for a fault that no patch can have caused."""
        with self._room(name, gate, checkout, stop, require_sandbox) as room:
            try:
                self._make_ready(name, room, workspace_digest, fingerprints(checkout, changed))
            except _Unready as unready:
                if not unready.by_patch:
                    raise
                output = f"With the patches applied, {unready.cause}.\n{unready.run.output}"
                return unready.run.model_copy(update={"output": output})
            return room.run_command()

    @contextmanager
    def _room(
        self, name: str, gate: Gate, checkout: Path, stop: threading.Event, require_sandbox: bool
    ) -> Iterator[Room]:
        sandbox = self._sandbox_for(name, gate, require_sandbox)
        try:
            with ExitStack() as stack:
                scratch = stack.enter_context(self._setups.scratch())
                work, tmp = scratch / "work", scratch / "tmp"
                tmp.mkdir()
                if not sandbox:  # A socket's path must be short.
                    tmp = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
                if not sandbox and gate.setup:
                    work = stack.enter_context(self._fixed_folder(gate, stop))
                (work / "home").mkdir(parents=True)
                copy_tree(checkout, work / "workspace", stop)
                yield Room(gate, work, tmp, sandbox, stop)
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
        """Stands in for the sandbox's mount point: paths that a set-up stored lead to this run's files."""
        with self._setups.turn(_key_of(gate.setup, gate.cwd), stop) as folder:
            self._setups.discard(folder / "work")
            try:
                yield folder / "work"
            finally:
                self._setups.discard(folder / "work")

    def _sandbox_for(self, name: str, gate: Gate, required: bool) -> Sandbox | None:
        if gate.sandbox is False:
            if required:
                raise GateUnavailable(
                    f"Gate {name!r} has sandbox = false, but this run needs a sandbox. Remove it. {_WHY}"
                )
            return None
        try:
            self._sandbox = self._sandbox or find_sandbox(self._hidden)
        except NoSandbox as lack:
            if required or gate.sandbox:
                why = f" {_WHY}" if required else ""
                raise GateUnavailable(f"Gate {name!r} must run in a sandbox, but {lack}{why}") from None
        return self._sandbox

    def _make_ready(self, name: str, room: Room, digest: str, patched: dict[str, str]) -> None:
        gate = room.gate
        if not (room.checkout / gate.cwd).is_dir():
            nothing = GateRun(passed=False, sandboxed=room.sandbox is not None)
            cause = f"the workspace has no folder {gate.cwd!r}"
            raise _Unready(cause, f"Correct gates.{name}.cwd.", nothing, by_patch=bool(patched))
        inputs = self._set_up(name, room, digest, patched) if gate.setup else None
        if not (search := room.finds_command()).passed:
            program = gate.command[0]
            in_checkout = os.sep in program and not program.startswith(os.sep)
            raise _Unready(
                f"{program!r} was not found, or is not executable",
                f"Install it on the worker or in gates.{name}.setup, or correct gates.{name}.command.",
                search,
                by_patch=bool(patched and (in_checkout or (inputs and inputs.depend_on(gate, patched)))),
            )

    def _set_up(self, name: str, room: Room, digest: str, patched: dict[str, str]) -> Inputs:
        gate, setups, stop = room.gate, self._setups, room.stop
        passed = [os.environ.get(variable) for variable in ("PATH", *gate.pass_env)]
        key = _key_of(gate.model_dump_json(), passed, digest, room.sandbox is None)

        def restore() -> Inputs | None:
            return setups.restore(key, lambda inputs: inputs.hold_for(gate, patched), room.work, stop)

        if cached := restore():
            return cached
        with setups.turn(f"set-up-{key[:2]}", stop):
            if cached := restore():
                return cached
            observed = Observation(room.work, stop)
            result = room.set_up()
            inputs = observed.finish(patched)
            if result.passed:
                if room.sandbox or not installs_outside(gate, observed.outputs):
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
