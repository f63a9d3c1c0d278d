"""How pure code asks for a check whose cost a model's or a user's text decides."""

from collections.abc import Callable
from mmap import mmap
from typing import Any, Protocol, TypeVar

Answer = TypeVar("Answer")

SLATE_BYTES = 512
slate: bytearray | mmap = bytearray(SLATE_BYTES)
"""A checker shares it with the process that asked, which can still read it once the checker is dead."""


class Overrun(Exception):
    """The check used up its processor time or its memory, and so says nothing about the text."""

    def __init__(self, subject: str) -> None:
        super().__init__(subject)
        self.subject = subject
        """What it last said that it was busy with, if anything."""


class Bounded(Protocol):
    def __call__(self, seconds: float, check: Callable[..., Answer], /, *given: Any) -> Answer:
        """Gives or raises what `check(*given)` does. Raises Overrun after `seconds` of processor time."""


def unbounded(seconds: float, check: Callable[..., Answer], /, *given: Any) -> Answer:
    """For texts that are the caller's own."""
    return check(*given)


def busy_with(subject: str) -> None:
    """Names what is to blame if the check is stopped now."""
    note = subject[:SLATE_BYTES].encode(errors="replace")[: SLATE_BYTES - 1] + b"\0"
    slate[: len(note)] = note
