"""The public interface for runtimes that other distributions add. See docs/reference/custom-runtimes.md.

Name a subclass of `Runtime` in the entry point group `okstra_workers.runtimes`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

__all__ = ["Request", "Runtime"]


@dataclass(frozen=True, kw_only=True)
class Request:
    """One call. Later versions may add fields."""

    prompt: str
    access: Literal["none", "read", "write"] = "none"
    model_id: str | None = None
    effort: str | None = None
    schema: dict[str, Any] | None = None
    """The JSON Schema of a structured reply. The prompt states it too."""
    options: dict[str, Any] = field(default_factory=dict)
    """The model's `options` table: the plugin's own settings."""


class Runtime(ABC):
    """Made anew for each call, in a process of its own, whose working directory is the checkout."""

    vendor: str = ""
    """Who gets the prompts, as a run announces it."""
    max_access: Literal["none", "read", "write"] = "none"

    @abstractmethod
    def call(self, request: Request) -> Iterable[Mapping[str, Any]]:
        """Yield the events of a `jsonl` command. The first `result` or `error` ends the call."""
