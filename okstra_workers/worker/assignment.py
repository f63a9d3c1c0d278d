"""A claimed step, with what a worker has for it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from okstra_workers.config.masking import masked
from okstra_workers.config.settings import Settings
from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.records import Report, Ticket, Work
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checks import Findings
from okstra_workers.model.errors import MachineFault, Unreachable
from okstra_workers.model.pins import Setup, WorkspacePin
from okstra_workers.model.step import PatchRef, ReadText
from okstra_workers.rules import prompts
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.views.transcript import action_line
from okstra_workers.worker.custody import Custody
from okstra_workers.worker.disk_watch import DiskWatch
from okstra_workers.worker.outages import Outages
from okstra_workers.worker.reports import masked_report
from okstra_workers.worker.scratch import Scratch
from okstra_workers.worker.workbench import Workbench
from okstra_workers.workspace.checkouts import Workspaces


@dataclass(frozen=True)
class Assignment:
    ticket: Ticket
    work: Work
    setup: Setup
    custody: Custody
    settings: Settings
    workspaces: Workspaces
    scratch: Scratch
    moves: Moves
    read: ReadText
    chunk: Callable[[str], bytes]
    outages: Outages
    disks: DiskWatch

    @property
    def monitor(self) -> CallMonitor:
        return self.custody.monitor

    def keep(self, result: CallResult, findings: Findings | None, unchecked_in: str | None = None) -> None:
        draft = Report(ticket=self.ticket, result=result, findings=findings, unchecked_in=unchecked_in)
        self.custody.keep(masked_report(draft))

    def show_command(self, line: str) -> None:
        """As the latest action of a step that calls no model."""
        with suppress(Unreachable):
            self.moves.show(self.ticket, action_line("ran", masked(line)))

    def require_sound_disks(self, output: str) -> None:
        """For a command that has failed with that output. Raises MachineFault if a disk may be why."""
        if not self.monitor.stopping.is_set() and (cause := self.disks.blame(self.custody.began, output)):
            raise MachineFault(cause)

    @property
    def patches(self) -> list[PatchRef]:
        return self.work.step.patches(self.work.inputs)

    def patch_texts(self) -> list[str]:
        return [self.read(patch.digest) for patch in self.patches]

    @property
    def workspace(self) -> WorkspacePin:
        assert self.setup.workspace, "the run has no workspace"
        return self.setup.workspace

    @cached_property
    def workbench(self) -> Workbench:
        patched = {path for patch in self.patches for path in patch.paths}
        step, stop = self.work.step, self.monitor.stopping
        handed = prompts.files_for(step, self.work.inputs, self.read) if isinstance(step, ModelStep) else {}
        return Workbench(self.setup, self.settings, self.workspaces, self.patch_texts, patched, stop, handed)
