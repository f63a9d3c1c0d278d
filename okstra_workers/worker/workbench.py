"""What a run's steps work in, on this worker: their set-ups, their gates, and a call's checkout and shell."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import Gate, Settings
from okstra_workers.gates.running import (
    Definition,
    Gates,
    explained,
    sandbox_for_lines,
    unusable,
    with_output,
)
from okstra_workers.model.checks import Trial
from okstra_workers.model.job import checks_of
from okstra_workers.model.pins import BASE_DIFF, Setup, WorkspacePin
from okstra_workers.rules.surroundings import Conventions, Surroundings
from okstra_workers.sandbox.proof import NoSandbox, find_sandbox
from okstra_workers.sandbox.shell import Shell
from okstra_workers.workspace.capture import WritableCheckout
from okstra_workers.workspace.checkouts import Checkout, Workspaces
from okstra_workers.workspace.comparison import Comparison
from okstra_workers.workspace.conventions import conventions_in
from okstra_workers.workspace.environments.bench import Bench
from okstra_workers.workspace.environments.cache import Origin, Prepared, SetupFailed, Wanted, prepare
from okstra_workers.workspace.environments.recipes import of_gate, of_lines
from okstra_workers.workspace.trees import write_edits

_NOTICE_CHARACTERS = 1200


@dataclass
class Place:
    """Where a call with tools works."""

    checkout: Checkout
    shell: Shell | None = None
    environment: str = ""
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Workbench:
    """For one step. Its methods raise GateUnavailable, WorkspaceUnavailable and PatchConflict."""

    setup: Setup
    settings: Settings
    workspaces: Workspaces
    patch_texts: Callable[[], list[str]]
    patched_paths: Collection[str]
    stop: threading.Event
    handed: Mapping[str, bytes] = field(default_factory=dict)
    """Further files for a call's checkout."""
    shares_setups: bool = False
    """Whether a set-up of another past commit may serve. Never where a model sees the outcome."""

    @property
    def pin(self) -> WorkspacePin:
        assert self.setup.workspace, "the run has no workspace"
        return self.setup.workspace

    # Before any call.

    def try_environment(self) -> tuple[list[str], list[str], str]:
        """The projects whose chosen set-up is not known to fail, the notices, and the failures' output."""
        job, projects = self.setup.job, self.setup.projects
        try:
            sandbox = sandbox_for_lines() if job.setup or job.check else find_sandbox()
        except NoSandbox:
            return projects, [], ""  # A call may still find another worker, or says that it has no shell.
        prepared = self._gates.try_out(self._setups, sandbox, [self.gate(name) for name in checks_of(job)])
        if prepared.failures and self._is_contenders:
            raise unusable(prepared.failures[0])
        notices = [
            f"The environment is prepared with `{recipe.shown}`. {recipe.remedy}"
            for recipe in prepared.recipes
            if recipe.project
        ]
        failed = {failure.recipe.project for failure in prepared.failures}
        notices += map(_told, prepared.failures)
        output = "\n".join(failure.output for failure in prepared.failures)
        return [name for name in projects if name not in failed], notices, output

    def try_gate(self, name: str) -> None:
        gate = self.gate(name)
        self._gates.try_out(gate.setups, gate.sandbox, [gate])

    # Gates.

    def run_gate(self, name: str, patches: list[str]) -> Trial:
        """Once, on the workspace with these patches."""
        return replace(self._gates, origin=self._origin_with(lambda: patches, any(patches))).run(
            self.gate(name)
        )

    def gate(self, name: str) -> Definition:
        if line := checks_of(self.setup.job).get(name):
            return Definition.of_check(name, line, self._shared_settings, self._setups)
        strict = self.settings.require_proven_isolation or self.setup.require_proven_isolation
        strict = strict or self.setup.caller.needs_gate_sandbox
        return Definition.of_gate(name, self.settings.gates[name], self._setups, require_sandbox=strict)

    @property
    def _gates(self) -> Gates:
        return Gates(self.settings, self._origin, lambda: self.workspaces.withheld(self.pin), self.stop)

    @property
    def _origin(self) -> Origin:
        return self._origin_with(self.patch_texts, bool(self.patched_paths))

    def _origin_with(self, patches: Callable[[], list[str]], is_patched: bool) -> Origin:
        def checkout(patched: bool) -> AbstractContextManager[WritableCheckout]:
            return self.workspaces.writable_checkout(
                self.pin, patches() if patched else [], owner=self._owner
            )

        if not self.setup.is_of_the_past:
            return Origin(checkout, is_patched, self._owner)
        spec, past = self.setup.job.workspace, self.pin.digest if self._is_contenders else None
        later = Path(spec.path).resolve() if spec and spec.path else None
        return Origin(checkout, is_patched, self._owner, past, is_evaluated=True, later=later)

    @property
    def _is_contenders(self) -> bool:
        """Its set-ups worked when its task was proved, so a model must not be left without one."""
        return self.setup.is_of_the_past and not self.shares_setups

    @property
    def _owner(self) -> str:
        return self.setup.caller.owner

    @property
    def _confined_gates(self) -> dict[str, Gate]:
        named = ((name, self.settings.gates.get(name)) for name in self.setup.gates)
        return {name: gate for name, gate in named if gate and gate.sandbox}

    @property
    def _setups(self) -> Sequence[Wanted]:
        """The job's, or else the gates' own, or else those to choose."""
        if (lines := self.setup.job.setup) is not None:
            return [of_lines(lines)] if lines else []
        own = [of_gate(name, gate) for name, gate in self._confined_gates.items() if gate.setup]
        return own or self.setup.projects

    @property
    def _shared_settings(self) -> Gate:
        """For shells and checks: the gates' variables, which their tests need, but none with a secret."""
        env = {name: value for gate in self._confined_gates.values() for name, value in gate.env.items()}
        return Gate(command=[], env={name: value for name, value in env.items() if masked(value) == value})

    # Calls.

    @cached_property
    def comparison(self) -> Comparison | None:
        return (
            self.workspaces.comparison(self.pin, self._owner)
            if self.setup.workspace and self.pin.base
            else None
        )

    def surroundings(self, place: Place | None) -> Surroundings:
        found = Surroundings(self._conventions[0], environment=place.environment) if place else Surroundings()
        compared = self.comparison
        return replace(found, diff=compared.diff, changed=compared.changed) if compared else found

    @cached_property
    def _conventions(self) -> tuple[Conventions, dict[str, bytes]]:
        if not self.setup.job.conventions:
            return Conventions(), {}
        with self.workspaces.pinned(self.pin) as tree:
            return conventions_in(tree, self.patched_paths)

    def unchanged(self, cleanup: ExitStack) -> Checkout:
        """A checkout to look things up in."""
        where = self.workspaces.checkout(
            self.pin,
            self.patch_texts(),
            attachments=self.setup.attachments,
            given=self._given,
            owner=self._owner,
        )
        return cleanup.enter_context(where)

    def place(self, cleanup: ExitStack, *, writes: bool, with_shell: bool, loaded: Collection[str]) -> Place:
        """The CLI takes files with the `loaded` names for instructions, so a reader gets none of a patch."""
        sandbox, notices = None, []
        try:
            sandbox = find_sandbox() if with_shell else None
        except NoSandbox as lack:
            notices.append(f"The models have no shell, since {lack}")
        setups = self._setups if sandbox else []
        hidden = [path for path in self.patched_paths if "/" in path and path.rpartition("/")[2] in loaded]
        own = self._own(cleanup, [] if writes else hidden) if writes or setups or hidden else None
        checkout = own or self.unchanged(cleanup)
        told = [
            f"{path} is patched, and left out of your working directory." for path in hidden if not writes
        ]
        if not sandbox:
            return Place(checkout, None, " ".join(told), notices)
        with explained(self.settings):
            bench = cleanup.enter_context(
                Bench(checkout.path, sandbox, self.settings.sandbox, self.stop, self._origin.later)
            )
            prepared = (
                prepare(bench, own, self._origin, setups, self.settings) if own and setups else Prepared()
            )
            shell = bench.shell(self._shared_settings)
        for failure in prepared.failures:
            if not failure.by_patch and (self._is_contenders or not failure.recipe.project):
                raise unusable(failure)
        told += [
            f"The environment was prepared with `{each.shown}`, and is active." for each in prepared.recipes
        ]
        told += [f"The set-up {failure}." for failure in prepared.failures]
        return Place(checkout, shell, " ".join(told), list(map(_told, prepared.failures)))

    def _own(self, cleanup: ExitStack, without: Sequence[str]) -> WritableCheckout:
        patches, attached = self.patch_texts(), self.setup.attachments
        made = self.workspaces.writable_checkout(
            self.pin, patches, attachments=attached, given=self._given, owner=self._owner
        )
        checkout = cleanup.enter_context(made)
        if without:
            write_edits(checkout.path, dict.fromkeys(without))
            checkout.settle()
        return checkout

    @property
    def _given(self) -> Mapping[str, bytes]:
        diff = {BASE_DIFF: self.comparison.diff.encode()} if self.comparison else {}
        return {**self._conventions[1], **diff, **self.handed}


def _told(failure: SetupFailed) -> str:
    message = f"The chosen set-up {failure}, so the run goes on without it. {failure.recipe.remedy}"
    if failure.by_patch:
        message = f"With the patches applied, the set-up {failure}."
    return with_output(message, failure.run.output, _NOTICE_CHARACTERS)
