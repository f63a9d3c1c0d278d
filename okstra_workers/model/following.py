"""What following a pull request remembers between its looks. Times are in seconds since the epoch."""

from okstra_workers.model.base import Document
from okstra_workers.model.job import Budget


class Causes(Document):
    """What one revision is for. Once it has ended, none of this starts another."""

    comments: list[str] = []
    checks: list[str] = []
    """The names of those that are red on `head`."""
    conflicts_with: str | None = None
    """The base."""
    head: str = ""

    def __bool__(self) -> bool:
        return bool(self.comments or self.checks or self.conflicts_with)


class Begun(Document):
    """A revision that is not yet answered. It is saved before its run is submitted."""

    run_id: str
    causes: Causes
    allowance: Budget = Budget()
    waits_for: str | None = None
    """What the request has been told that it needs from a person."""


class Spent(Document):
    usd: float = 0
    tokens: int = 0


class Following(Document):
    marks: dict[str, str] = {}
    """What lets the forge answer that nothing has changed."""
    news_at: float | None = None
    """When it last did not."""
    look_at: float | None = None
    """When to read it all again, even without news."""
    head: str | None = None
    head_at: float = 0
    """When that commit was first seen."""
    checks: list[str] = []
    expected: list[str] = []
    """The names of the checks on the head, and on the one before it."""
    gathering: Causes = Causes()
    gathering_since: float = 0
    gathered_at: float = 0
    """When the last of those came."""
    handled: list[str] = []
    """Comments by their ids, and checks and conflicts by their commits."""
    merges_cleanly: list[str] = []
    """The last head and base that git has merged, though the forge did not say that it could."""
    begun: Begun | None = None
    revisions: list[str] = []
    """The runs that following has started."""
    answered: list[str] = []
    """Those of them that passed, and have left nothing unpushed."""
    spent: dict[str, Spent] = {}
    """By revision, once it has ended, so that pruning it gives no money back."""
    waits: str | None = None
    """What it has put in the delivery's note."""
    stopped: str | None = None
    """Why it starts no more."""
    stop_to_post: str | None = None
    """The key of the comment that says so, until it is posted."""
    asked: int = 0
    """The order's `follows`, when it was last seen."""
    uncounted: int = 0
    """The revisions from before a person had it go on."""
    forgiven: dict[str, Spent] = {}
    """By the run or batch that has the budget: what was spent when a person had it go on beyond that."""
    to_forgive: dict[str, Spent] = {}
    """Set by a stop at the budget."""

    @property
    def started(self) -> list[str]:
        """`revisions`, with one that a crash has kept from being recorded."""
        return [*self.revisions, *([self.begun.run_id] if self.begun else [])]
