"""Gates: commands that must exit 0 on a patched checkout. They run on a bench like a call's."""

import re
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Self

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import Gate, Settings
from okstra_workers.gates.listening import run_with_reports
from okstra_workers.gates.programs import commands_in
from okstra_workers.gates.withheld import masker_of
from okstra_workers.model.checks import GateRun, Trial
from okstra_workers.model.errors import GateUnavailable
from okstra_workers.process.locks import Stopped
from okstra_workers.sandbox.policy import Sandbox
from okstra_workers.sandbox.proof import NoSandbox, find_sandbox
from okstra_workers.sandbox.shell import shell_program
from okstra_workers.workspace.environments.bench import Bench
from okstra_workers.workspace.environments.cache import Origin, Prepared, SetupFailed, Wanted, prepare
from okstra_workers.workspace.environments.recipes import of_gate
from okstra_workers.workspace.git_folder import leave_unlisted
from okstra_workers.workspace.trees import File, blocked_by, write_edits

AFTER_PATCHES = "With the patches applied, "
"""How the output begins where the command itself did not start."""
FORGO = "Or set sandbox = false on the gate, to run a model's code with all the rights of the worker's user."
_WHY = "require_proven_isolation asks for one, and so does a remote job without api.allow_unsandboxed_gates."
_FIND = 'case $1 in */*) test -f "$1" && test -x "$1";; *) command -v -- "$1";; esac'
_HANDLES_FAILURE = re.compile(
    r"""(^|[\s'"])! +[\w./]*(pytest|python|node|npm|npx|make|go|jest|vitest)|\$\?|\|\| *(true|:)"""
)
_MESSAGE_CHARACTERS = 1750
"""The ledger keeps 2,000, and the way to all of the output follows."""


class CannotStart(GateUnavailable):
    """With these files, a set-up fails or a program is missing. With others it may not."""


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


def sandbox_for_lines() -> Sandbox:
    """Raises GateUnavailable."""
    try:
        return find_sandbox()
    except NoSandbox as lack:
        raise GateUnavailable(f"A job's setup and check run only in a sandbox, but {lack}") from None


def with_output(message: str, output: str, room: int = _MESSAGE_CHARACTERS) -> str:
    """The end of the output is where the cause stands."""
    output, room = output.strip(), max(room - len(message), 1)
    if len(output) > room:
        output = f"[...]\n{output[-room:].partition(chr(10))[2] or output[-room:]}"
    return f"{message}\n{output}".rstrip()


@dataclass(frozen=True)
class Definition:
    """A configured gate, or a job's check."""

    name: str
    settings: Gate
    command: Sequence[str]
    line: str
    """Its command, as a shell would take it."""
    needs: Sequence[Sequence[str]]
    """The commands whose programs it needs."""
    remedy: str
    sandbox: Sandbox | None
    setups: Sequence[Wanted] = field(default_factory=list)

    @classmethod
    def of_gate(cls, name: str, gate: Gate, jobs: Sequence[Wanted], *, require_sandbox: bool) -> Self:
        """`jobs` are the job's set-ups, which serve a gate that has none. They are never run unconfined."""
        sandbox = sandbox_for(name, gate, required=require_sandbox)
        remedy = f"Install it on the worker or in gates.{name}.setup, or correct gates.{name}.command."
        setups = [of_gate(name, gate)] if gate.setup else jobs if sandbox else []
        return cls(
            name, gate, gate.command, shlex.join(gate.command), [gate.command[:1]], remedy, sandbox, setups
        )

    @classmethod
    def of_check(cls, name: str, line: str, settings: Gate, jobs: Sequence[Wanted]) -> Self:
        # Each line of a block must pass, as in a CI's script.
        command = [shell_program(), "-ec" if "\n" in line.strip() else "-c", line]
        remedy = "Install it with --setup or on the worker, or correct the check."
        return cls(name, settings, command, line, commands_in(line), remedy, sandbox_for_lines(), jobs)

    def missing_from(self, bench: Bench) -> tuple[str, GateRun] | None:
        """What keeps it from starting, with the run that showed that."""
        if not (bench.checkout / self.settings.cwd).is_dir():
            nothing = GateRun(passed=False, sandboxed=self.sandbox is not None)
            return (
                f"the workspace has no folder {self.settings.cwd!r}. Correct gates.{self.name}.cwd.",
                nothing,
            )
        for program, *arguments in self.needs:
            if not (
                search := bench.run(self.settings, [shell_program(), "-c", _FIND, "gate", program])
            ).passed:
                return f"{program!r} was not found, or is not executable. {self.remedy}", search
            if arguments[:2] == ["-m", "pytest"] and program.rpartition("/")[2].startswith("python"):
                probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('pytest'))"
                if not (search := bench.run(self.settings, [program, "-c", probe])).passed:
                    return f"{program!r} has no pytest. {self.remedy}", search
        return None


