"""What is noted while a model's reply is read."""

from dataclasses import dataclass, field
from typing import Any

from okstra_workers.model.base import digest_of
from okstra_workers.rules.handoffs import Flaw


@dataclass
class Reading:
    """The makings of an outcome."""

    fields: dict[str, Any] = field(default_factory=dict)
    flaws: list[Flaw] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    dead_end: str | None = None
    """Why no other reply would fare better."""

    def keep(self, name: str, text: str) -> None:
        self.texts.append(text)
        self.fields[name] = digest_of(text)
