"""What code found out about an attempt's work, and what a verifier made of it."""

from typing import Literal

from pydantic import Field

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
    ignored: list[str] = empty_list()
    """New files and folders that the patch lacks because git ignores them. A folder ends in a slash."""


Result = Literal["passed", "failed", "skipped"]
WHOLE_GATE = "(the gate as a whole)"
"""Stands for a flaky test whose name is not known."""


class Proof(Document):
    """What one gate shows about a patch. A test is named `file::name`, and a file that did not load alone."""

    before: str
    """passed or failed, on the unpatched files."""
    after: str
    tests_run: int | None = None
    """With the patch. None where the gate gave no result for each test, so that the lists are empty."""
    fixed: list[str] = []
    broken: list[str] = []
    vanished: list[str] = []
    """They are gone, or now skipped."""
    added: list[str] = []
    failed_before: list[str] = []
    """Of those added, the ones that fail on the unpatched source."""
    still_failing: list[str] = []
    flaky: list[str] = []
    changed: list[str] = []
    """Existing tests that pass only as the patch changed them, or their settings."""
    changed_files: list[str] = []
    """The existing files of tests and settings that the patch changed or deleted."""
    added_files: list[str] = []
    needs_test_changes: bool = False
    """Whether it passes only with the patch's own changes to tests or settings, or a test vanished."""
    omitted: dict[str, int] = {}
    """For a list that was cut short, by its name: how many more there are."""

    @property
    def touched_files(self) -> list[str]:
        return [*self.changed_files, *self.added_files]


class GateRun(Document):
    passed: bool
    exit_code: int | None = None
    """None after a timeout."""
    sandboxed: bool
    output: str = ""
    """The bounded ends of stdout and stderr."""
    whole_output: str = Field(default="", exclude=True, repr=False)
    """Where `output` lacks its middle. It is stored only as the log of the gate's attempt."""
    command: str | None = None
    cause: str | None = None
    """Why it did not pass, where its exit code does not say."""
    proof: Proof | None = None
    culprits: list[list[str]] = empty_list()
    """The packets whose patches make it fail, where that was found. Those of one list do so only together."""
    runs: int = 1
    """How often its command ran for all this."""


class Trial(GateRun):
    """One run of a gate's command. It has `passed` if that exited 0."""

    tests: dict[str, Result] | None = None
    """None where the command reported none."""
    expects_failures: bool = False
    """Whether its command line itself says what failing tests mean, as `! pytest` does."""

    def named(self, *results: Result) -> set[str]:
        return {name for name, result in (self.tests or {}).items() if result in results}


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
    """The files that it may mean, and that have or had those lines."""
    texts: dict[str, str] = {}
    """Those lines, by file."""
    is_given: bool = False
    """Whether a text that the call was given, such as a diff or a log, holds that place."""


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
    used_shell: bool = False
    refused_edits: list[str] = empty_list()
    changes: Changes | None = None
    cited: list[Cited] = empty_list()
    cites_too_much: bool = False
    """Whether the reply has more citations than were looked up."""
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
