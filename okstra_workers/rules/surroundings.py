"""What a worker finds around a call, for its prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from okstra_workers.model.checkpoints import Conversation, Instruction

MAX_SHOWN_DIFF_BYTES = 256 * 1024


class Skill(NamedTuple):
    name: str
    description: str
    path: str


@dataclass(frozen=True)
class Conventions:
    texts: Mapping[str, str] = field(default_factory=dict)
    """By path."""
    further: Sequence[str] = ()
    """The paths of those for which the prompt has no room."""
    skills: Sequence[Skill] = ()


@dataclass(frozen=True)
class GoingOn:
    """The earlier work that a call has really been given."""

    conversation: Conversation | None = None
    """With one, the prompt is its next message."""
    paths: Sequence[str] = ()
    """The earlier changes that are in the working directory."""
    taken_out: Sequence[str] = ()
    """Those that are not: the audit forbids them, or no patch can hold them."""
    unmerged: str = ""
    """The part of the earlier patch that conflicts with the files as they are now."""
    has_moved: bool = False
    """Whether the conversation knows the working directory by another path."""


@dataclass(frozen=True)
class Surroundings:
    conventions: Conventions = field(default_factory=Conventions)
    diff: str | None = None
    """From the job's base."""
    changed: Sequence[str] = ()
    environment: str = ""
    """How the shell's environment was prepared."""
    folder: str = ""
    """The working directory."""
    step_id: str = ""
    going_on: GoingOn = field(default_factory=GoingOn)
    told: Sequence[Instruction] = ()
    """All the run's instructions, oldest first."""

    @property
    def shows_diff(self) -> bool:
        return self.diff is not None and len(self.diff.encode()) <= MAX_SHOWN_DIFF_BYTES
