"""One model call: its folder, its prompt, and what the worker finds afterwards."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from okstra_workers.config.masking import masked_work
from okstra_workers.config.settings import ModelSettings, Settings
from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.records import Work
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checks import Changes, Findings
from okstra_workers.model.codes import ANSWERS, ErrorClass
from okstra_workers.model.errors import PatchConflict, WorkspaceUnavailable
from okstra_workers.model.pins import ModelPin, Setup
from okstra_workers.model.step import ReadText, Step
from okstra_workers.rules import prompts
from okstra_workers.rules.replies import checks_citations
from okstra_workers.rules.staffing import call_limits
from okstra_workers.runtimes import Call, pin_of, run_call, servers_for, tools_sentence
from okstra_workers.worker.assignment import Assignment, Done, Patience, failed
from okstra_workers.worker.citations import cited_in
from okstra_workers.workspace import Checkout, Workspaces

EMPTY = "empty"
"""Within each: the working folder of a call without tools."""


def _stamps(folder: Path) -> list[tuple[int, ...]]:
    facts = os.lstat(folder), os.lstat(f"{folder}/{EMPTY}")
    return [(fact.st_ino, fact.st_mode, fact.st_mtime_ns, fact.st_ctime_ns) for fact in facts]


class PrivateFolders:
    """One that a call left untouched serves the next: making and removing folders waits on the disk."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._idle: list[tuple[Path, list[tuple[int, ...]]]] = []

    @contextmanager
    def lend(self) -> Iterator[Path]:
        try:
            folder, stamps = self._idle.pop()
        except IndexError:
            folder = Path(tempfile.mkdtemp(dir=self._root))
            (folder / EMPTY).mkdir()
            for each in (folder, folder / EMPTY):
                os.utime(each, (0, 0))  # so that a change shows, however coarse the file system's clock
            stamps = _stamps(folder)
        try:
            yield folder
        finally:
            if _is_untouched(folder, stamps):
                self._idle.append((folder, stamps))
            else:
                shutil.rmtree(folder, ignore_errors=True)


def _is_untouched(folder: Path, stamps: list[tuple[int, ...]]) -> bool:
    try:
        return _stamps(folder) == stamps
    except OSError:
        return False


class ModelCalls:
    def __init__(
        self, moves: Moves, settings: Settings, workspaces: Workspaces, scratch: Path, patiently: Patience
    ) -> None:
        self._moves = moves
        self._settings = settings
        self._workspaces = workspaces
        self._folders = PrivateFolders(scratch)
        self._patiently = patiently

    def _model_for(self, step: Step, pin: ModelPin) -> ModelSettings | None:
        """None if this worker lacks one of the step's grants, which go with it to any model."""
        own = self._settings.models[pin.name]
        servers = servers_for(step.mcp_grants, self._settings.models.get(step.granted_to or "", own))
        pinned = {**pin.limits, "shell_commands": step.shell_commands, "mcp_servers": servers}
        return None if servers is None else own.model_copy(update=pinned | {"price": pin.price or own.price})

    def call(self, task: Assignment, pin: ModelPin) -> Done:
        setup, step = task.setup, task.step
        model = self._model_for(step, pin)
        if model is None:
            return failed(
                ErrorClass.BAD_INVOCATION,
                f"This worker's configuration does not grant {', '.join(step.mcp_grants)}. "
                f"Give it the same models.{step.granted_to}.mcp_servers as the others.",
            ), None
        unproven = (
            pin_of(pin.name, model).unproven.get(step.access)
            if step.shell_commands
            else pin.unproven.get(step.access)
        )
        if unproven and (self._settings.require_proven_isolation or setup.require_proven_isolation):
            return failed(
                ErrorClass.BAD_INVOCATION, f"require_proven_isolation is set, and {unproven}."
            ), None
        with ExitStack() as cleanup:
            private = cleanup.enter_context(self._folders.lend())

            @cache
            def checkout() -> Checkout:
                folder = self._workspaces.checkout(
                    task.workspace,
                    task.patch_texts(),
                    writable=step.access == "write",
                    attachments=setup.attachments,
                )
                return cleanup.enter_context(folder)

            cwd = checkout().path if step.access != "none" else private / EMPTY
            result = self._run(task, pin.name, model, cwd, private)
            findings = _inspect(task, result, checkout) if setup.workspace else None
        notices = [*result.notices, *([f"Model '{pin.name}': {unproven}."] if unproven else [])]
        return result.model_copy(update={"notices": notices}), findings

    def _run(self, task: Assignment, name: str, model: ModelSettings, cwd: Path, private: Path) -> CallResult:
        setup, step, work = task.setup, task.step, task.work
        prompt = _render(setup, work, model, task.read)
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
            budget_usd=task.monitor.spending.usd_left,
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


def _render(setup: Setup, work: Work, model: ModelSettings, read: ReadText) -> str:
    tools = tools_sentence(model, work.step.access)
    return masked_work(prompts.render(setup, work.step, work.inputs, tools, read))


def _inspect(task: Assignment, result: CallResult, checkout: Callable[[], Checkout]) -> Findings:
    step, files_read = task.step, result.files_read
    shown = [pin.path for pin in task.setup.attachments if pin.text]  # What the prompt held has been read.
    if shown and (files_read is not None or step.access == "none"):
        files_read = [*(files_read or []), *shown]
    if result.error_class and result.error_class not in ANSWERS:
        return Findings(files_read=files_read)
    try:
        root = checkout().path if step.access != "none" else None
        changes = checkout().changes() if root else None
        cited = cited_in(result.text, checkout, root) if checks_citations(task.setup, step) else []
    except (WorkspaceUnavailable, PatchConflict, OSError) as error:
        # The call is paid for, so its reply and usage are kept. Unchecked, it is refused.
        return Findings(
            files_read=files_read, changes=Changes(problems=[f"It could not be checked: {error}"])
        )
    if not task.setup.job.workspace:  # An attached log or diff names files that are not here.
        cited = [citation for citation in cited if citation.file_exists]
    return Findings(files_read=files_read, changes=changes, cited=cited)
