"""What a revision that following starts may spend of the budgets that it shares with earlier runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from okstra_workers.model.calls import Usage
from okstra_workers.model.following import Following, Spent
from okstra_workers.model.job import Budget

_TIMES_THE_FIRST = 5
"""A share is enough for a revision that costs this many times what the first run did."""
_NOTHING = 1e-9


def spent_in(usage: Usage) -> Spent:
    tokens = usage.input_tokens + usage.cache_write_tokens + usage.output_tokens
    return Spent(usd=usage.cost_usd or 0, tokens=tokens)


def _total(amounts: Iterable[Spent]) -> Spent:
    amounts = list(amounts)
    return Spent(usd=sum(each.usd for each in amounts), tokens=sum(each.tokens for each in amounts))


@dataclass(frozen=True)
class Pool:
    """The budget of a run or a batch, and all that draws on it."""

    owner: str
    limit: Budget
    used: Spent
    """By the owner itself."""
    followings: Sequence[Following]

    @property
    def spent(self) -> Spent:
        return _total([self.used, *(run for each in self.followings for run in each.spent.values())])

    def left(self, unit: str) -> float:
        forgiven = (getattr(each.forgiven.get(self.owner, Spent()), unit) for each in self.followings)
        return float(getattr(self.limit, unit) + max(forgiven, default=0) - getattr(self.spent, unit))

    def free(self, unit: str) -> float:
        """Less all that the revisions which are going may spend."""
        held = (getattr(each.begun.allowance, unit) or 0 for each in self.followings if each.begun)
        return self.left(unit) - sum(held)


def _limits(pools: Sequence[Pool]) -> list[tuple[Pool, str]]:
    return [(pool, unit) for pool in pools for unit in ("usd", "tokens") if getattr(pool.limit, unit)]


def allowance(pools: Sequence[Pool], first: Spent) -> Budget | Literal["spent", "held"]:
    """With "held", other revisions must end first. `first` is what the work that it revises has cost."""
    if any(pool.left(unit) <= _NOTHING for pool, unit in _limits(pools)):
        return "spent"
    granted: dict[str, float] = {}
    for pool, unit in _limits(pools):
        left = pool.left(unit)
        share = min(max(left / len(pool.followings), _TIMES_THE_FIRST * getattr(first, unit)), left)
        if share > pool.free(unit) + _NOTHING:
            return "held"
        granted[unit] = min(share, granted.get(unit, share))
    tokens = max(int(granted["tokens"]), 1) if "tokens" in granted else None
    return Budget(usd=granted.get("usd"), tokens=tokens)


def is_overdrawn(pools: Sequence[Pool]) -> bool:
    """Two that took the same money at once each find this, once they have saved their own claim."""
    return any(pool.free(unit) < -_NOTHING for pool, unit in _limits(pools))
