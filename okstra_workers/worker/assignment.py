"""A claimed step, with all that a worker needs to do it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from okstra_workers.config.settings import Settings
from okstra_workers.ledger.moves import Moves
from okstra_workers.ledger.records import Ticket, Work
from okstra_workers.model.calls import CallResult
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.pins import Setup, WorkspacePin
from okstra_workers.model.step import PatchRef, ReadText
from okstra_workers.runtimes import CallMonitor
from okstra_workers.worker.call_folders import CallFolders
from okstra_workers.workspace import Workspaces

Value = TypeVar("Value")


class Retrying(Protocol):
    def __call__(self, action: Callable[[], Value]) -> Value:
        """Repeat `action` until Redis answers."""


@dataclass(frozen=True)
class Assignment:
    ticket: Ticket
    work: Work
    setup: Setup
    monitor: CallMonitor
    settings: Settings
    workspaces: Workspaces
    folders: CallFolders
    moves: Moves
    read: ReadText
    retrying: Retrying

    @property
    def patches(self) -> list[PatchRef]:
        return self.work.step.patches(self.work.inputs)

    def patch_texts(self) -> list[str]:
        return [self.read(patch.digest) for patch in self.patches]

    @property
    def workspace(self) -> WorkspacePin:
        assert self.setup.workspace, "the run has no workspace"
        return self.setup.workspace


def failed(error_class: ErrorClass, message: object) -> CallResult:
    return CallResult(error_class=error_class, message=str(message))
