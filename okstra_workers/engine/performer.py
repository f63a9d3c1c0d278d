"""Doing one claimed step on this machine."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar

from okstra_workers.contracts.calls import CallResult
from okstra_workers.contracts.codes import ErrorClass
from okstra_workers.contracts.errors import Unreachable, WorkspaceUnavailable
from okstra_workers.contracts.pins import ModelPin, Setup
from okstra_workers.contracts.settings import Settings
from okstra_workers.contracts.steps import Step
from okstra_workers.engine.runs import setup_of
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Report, Ticket, Work
from okstra_workers.pipeline import prompts
from okstra_workers.pipeline.staffing import call_limits
from okstra_workers.runtimes import Call, CallMonitor, run_call, tools_sentence
from okstra_workers.workspace import Workspaces

log = logging.getLogger(__name__)
Value = TypeVar("Value")


class Patience(Protocol):
    def __call__(self, action: Callable[[], Value]) -> Value:
        """Repeat `action` through an outage of Redis."""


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

    def perform(self, ticket: Ticket, work: Work, monitor: CallMonitor) -> Report:
        try:
            setup = setup_of(work.state, self._read)
            pin = setup.models[ticket.model] if ticket.model else None
            result = self._call(ticket, work, setup, pin, monitor) if pin else self._pin_workspace(setup)
        except WorkspaceUnavailable as error:
            result = CallResult(error_class=ErrorClass.WORKSPACE_UNAVAILABLE, message=str(error))
        except Unreachable:
            raise
        except Exception as error:  # a full disk, say: another worker may do better
            log.exception("Attempt %s could not be made", ticket.attempt)
            result = CallResult(error_class=ErrorClass.CRASHED, message=f"The worker failed: {error!r}")
        return Report(ticket=ticket, result=result)

    def _read(self, digest: str) -> str:
        return self._patiently(lambda: self._ledger.texts.read(digest))

    def _pin_workspace(self, setup: Setup) -> CallResult:
        assert setup.job.workspace
        return CallResult(text=self._workspaces.pin_ref(setup.job.workspace).model_dump_json())

    @contextmanager
    def _working_folder(self, setup: Setup, step: Step, private: Path) -> Iterator[Path]:
        if step.access != "none" and setup.workspace:
            with self._workspaces.checkout(setup.workspace) as checkout:
                yield checkout
        else:
            (private / "empty").mkdir()
            yield private / "empty"

    def _call(
        self, ticket: Ticket, work: Work, setup: Setup, pin: ModelPin, monitor: CallMonitor
    ) -> CallResult:
        step = work.step
        unproven = pin.unproven.get(step.access)
        if unproven and self._settings.require_proven_isolation:
            message = f"This worker has require_proven_isolation set. {unproven}"
            return CallResult(error_class=ErrorClass.BAD_INVOCATION, message=message)
        own = self._settings.models[pin.name]
        model = own.model_copy(update={**pin.limits, "price": pin.price or own.price})
        prompt = prompts.render(setup, step, work.inputs, tools_sentence(model, step.access), self._read)
        with (
            TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as private,
            self._working_folder(setup, step, Path(private)) as cwd,
        ):
            if not self._patiently(lambda: self._moves.record_prompt(ticket, prompt)):
                monitor.stop()
            call = Call(
                model_name=pin.name,
                model=model,
                limits=call_limits(setup, pin.name),
                stall_factor=2**work.tries.stalled,
                prompt=prompt,
                access=step.access,
                cwd=cwd,
                scratch=Path(private),
                schema=prompts.reply_schema(step),
                run_id=work.run_id,
                packet_id=step.packet.packet_id if step.packet else "",
                stage=step.stage,
                mode=step.mode,
                round=step.round,
            )
            result = run_call(call, monitor)
        notices = [*result.notices, *([f"Model '{pin.name}': {unproven}"] if unproven else [])]
        # A reply that ignored the schema option may still hold the object. The rules will look.
        if result.error_class == ErrorClass.BAD_STRUCTURED_OUTPUT and result.text.strip():
            result = result.model_copy(update={"error_class": None, "message": ""})
        return result.model_copy(update={"notices": notices})
