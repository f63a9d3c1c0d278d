"""Failures, grouped across runs."""

from datetime import datetime
from typing import Literal

from okstra_workers.model.base import Document

Source = Literal["attempt", "run", "audit"]
Cause = Literal["defect", "setup", "service", "work"]


class ErrorFacts(Document):
    """All that may leave the machine: each field is a count, a time or words of a fixed list."""

    signature: str
    source: Source
    code: str
    runtime: str | None = None
    cause: Cause
    pattern: str
    """The scrubbed message."""
    count: int
    runs: int
    first_seen: datetime
    last_seen: datetime


class ErrorGroup(ErrorFacts):
    message: str
    """The latest, with secrets masked."""
    last_run_id: str
    remedy: str

    def facts(self) -> ErrorFacts:
        return ErrorFacts(**{name: getattr(self, name) for name in ErrorFacts.model_fields})


class IssueDraft(Document):
    signature: str
    title: str
    body: str
    comment: str
    """What is sent instead, where the issue exists."""
    sighting: str
    """Stands in both texts, and changes only when the defect is seen again."""
    last_seen: datetime
