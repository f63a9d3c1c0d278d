"""Doing one claimed step on this machine."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar

from okstra_workers.contracts.calls import CallResult
from okstra_workers.contracts.checks import Changes, Collision, Findings
from okstra_workers.contracts.codes import ErrorClass
from okstra_workers.contracts.errors import GateUnavailable, PatchConflict, Unreachable, WorkspaceUnavailable
from okstra_workers.contracts.pins import ModelPin, Setup, WorkspacePin
from okstra_workers.contracts.settings import ModelSettings, Settings
from okstra_workers.contracts.steps import PatchRef, Step
from okstra_workers.engine.inspection import cited_in
from okstra_workers.engine.runs import setup_of
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Report, Ticket, Work
from okstra_workers.pipeline import prompts
from okstra_workers.pipeline.failures import ANSWERS
from okstra_workers.pipeline.replies import checks_citations
from okstra_workers.pipeline.run import patches_of
from okstra_workers.pipeline.staffing import call_limits
from okstra_workers.runtimes import Call, CallMonitor, pin_of, run_call, tools_sentence
from okstra_workers.workspace import Checkout, Workspaces
from okstra_workers.workspace.gates import Gates

log = logging.getLogger(__name__)
Value = TypeVar("Value")


class Patience(Protocol):
    def __call__(self, action: Callable[[], Value]) -> Value:
        """Repeat `action` through an outage of Redis."""


@dataclass(frozen=True)
class _Task:
    ticket: Ticket
    work: Work
    setup: Setup
    monitor: CallMonitor

    @property
    def step(self) -> Step:
        return self.work.step

    @property
    def patches(self) -> list[PatchRef]:
        return self.step.candidate.patches if self.step.candidate else patches_of(self.work.inputs)

    @property
    def workspace(self) -> WorkspacePin:
        assert self.setup.workspace, "the run has no workspace"
        return self.setup.workspace


_Done = tuple[CallResult, Findings | None]


def _failed(error_class: ErrorClass, message: object) -> CallResult:
    return CallResult(error_class=error_class, message=str(message))


class Performer:
    def __init__(
        self, ledger: Ledger, scope: str, settings: Settings, scratch: Path, patiently: Patience
    ) -> None:
        self._ledger = ledger
        self._moves = ledger.moves(scope)
        self._settings = settings
        self._scratch = scratch
        self._patiently = patiently
        self._workspaces = Workspaces(
            settings.state_dir / "workspaces",
            lambda digest: patiently(lambda: ledger.texts.chunk(digest)),
            settings.limits.max_workspace_mb,
        )
        self._gates = Gates(settings.state_dir / "gates", hidden=[settings.state_dir])

    def perform(self, ticket: Ticket, work: Work, monitor: CallMonitor) -> Report:
        findings = None
        try:
            result, findings = self._do(_Task(ticket, work, setup_of(work.state, self._read), monitor))
        except WorkspaceUnavailable as error:
            result = _failed(ErrorClass.WORKSPACE_UNAVAILABLE, error)
        except Unreachable:
            raise
        except Exception as error:  # a full disk, say: another worker may do better
            log.exception("Attempt %s could not be made", ticket.attempt)
            result = _failed(ErrorClass.CRASHED, f"The worker failed: {error!r}")
        return Report(ticket=ticket, result=result, findings=findings)

    def close(self) -> None:
        self._workspaces.close()

    def _do(self, task: _Task) -> _Done:
        try:
            if task.ticket.model:
                return self._call(task, task.setup.models[task.ticket.model])
            if task.step.gate:
                return self._gate(task, task.step.gate)
            if task.step.stage == "combine":
                return CallResult(), Findings(
                    changes=self._workspaces.combine(task.workspace, self._texts(task))
                )
        except PatchConflict as conflict:
            names = [patch.packet_id for patch in task.patches]
            collision = Collision(
                later=names[conflict.later],
                touching=[names[index] for index in conflict.earlier],
                before=names[: conflict.later],
                paths=conflict.paths,
            )
            return _failed(ErrorClass.PATCH_CONFLICT, conflict), Findings(collision=collision)
        assert task.setup.job.workspace
        return CallResult(text=self._workspaces.pin_ref(task.setup.job.workspace).model_dump_json()), None

    def _read(self, digest: str) -> str:
        return self._patiently(lambda: self._ledger.texts.read(digest))

    def _texts(self, task: _Task) -> list[str]:
        return [self._read(patch.digest) for patch in task.patches]

    def _gate(self, task: _Task, name: str) -> _Done:
        gate, stop, ran = self._settings.gates[name], task.monitor.stopping, None
        strict = self._settings.require_proven_isolation or task.setup.require_proven_isolation
        changed = sorted({path for patch in task.patches for path in patch.paths})
        try:
            with self._workspaces.checkout(task.workspace, self._texts(task)) as checkout:
                where = (name, gate, checkout.path, task.workspace.digest)
                if task.step.stage == "setup":
                    self._gates.prepare(*where, stop, require_sandbox=strict)
                else:
                    ran = self._gates.run(*where, changed, stop, require_sandbox=strict)
        except GateUnavailable as error:
            if not stop.is_set():
                return _failed(ErrorClass.GATE_UNAVAILABLE, error), None
        if stop.is_set():
            return _failed(ErrorClass.CANCELLED, "The gate was stopped."), None
        unconfined = f"Gate '{name}' ran without a sandbox, with all the rights of the worker's user."
        return CallResult(notices=[unconfined] if ran and not ran.sandboxed else []), Findings(gate=ran)

    def _call(self, task: _Task, pin: ModelPin) -> _Done:
        setup, step = task.setup, task.step
        # A grant travels with its step, to the lead or a fallback too.
        pinned = {**pin.limits, "shell_commands": step.shell_commands}
        own = self._settings.models[pin.name]
        model = own.model_copy(update=pinned | {"price": pin.price or own.price})
        unproven = (
            pin_of(pin.name, model).unproven.get(step.access)
            if step.shell_commands
            else pin.unproven.get(step.access)
        )
        if unproven and (self._settings.require_proven_isolation or setup.require_proven_isolation):
            return _failed(
                ErrorClass.BAD_INVOCATION, f"require_proven_isolation is set, and {unproven}."
            ), None
        with ExitStack() as cleanup:
            private = Path(
                cleanup.enter_context(TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True))
            )

            @cache
            def checkout() -> Checkout:
                folder = self._workspaces.checkout(
                    task.workspace, self._texts(task), writable=step.access == "write"
                )
                return cleanup.enter_context(folder)

            cwd = checkout().path if step.access != "none" else private / "empty"
            cwd.mkdir(exist_ok=True)
            result = self._run(task, pin.name, model, cwd, private)
            findings = _inspect(task, result, checkout) if setup.workspace else None
        notices = [*result.notices, *([f"Model '{pin.name}': {unproven}."] if unproven else [])]
        return result.model_copy(update={"notices": notices}), findings

    def _run(self, task: _Task, name: str, model: ModelSettings, cwd: Path, private: Path) -> CallResult:
        setup, step, work = task.setup, task.step, task.work
        prompt = prompts.render(setup, step, work.inputs, tools_sentence(model, step.access), self._read)
        if not self._patiently(lambda: self._moves.record_prompt(task.ticket, prompt)):
            task.monitor.stop()
        call = Call(
            model_name=name,
            model=model,
            limits=call_limits(setup, name),
            stall_factor=2**work.tries.stalled,
            prompt=prompt,
            access=step.access,
            cwd=cwd,
            scratch=private,
            schema=prompts.reply_schema(setup, step),
            run_id=work.run_id,
            packet_id=step.packet.packet_id if step.packet else "",
            stage=step.stage,
            mode=step.mode,
            round=step.round,
        )
        result = run_call(call, task.monitor)
        # A reply that ignored the schema option may still hold the object. The rules will look.
        if result.error_class == ErrorClass.BAD_STRUCTURED_OUTPUT and result.text.strip():
            return result.model_copy(update={"error_class": None, "message": ""})
        return result


def _inspect(task: _Task, result: CallResult, checkout: Callable[[], Checkout]) -> Findings:
    step = task.step
    if result.error_class and result.error_class not in ANSWERS:
        return Findings(files_read=result.files_read)
    try:
        root = checkout().path if step.access != "none" else None
        changes = checkout().changes() if root else None
        cited = cited_in(result.text, checkout, root) if checks_citations(task.setup, step) else []
    except (WorkspaceUnavailable, PatchConflict, OSError) as error:
        # The call is paid for, so its reply and usage are kept. Unchecked, it is refused.
        return Findings(
            files_read=result.files_read, changes=Changes(problems=[f"It could not be checked: {error}"])
        )
    return Findings(files_read=result.files_read, changes=changes, cited=cited)
