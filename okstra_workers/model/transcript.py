"""What an agent said, ran and changed, as it is read a window at a time."""

from pydantic import Field

from okstra_workers.model.base import Document, empty_list
from okstra_workers.model.receipt import AttemptRecord, RunningCall


class TranscriptEntry(Document):
    verb: str = Field(max_length=32)
    """said, thought, ran, read, used, changed, tried to change, was told, stage, error, warning, printed or
    stderr."""
    subject: str = ""
    """The agent's words, a command or a path."""
    body: str = ""
    """An output or a diff."""
    ending: str = ""
    """Such as `exit status 1`."""
    continues: bool = False
    """Whether its three texts go on from those of the entry before it, which is in an earlier window."""
    started: bool = False
    """Whether it tells only that a command or a tool began. A later entry has the result."""


class Transcript(Document):
    """A window on one attempt's transcript. A position stays true when the call goes on, and when it ends."""

    run_id: str
    """In a batch, the item's run."""
    attempt_id: str
    attempt: AttemptRecord
    """Of a step that calls no model, such as a gate, its role, model and runtime are empty."""
    running: RunningCall | None = None
    """Set for as long as the transcript may grow."""
    entries: list[TranscriptEntry] = empty_list()
    start: int = 0
    """The window's position. Above 0, give it as `before` for the earlier window."""
    end: int = 0
    """Give it as `after` for what follows."""
    total: int = 0
    """The position of the transcript's end, so far."""
    changed_files: list[str] = empty_list()
    """Those that differ in its checkout, so far. Of very many, the first."""
    changed_count: int = 0
    prompt: str | None = None
    output: str | None = None
    """When asked for: the first 16,000 characters of each, and a line that says what is left out."""
    notices: list[str] = empty_list()
    """What is missing, and why."""
