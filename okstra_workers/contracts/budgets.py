"""What the ledger tells a call of the budgets that bind it."""

from typing import Literal

from okstra_workers.contracts.base import Document

BudgetLimit = Literal["default", "usd", "maxBudgetUsd", "tokens", "perPacketUsd", "perItemUsd", "dailyUsd"]


class DefaultBudget(Document):
    """The bound on a run whose job sets no `budget.usd`. It counts the costs that are known."""

    usd: float
    """What the run starts with, and what each `resume` from its stop adds."""
    forecast: bool
    """Whether admission weighs calls ahead, as it does for a job's own budget."""


class Allowance(Document):
    """One limit, as it stands for one call."""

    kind: BudgetLimit
    limit: float
    left: float
    """The limit, less what all other calls have used so far. It is in tokens or dollars, like the limit."""
    in_item: bool = False
    """Whether the call is one of a batch's item."""
