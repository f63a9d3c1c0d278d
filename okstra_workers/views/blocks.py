"""The blocks of plain text that reports and typed output are made of. Each format escapes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup


@dataclass(frozen=True)
class Status:
    word: str
    tone: str = ""
    """The status whose colour it takes, where the word is not one of ours."""

    def __str__(self) -> str:
        return self.word.replace("_", " ")


@dataclass(frozen=True)
class Link:
    url: str
    """To the web."""


Cell = str | Status | Link


@dataclass(frozen=True)
class Heading:
    text: str
    status: Status | None = None


@dataclass(frozen=True)
class Text:
    text: str
    kind: Literal["note", "plain", "prose", "code", "patch"] = "note"


@dataclass(frozen=True)
class Items:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    figures: int = 0
    """How many columns at the end hold figures."""
    kind: Literal["", "records", "findings"] = ""
    """Those of typed output have long cells, which a narrow screen stacks."""


@dataclass(frozen=True)
class Figure:
    html: Markup
    table: Table
    """For a format that cannot draw."""


Block = Heading | Text | Items | Table | Figure
