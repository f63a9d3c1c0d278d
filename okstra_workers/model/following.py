"""What following a pull request remembers between its looks. Times are in seconds since the epoch."""

from okstra_workers.model.base import Document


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
    said_it_waits: bool = False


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
    begun: Begun | None = None
    revisions: list[str] = []
    """The runs that following has started."""
    spent: dict[str, Spent] = {}
    """By run, so that pruning gives no money back. One that is still going counts with all that it may spend."""
    stopped: str | None = None
    """Why it starts no more."""
    stop_to_post: str | None = None
    """The key of the comment that says so, until it is posted."""
    asked: int = 0
    """The order's `follows`, when it was last seen."""
    uncounted: int = 0
    """The revisions from before a person had it go on."""
    forgiven: Spent = Spent()
    """What had been spent when a person had it go on beyond its budget."""
    to_forgive: Spent | None = None
    """Set by a stop at the budget."""
