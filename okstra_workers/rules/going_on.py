"""Which earlier work an attempt goes on from."""

from dataclasses import dataclass

from okstra_workers.model.checkpoints import Checkpoint
from okstra_workers.model.step import Tries
from okstra_workers.rules.model_step import ModelStep


@dataclass(frozen=True)
class Start:
    """The worker leaves out what is damaged, what the audit forbids, and another runtime's conversation."""

    attempt: str | None = None
    patch: str | None = None
    upstream: list[str] | None = None
    """The patches that `patch` was made on. None stands for the step's own."""
    conversation: str | None = None


def start_of(step: ModelStep, step_id: str, checkpoint: Checkpoint | None, tries: Tries) -> Start:
    if not checkpoint or checkpoint.step != step_id:
        return Start(patch=step.kept_patch)
    return Start(checkpoint.attempt, checkpoint.patch, checkpoint.upstream, checkpoint.conversation)
