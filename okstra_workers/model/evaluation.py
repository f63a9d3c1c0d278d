"""What an evaluation found: its tasks, how each contender did on each, and the figures."""

from collections.abc import Iterable
from typing import Literal

from okstra_workers.model.base import Document
from okstra_workers.model.calls import Usage, total_usage
from okstra_workers.model.pins import Roles


class Task(Document):
    """A commit whose tests failed before it, and passed with it."""

    commit: str
    parent: str
    task: str
    tests: list[str]
    """The commit's files that are hidden from the agent, and judge its work."""
    fail_to_pass: list[str]
    unnamed: list[str] = []
    """New names of the commit's that its tests use, and that `task` does not give."""


class Dropped(Document):
    """The commits that were no task for one reason."""

    reason: str
    message: str
    """To follow their number or "it", as in "changed no test"."""
    count: int
    commits: list[str] = []
    """The first few."""
    detail: str | None = None
    """Of the first, such as the end of the check's output."""


class Mining(Document):
    looked_at: int = 0
    check_runs: int = 0
    tasks: list[Task] = []
    """Newest first."""
    dropped: list[Dropped] = []


class Entrant(Document):
    """A contender, with every default filled in."""

    name: str
    roles: Roles
    alone: bool = False
    candidates: int = 1


class Graded(Document):
    """How one contender did on one task."""

    commit: str
    name: str
    run_id: str | None = None
    outcome: Literal["solved", "unsolved", "not_run", "pending"]
    """By the hidden tests, whatever the run said. With not_run the fleet failed, and not the models."""
    claimed: bool = False
    """Whether the run passed. For a model alone, whether it said that it was done."""
    reason: str | None = None
    """Why it is unsolved or was not run."""
    calls: int = 0
    usage: Usage | None = None
    priced: bool = True
    """False where a call had no price, so that the cost in `usage` is a lower bound."""
    seconds: float = 0
    """While a call or a gate of its run was at work. Waits for a slot are left out."""

    @property
    def ran(self) -> bool:
        return self.outcome in ("solved", "unsolved")

    @property
    def is_false_pass(self) -> bool:
        return self.claimed and self.outcome == "unsolved"


def cost_of(runs: Iterable[Graded]) -> tuple[float | None, bool]:
    """What is known of their cost, and whether that is all of it."""
    paid = [run for run in runs if run.calls]
    total = total_usage(run.usage for run in paid)
    is_whole = total.cost_is_complete and all(run.priced for run in paid)
    return (total.cost_usd if is_whole or total.cost_usd else None), is_whole


class Interval(Document):
    """At 95% confidence."""

    low: float
    high: float


class PerSolved(Document):
    """All that was spent, over the number of tasks that were solved."""

    calls: float
    cost_usd: float | None
    cost_interval: Interval | None = None
    """None where the cost is incomplete, or the runs are too few to show how it varies."""
    seconds: float


class Score(Entrant):
    """Of the tasks that it ran."""

    ran: int
    not_run: int
    pending: int
    solved: int
    solved_interval: Interval | None
    """Of the share that it solves."""
    false_passes: int
    false_pass_interval: Interval | None = None
    """Of the share of its runs that are false passes."""
    calls: int
    cost_usd: float | None
    cost_is_complete: bool
    """Else `costUsd` is a lower bound."""
    seconds: float
    per_solved: PerSolved | None


class Pair(Document):
    """Two contenders, on the tasks that both ran."""

    first: str
    second: str
    tasks: int
    only_first: int
    only_second: int
    p_value: float
    corrected_p_value: float
    """For the number of pairs. It decides `better`."""
    better: str | None
    """None where the tasks are too few to tell."""
    tasks_needed: int | None = None
    """About how many tasks in all would show the gap that was seen, if it is real."""

    def has(self, name: str) -> bool:
        return name in (self.first, self.second)

    def other_than(self, name: str) -> str:
        return self.second if name == self.first else self.first

    def only(self, name: str) -> int:
        return self.only_first if name == self.first else self.only_second


class Evaluation(Document):
    run_id: str
    status: str
    failure: str | None = None
    """Why it stopped."""
    check: list[str] = []
    setup: list[str] | None = None
    tasks: list[Task] = []
    tasks_wanted: int = 0
    results: list[Score] = []
    pairs: list[Pair] = []
    leader: str | None = None
    """The contender with the best record."""
    best: str | None = None
    """The contender whose roles are advised: the leader, or a cheaper one that is near it."""
    runs: list[Graded] = []
    looked_at: int = 0
    check_runs: int = 0
    """Of the search for tasks."""
    dropped: list[Dropped] = []
