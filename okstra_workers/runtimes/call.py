"""One call of a model, and the view of it from other threads."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from okstra_workers.config.settings import CallLimits, ModelSettings
from okstra_workers.model.calls import PlanUse, Usage
from okstra_workers.model.codes import Access
from okstra_workers.runtimes.spending import Spending
from okstra_workers.sandbox.shell import Shell
from okstra_workers.store.transcript_pages import Index, Written


@dataclass(frozen=True, kw_only=True)
class Call:
    model_name: str
    model: ModelSettings
    limits: CallLimits
    """The model's own limits, merged over the general ones."""
    stall_factor: float = 1
    prompt: str
    access: Access
    cwd: Path
    """The checkout, or an empty folder."""
    shell: Shell | None = None
    """Without one, nothing that the model writes is run."""
    scratch: Path
    """An empty private folder, which the caller removes."""
    schema: dict[str, Any] | None = None
    """The JSON Schema of a structured reply."""
    budget_usd: float | None = None
    """What is left for this call, for a CLI that has a limit of its own."""
    conversation: Mapping[str, bytes] = field(default_factory=dict)
    """What `Runtime.conversation` gave of an earlier call. The prompt is its next message."""
    continues: str = ""
    """The attempt whose files or conversation it starts from."""
    run_id: str
    packet_id: str = ""
    stage: str
    mode: str
    round: int


STATE = "state"
"""Within a call's scratch folder: one that is there already, and empty."""


def mark_of_use(scratch: Path) -> Path:
    """It exists once the call's shell has run a command."""
    return scratch.absolute() / "shell-used"


def begun_commands(scratch: Path) -> Path:
    """Where the shell of a CLI that does not tell of them appends each command, and a NUL."""
    return scratch.absolute() / "commands"


class Transcribing(Protocol):
    """What other threads use of a `Transcriber`."""

    action: str | None

    @property
    def work_seen(self) -> int | None: ...

    def note_changed(self, paths: Sequence[str]) -> None: ...

    def since(self, stored: Index) -> Written: ...


class CallMonitor:
    """Any thread may read it or stop the call. Only the call's thread writes, and only whole values."""

    def __init__(self) -> None:
        self.last_progress: float | None = None
        """By `time.monotonic()`."""
        self.activity: str | None = None
        """The stage that a `jsonl` command has declared."""
        self.transcriber: Transcribing | None = None
        """From when the program starts."""
        self.usage: Usage | None = None
        """So far, priced where that is possible."""
        self.plan_use: list[PlanUse] | None = None
        self.files_read: tuple[str, ...] = ()
        """So far."""
        self.unseen_reads = False
        self.refused_edits: tuple[str, ...] = ()
        self.was_tried = False
        """Whether the call got as far as what it goes on from."""
        self.stopping = threading.Event()
        self.spending = Spending(self.stopping)

    def stop(self) -> None:
        """End the call as `cancelled`, unless its result has arrived. Returns at once."""
        self.stopping.set()
