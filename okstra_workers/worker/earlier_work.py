"""Giving a call the work that it goes on from. What cannot be had is left out, with a notice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError

from okstra_workers.config.settings import ModelSettings
from okstra_workers.ledger.texts import MissingText
from okstra_workers.model.checkpoints import Carried, Conversation
from okstra_workers.rules.audit import forbidden_paths
from okstra_workers.rules.going_on import Start, start_of
from okstra_workers.rules.model_step import ModelStep
from okstra_workers.rules.surroundings import GoingOn
from okstra_workers.worker.assignment import Assignment
from okstra_workers.worker.conversations import can_take, joined
from okstra_workers.workspace.capture import WritableCheckout
from okstra_workers.workspace.restoring import CannotRestore, Restored, restore


@dataclass(frozen=True)
class Earlier:
    attempt: str | None = None
    files: Restored = field(default_factory=Restored)
    conversation: Conversation | None = None
    record: Mapping[str, bytes] = field(default_factory=dict)
    """The conversation's files."""
    notices: Sequence[str] = ()

    @property
    def carried(self) -> Carried | None:
        return "conversation" if self.conversation else "files" if self.files.patch else None

    @property
    def left_out(self) -> list[str]:
        return sorted({*self.files.taken_out, *(self.conversation.left_out if self.conversation else ())})

    def for_the_prompt(self, folder: str | None) -> GoingOn:
        """A call without tools has no folder to speak of."""
        has_moved = bool(folder and self.conversation and self.conversation.folder != folder)
        return GoingOn(self.conversation, self.files.paths, self.left_out, self.files.unmerged, has_moved)


def earlier_work(
    task: Assignment, step: ModelStep, name: str, model: ModelSettings, checkout: WritableCheckout | None
) -> Earlier:
    """Its files go into the `checkout`."""
    work = task.work
    start = start_of(step, work.step_id, work.checkpoint, work.tries)
    try:
        files = _restore(task, step, start, checkout) if checkout else Restored()
    except (MissingText, CannotRestore):
        # A conversation without its files would take changes for made that are not there.
        return Earlier(
            notices=[f"{step.title} started afresh: the patch of its checkpoint is lost or damaged."]
        )
    alone = partial(Earlier, start.attempt if files.patch else None, files)
    if not start.conversation:
        return alone()
    try:
        conversation = Conversation.model_validate_json(task.read(start.conversation))
        if not can_take(conversation, name, model):
            return alone()
        return Earlier(start.attempt, files, conversation, joined(conversation, task.chunk))
    except (MissingText, ValidationError):
        how = "went on from its files alone" if files.patch else "started afresh"
        return alone(notices=[f"{step.title} {how}: its conversation has expired, or is damaged."])


def _restore(task: Assignment, step: ModelStep, start: Start, checkout: WritableCheckout) -> Restored:
    if not start.patch:
        return Restored()
    made_on = None
    if start.upstream is not None and start.upstream != [patch.digest for patch in task.patches]:
        made_on = list(map(task.read, start.upstream))

    def forbidden(paths: Sequence[str]) -> set[str]:
        return {*forbidden_paths(task.setup.job, step.packet, paths), *start.without}

    return restore(checkout, task.read(start.patch), made_on, forbidden)
