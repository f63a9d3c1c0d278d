"""What a report is made of. Every string is plain text, which each format escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup


@dataclass(frozen=True)
class Status:
    word: str

    def __str__(self) -> str:
        return self.word.replace("_", " ")


@dataclass(frozen=True)
class Heading:
    text: str
    status: Status | None = None


@dataclass(frozen=True)
class Text:
    text: str
    kind: Literal["note", "prose", "code", "patch"] = "note"


@dataclass(frozen=True)
class Items:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str | Status]]
    figures: int = 0
    """How many columns at the end hold figures."""


@dataclass(frozen=True)
class Figure:
    html: Markup
    table: Table
    """For a format that cannot draw."""


Block = Heading | Text | Items | Table | Figure


@dataclass(frozen=True)
class Report:
    title: str
    status: Status
    about: Sequence[str]
    outcome: str
    stats: dict[str, str]
    sections: dict[str, list[Block]]
