"""What a planner may ask a person, and how it was settled."""

from typing import Literal

from okstra_workers.contracts.base import Document


class Option(Document):
    answer: str
    rationale: str
    scope_effect: str
    added_work: str
    changes_direction: bool
    recommended: bool = False


class Clarification(Document):
    id: str
    question: str
    options: list[Option] = []
    """Two or more, one of them recommended. None asks for a fact in free text."""


class Decision(Document):
    id: str
    question: str
    answer: str | None
    how: Literal["answered", "assumed", "unanswered"]