@dataclass(frozen=True)
class Gates:
    """For the files of one step. Its methods raise GateUnavailable when they are stopped."""

    settings: Settings
    origin: Origin
    withheld: Callable[[], Mapping[str, File]]
    stop: threading.Event

    def try_out(
        self, setups: Sequence[Wanted], sandbox: Sandbox | None, gates: Sequence[Definition]
    ) -> Prepared:
        """Raises GateUnavailable unless the stated set-ups work, and the gates could start after them."""
        with self._bench(setups, sandbox, patched=False) as (bench, prepared):
            for failure in prepared.failures:
                if not failure.recipe.project:
                    raise unusable(failure)
            for gate in gates:
                if missing := gate.missing_from(bench):
                    message = f"Gate {gate.name!r} cannot run: {missing[0]}"
                    for failure in prepared.failures[:1]:
                        message = with_output(f"{message} The chosen set-up {failure}:", failure.run.output)
                        raise CannotStart(message, failure.output)
                    raise CannotStart(message)
            return prepared

    def run(self, gate: Definition) -> Trial:
        """Raises GateUnavailable for a fault that no patch can have caused."""
        with self._bench(gate.setups, gate.sandbox, patched=True) as (bench, prepared):
            for failure in prepared.failures:
                if not failure.by_patch:
                    raise unusable(failure)
                return _after_patches(f"its set-up {failure}.", failure.run)
            if missing := gate.missing_from(bench):
                self.try_out(gate.setups, gate.sandbox, [gate])
                return _after_patches(*missing)
            withheld = self.withheld()
            given = {path: file for path, file in withheld.items() if _is_free(bench, path)}
            write_edits(bench.checkout, given)
            with suppress(FileNotFoundError):  # The worker has no git.
                leave_unlisted(bench.checkout, given)
            hide = masker_of(file.content for file in withheld.values()).log if withheld else str
            run = run_with_reports(bench, gate.settings, list(gate.command), lambda text: masked(hide(text)))
        return run.model_copy(update={"expects_failures": bool(_HANDLES_FAILURE.search(gate.line))})

    @contextmanager
    def _bench(
        self, setups: Sequence[Wanted], sandbox: Sandbox | None, *, patched: bool
    ) -> Iterator[tuple[Bench, Prepared]]:
        origin = self.origin if patched else replace(self.origin, is_patched=False)
        with (
            explained(self.settings),
            origin.checkout(patched) as checkout,
            Bench(checkout.path, sandbox, self.settings.sandbox, self.stop, origin.later) as bench,
        ):
            yield bench, prepare(bench, checkout, origin, setups, self.settings)


@contextmanager
def explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except Stopped:
        raise GateUnavailable("It was stopped.") from None
    except OSError as error:
        raise GateUnavailable(
            f"The environment could not be made: {error}. "
            f"Check that the worker can write to {settings.state_dir} and that its disk has room."
        ) from error


def unusable(failure: SetupFailed) -> CannotStart:
    message = with_output(f"The set-up {failure}. {failure.recipe.remedy}", failure.run.output)
    return CannotStart(message, failure.output)


def _after_patches(cause: str, run: GateRun) -> Trial:
    return Trial(**dict(run) | {"output": f"{AFTER_PATCHES}{cause}\n{run.output}"})


def _is_free(bench: Bench, path: str) -> bool:
    """Where a patch has made a file of that name, the gate must judge the patch's."""
    place = bench.checkout / path
    return not (blocked_by(bench.checkout, path) or place.is_symlink() or place.exists())
