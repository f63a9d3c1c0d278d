"""A claimed step with all that a worker needs to do it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from okstra_workers.ledger.records import Claim, Ticket, Work
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checks import Findings
from okstra_workers.model.codes import ErrorClass
from okstra_workers.model.pins import Setup, WorkspacePin
from okstra_workers.model.step import PatchRef, ReadText, Step
from okstra_workers.rules.run import patches_of
from okstra_workers.runtimes import CallMonitor

Value = TypeVar("Value")


class Patience(Protocol):
    def __call__(self, action: Callable[[], Value]) -> Value:
        """Repeat `action` through an outage of Redis."""


@dataclass(frozen=True)
class Assignment:
    claim: Claim
    setup: Setup
    monitor: CallMonitor
    read: ReadText

    @property
    def ticket(self) -> Ticket:
        return self.claim.ticket

    @property
    def work(self) -> Work:
        return self.claim.work

    @property
    def step(self) -> Step:
        return self.work.step

    @property
    def patches(self) -> list[PatchRef]:
        return self.step.candidate.patches if self.step.candidate else patches_of(self.work.inputs)

    def patch_texts(self) -> list[str]:
        return [self.read(patch.digest) for patch in self.patches]

    @property
    def workspace(self) -> WorkspacePin:
        assert self.setup.workspace, "the run has no workspace"
        return self.setup.workspace


Done = tuple[CallResult, Findings | None]


def failed(error_class: ErrorClass, message: object) -> CallResult:
    return CallResult(error_class=error_class, message=str(message))
