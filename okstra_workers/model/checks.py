"""What code found out about an attempt's work, and what a verifier made of it."""

from typing import Literal

from okstra_workers.model.base import Document, empty_list


class Changes(Document):
    """How a checkout differs from what the attempt was given. Paths are relative, with forward slashes."""

    patch: str = ""
    """As `git apply` takes it, binary files included. Always encodable as UTF-8."""
    paths: list[str] = empty_list()
    """Every path that was added, changed or deleted; a rename gives both."""
    deleted: list[str] = empty_list()
    escaping_links: list[str] = empty_list()
    problems: list[str] = empty_list()
    """Sentences on changes that could not be captured. They refuse the handoff."""


class GateRun(Document):
    passed: bool
    exit_code: int | None = None
    """None after a timeout."""
    sandboxed: bool
    output: str = ""
    """The bounded ends of stdout and stderr."""


class Citation(Document):
    path: str
    """Relative to the workspace, where it names a file there; else as it was written."""
    line: int
    end_line: int


class Evidence(Citation):
    state: Literal["read", "written", "read_not_observed", "unread", "missing_file", "missing_line"]
    text: str | None = None
    """The cited lines, or their opening."""


class Cited(Citation):
    """A citation, looked up in the attempt's checkout."""

    file_exists: bool
    matches: list[str]
    """The files that it may mean, and that have those lines."""
    text: str | None = None


class Collision(Document):
    """A conflict between patches, by the ids of their packets."""

    later: str
    touching: list[str]
    """Those before it that touch the same paths."""
    before: list[str]
    paths: list[str]


class Findings(Document):
    """What a worker saw besides the reply. It holds facts, and leaves their meaning to the rules."""

    files_read: list[str] | None = None
    """None where the runtime cannot show reads."""
    unseen_reads: bool = False
    refused_edits: list[str] = empty_list()
    changes: Changes | None = None
    cited: list[Cited] = empty_list()
    gate: GateRun | None = None
    collision: Collision | None = None


class Check(Document):
    check_id: str
    status: Literal["passed", "failed"]
    evidence: str


class Verdict(Document):
    status: Literal["passed", "failed"]
    failed_packet_ids: list[str] = []
    checks: list[Check] = []
    issues: list[str] = []
