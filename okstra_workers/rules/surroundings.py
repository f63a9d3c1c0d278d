"""What a worker finds around a call, for its prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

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
class Surroundings:
    conventions: Conventions = field(default_factory=Conventions)
    diff: str | None = None
    """From the job's base."""
    changed: Sequence[str] = ()
    environment: str = ""
    """How the shell's environment was prepared."""

    @property
    def shows_diff(self) -> bool:
        return self.diff is not None and len(self.diff.encode()) <= MAX_SHOWN_DIFF_BYTES
